"""The ledger over time: spend, throughput and latency."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise

from llmbatch.report.costs.sheet import Bar, Bars, Curve
from llmbatch.report.costs.spend import cost_briefly
from llmbatch.report.latency import PERCENTILES
from llmbatch.report.words import counted
from llmbatch.store import jobs, ledger
from llmbatch.store.ledger import DAY, HOUR, Scope, Spend, utc
from llmbatch.store.limits import limits_of
from llmbatch.store.state import State

MOST_BARS = 36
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
    sums = {label: ledger.total(spends) for label, spends in parts.items()}
    bars = [Bar(label, spend.known_cost_usd, cost_briefly(spend)) for label, spend in sums.items()]
    yield Bars(f"Spend by {period} (UTC)", bars)


def throughput(state: State, scope: Scope) -> Iterator[Curve]:
    """Of the newest jobs that sent requests."""
    recent = jobs.select(state, "simulated = ? AND updated_at >= ?", scope.simulated, scope.since)
    charts = (_curves(state, job.id, scope) for job in recent if job.id and scope.job in (None, job.id))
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


def _curves(state: State, job: int, scope: Scope) -> list[Curve]:
    seconds = min(max(1, int(ledger.duration(state, job) / MOST_POINTS)), 60)
    periods: list[Sequence[int]] = []
    before, traffic = None, ledger.traffic(state, seconds, replace(scope, job=job))
    for at, spend in sorted(traffic.items()):
        if before and at - before <= LONGEST_PAUSE:  # a longer one is the wait for a resume
            periods += [(0, 0)] * ((at - before) // seconds - 1)
        periods.append((spend.requests, spend.input_tokens + spend.output_tokens))
        before = at
    if not periods:
        return []
    began = utc(min(traffic), "%F %H:%M UTC")
    return [
        Curve(f"Job {job}: {unit} a minute", _rates(counts, seconds), began, len(periods) * seconds, limit)
        for unit, counts, limit in zip(
            ("requests", "tokens"), zip(*periods, strict=True), limits_of(state, job), strict=True
        )
    ]


def _rates(counts: Sequence[int], seconds: int) -> list[float]:
    size = math.ceil(len(counts) / MOST_POINTS)
    stretches = (counts[start : start + size] for start in range(0, len(counts), size))
    return [60 * sum(stretch) / (len(stretch) * seconds) for stretch in stretches]


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):,g} s"
