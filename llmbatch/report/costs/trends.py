"""The ledger over time: spend, throughput and latency."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise

from llmbatch.phrases import counted
from llmbatch.report.costs.sheet import Bar, Bars, Curve
from llmbatch.report.costs.spend import cost_briefly
from llmbatch.report.latency import PERCENTILES
from llmbatch.store import jobs, ledger
from llmbatch.store.ledger import DAY, HOUR, Scope, Spend, utc
from llmbatch.store.limits import limits_of
from llmbatch.store.state import State

MOST_BARS, MOST_IDLE_BARS = 36, 2
# Each period's name, and the pattern that labels it.
PERIODS = {"hour": "%F %H:00", "day": "%F", "week": "%G week %V", "month": "%Y-%m"}
JOBS_CHARTED, MOST_POINTS, LONGEST_PAUSE = 3, 120, 600
LATENCIES_SAMPLED = 50_000
LATENCY_EDGES = [
    0,
    *(step * 10**power / 1000 for power in range(6) for step in (10, 15, 20, 30, 50, 70)),
    math.inf,
]


def spend_over_time(state: State, scope: Scope) -> Iterator[Bars]:
    if not (hours := ledger.cost_over_time(state, HOUR, scope)):
        return
    first, last = min(hours), max(hours)
    lengths = dict(zip(PERIODS, (HOUR, DAY, 7 * DAY, math.inf), strict=True))
    period = next(name for name, length in lengths.items() if last - first < MOST_BARS * length)
    moments = (*range(first, last, HOUR if period == "hour" else DAY), last)
    parts: dict[str, list[Spend]] = {utc(at, PERIODS[period]): [] for at in moments}
    for at, spend in hours.items():
        parts[utc(at, PERIODS[period])].append(spend)
    bars = []
    for idle, group in groupby(parts, key=lambda label: not parts[label]):
        sums = {label: ledger.total(parts[label]) for label in group}
        if idle and len(sums) > MOST_IDLE_BARS:
            sums = {f"({len(sums)} idle {period}s)": Spend()}
        bars += [Bar(label, spend.known_cost_usd, cost_briefly(spend)) for label, spend in sums.items()]
    yield Bars(f"Spend by {period} (UTC)", bars)


def throughput(state: State, scope: Scope) -> Iterator[Curve]:
    """Of the newest jobs that sent requests."""
    recent = jobs.select(state, "simulated = ? AND updated_at >= ?", scope.simulated, scope.since)
    numbers = (job.id for job in recent if job.id and scope.job in (None, job.id))
    charts = (_curves(state, job, scope, ledger.duration(state, job)) for job in numbers)
    for curves in islice(filter(None, charts), JOBS_CHARTED):
        yield from curves


def latency(state: State, scope: Scope, requests: int) -> Iterator[Bars]:
    every = requests // LATENCIES_SAMPLED + 1
    if not (timed := sorted(ledger.latencies(state, scope, every))):
        return
    ranks = ", ".join(
        f"p{rank} {_time(timed[math.ceil(len(timed) * rank / 100) - 1])}" for rank in PERCENTILES
    )
    source = f"{'a sample of ' * (every > 1)}{counted(len(timed), 'request')}"
    yield Bars("Latency", list(_histogram(timed)), f"{ranks}, from {source}")


def _histogram(timed: Sequence[float]) -> Iterator[Bar]:
    """Of latencies in order. Neighbouring ranges that hold none share a bar."""
    ranges = [
        (low, high, bisect_left(timed, high) - bisect_left(timed, low))
        for low, high in pairwise(LATENCY_EDGES)
        if high > timed[0] and low <= timed[-1]
    ]
    for _, alike in groupby(ranges, key=lambda range: range if range[2] else None):
        lows, highs, (count, *_) = zip(*alike, strict=True)
        share = f"{count / len(timed):.1%}" if count * 1000 >= len(timed) else "under 0.1%"
        yield Bar(f"{_time(lows[0])} to {_time(highs[-1])}", count, share if count else "none")


def _curves(state: State, job: int, scope: Scope, running: float) -> list[Curve]:
    """`running` is the most seconds for which the job can have run."""
    seconds = min(max(1, int(running / MOST_POINTS)), 60)
    if not (traffic := ledger.traffic(state, seconds, replace(scope, job=job))):
        return []
    periods = list(_while_running(traffic, seconds))
    if seconds > 1 and len(periods) < MOST_POINTS / 2:  # it mostly waited, and deserves a finer scale
        return _curves(state, job, scope, len(periods) * seconds)
    began = utc(min(traffic), "%F %H:%M UTC")
    counts = zip(
        *((spend.requests, spend.input_tokens + spend.output_tokens) for spend in periods), strict=True
    )
    return [
        Curve(f"Job {job}: {unit} a minute", _rates(each, seconds), began, len(periods) * seconds, limit)
        for unit, each, limit in zip(("requests", "tokens"), counts, limits_of(state, job), strict=True)
    ]


def _while_running(traffic: Mapping[int, Spend], seconds: int) -> Iterator[Spend]:
    """Every period in order, quiet ones too. A long pause is the wait for a resume, and is left out."""
    for at, following in pairwise([*sorted(traffic), math.inf]):
        yield traffic[int(at)]
        if following - at <= LONGEST_PAUSE:
            yield from [Spend()] * (int(following - at) // seconds - 1)


def _rates(counts: Sequence[int], seconds: int) -> list[float]:
    size = math.ceil(len(counts) / MOST_POINTS)
    stretches = (counts[start : start + size] for start in range(0, len(counts), size))
    return [60 * sum(stretch) / (len(stretch) * seconds) for stretch in stretches]


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):,g} s"
