"""The ledger over time: spend, throughput and latency."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from llmbatch.report.costs.sheet import Bar, Bars, Curve
from llmbatch.report.costs.spend import cost_briefly
from llmbatch.report.latency import BOUNDS, Latencies
from llmbatch.report.words import counted
from llmbatch.store import jobs, ledger
from llmbatch.store.ledger import DAY, HOUR, Scope, Spend, utc
from llmbatch.store.state import State

MOST_BARS = 36
# Each period's name, and the pattern that labels it.
PERIODS = {"hour": "%F %H:00", "day": "%F", "week": "%G week %V", "month": "%Y-%m"}
JOBS_CHARTED, MOST_POINTS, LONGEST_PAUSE = 3, 120, 600
LATENCIES_SAMPLED, BUCKETS_A_BAR = 50_000, 6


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
    every, found = requests // LATENCIES_SAMPLED + 1, Latencies()
    for seconds in ledger.latencies(state, scope, every):
        found.add(seconds)
    if not (timed := sum(found.counts)):
        return
    used = [bucket for bucket, count in enumerate(found.counts) if count]
    width = max(BUCKETS_A_BAR, math.ceil((used[-1] - used[0] + 1) / MOST_BARS))
    bars = []
    for first in range(used[0], used[-1] + 1, width):
        count, last = sum(found.counts[first : first + width]), first + width - 1
        longest = BOUNDS[last] if last < len(BOUNDS) else found.longest
        share = f"{count / timed:.1%}" if not count or count * 1000 >= timed else "under 0.1%"
        bars.append(Bar(f"up to {_time(longest)}", count, share))
    ranks = ", ".join(f"p{rank} {_time(seconds)}" for rank, seconds in found.percentiles().items())
    yield Bars("Latency", bars, f"{ranks}, from {'a sample of ' * (every > 1)}{counted(timed, 'request')}")


def _curves(state: State, job: int, scope: Scope) -> list[Curve]:
    seconds = min(max(1, int(ledger.duration(state, job) / MOST_POINTS)), 60)
    periods: list[Sequence[int]] = []
    before = None
    for at, *counts in ledger.traffic(state, seconds, replace(scope, job=job)):
        if before and at - before <= LONGEST_PAUSE:  # a longer one is the wait for a resume
            periods += [(0, 0)] * ((at - before) // seconds - 1)
        periods.append(counts)
        before = at
    if not periods:
        return []
    return [
        Curve(f"Job {job}: {unit} a minute", _rates(counts, seconds), len(periods) * seconds, limit)
        for unit, counts, limit in zip(
            ("requests", "tokens"), zip(*periods, strict=True), ledger.limits(state, job), strict=True
        )
    ]


def _rates(counts: Sequence[int], seconds: int) -> list[float]:
    size = math.ceil(len(counts) / MOST_POINTS)
    stretches = (counts[start : start + size] for start in range(0, len(counts), size))
    return [60 * sum(stretch) / (len(stretch) * seconds) for stretch in stretches]


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.{1 if seconds < 100 else 0}f} s"
