"""Seeded providers, and how near a ten-minute job comes to the most that each allows.

`PYTHONPATH=tests python -m limits.sweep COUNT SLOWEST_RPM FASTEST_RPM [FIRST_SEED]` prints a table.
"""

import heapq
import math
import random
import sys
from statistics import fmean
from typing import NamedTuple

from limits.virtual import Bucket, FixedWindow, Job, Limit, Provider, SlidingWindow, between, rows

from llmbatch.limits.leases import Outcome, Unit

SECONDS = TIMEOUT = 600
FIRST_WAVE = 10
MEAN_TOKENS = 700  # of a row, its output cap included


class Draw(NamedTuple):
    """One seeded provider."""

    seed: int
    announced: bool
    rpm: int
    latency: float
    unit: Unit
    kind: type
    burst: float
    spread: float
    round_trip: float
    counts_refusals: bool

    def provider(self):
        per_minute = self.rpm * (MEAN_TOKENS if self.unit is Unit.TOKENS else 1)
        limit = Limit(self.unit, per_minute, self.burst, self.kind, self.announced)
        return Provider(
            [limit], self.latency, self.spread, self.round_trip,
            counts_refusals=self.counts_refusals, seed=self.seed,
        )  # fmt: skip

    def rows(self):
        return rows(prompt=(100, 900), output=(20, 200), cap=200, seed=self.seed)


class Trial(NamedTuple):
    draw: Draw
    efficiency: float  # what the job finished, over what an all-knowing client finishes
    ceiling: float  # the same for an all-knowing client that starts as a stranger must
    throttled: float  # 429s over answers

    @property
    def target(self):
        return 0.95 if self.draw.announced else 0.90

    @property
    def on_target(self):
        return self.efficiency >= self.target

    @property
    def within_reach(self):
        return self.on_target or self.ceiling >= self.target


def draw(seed, announced, rpms):
    chance = random.Random(seed)
    rpm, latency = round(between(chance, *rpms)), between(chance, 0.02, 60)
    unit = chance.choice([Unit.REQUESTS, Unit.REQUESTS, Unit.TOKENS])
    kind = chance.choice([Bucket, Bucket, FixedWindow, SlidingWindow])
    burst = chance.choice([60, between(chance, 1, 60)])
    burst = min(60, math.ceil(burst * rpm / 60) * 60 / rpm)  # a whole number of requests
    spread, round_trip = chance.choice([0, 0.3, 0.6]), min(latency, between(chance, 0.02, 0.2))
    counts_refusals = chance.random() < 0.3 and unit is Unit.REQUESTS
    return Draw(seed, announced, rpm, latency, unit, kind, burst, spread, round_trip, counts_refusals)


def trial(drawn):
    job = Job(drawn.provider(), drawn.rows(), max_in_flight=50_000, timeout=TIMEOUT).run(SECONDS)
    assert not job.timed_out and not job.failed, "a row was lost"
    finished = sum(job.provider.charges(row)[drawn.unit] for _, at, row in job.accepted if at < SECONDS)
    possible = all_knowing(drawn, stranger=False)
    ceiling = all_knowing(drawn, stranger=True) / possible
    return Trial(drawn, finished / possible, ceiling, job.throttled / len(job.accepted))


def all_knowing(drawn, *, stranger):
    """What a client finishes if it sees the provider's meters, and sends each row the moment it fits.

    A `stranger` must also be safe on a server that only queues. It opens with one blind wave and waits
    for an answer. Unless limits are announced, each answer then lets it keep only as many more in flight
    as one slot of that speed would serve within the timeout.
    """
    provider, source = drawn.provider(), drawn.rows()
    (limit,) = provider.limits
    now = finished = 0.0
    window, flying = (FIRST_WAVE if stranger else math.inf), []

    def send(row):
        lands_at, feedback = provider.receive(row, now)
        if feedback.outcome is not Outcome.ANSWERED:
            return 0
        heapq.heappush(flying, (lands_at, lands_at - now))
        return provider.charges(row)[drawn.unit] * (lands_at < SECONDS)

    if stranger:
        finished += sum(send(next(source)) for _ in range(FIRST_WAVE))
    for row in source:
        while flying and (flying[0][0] <= now or len(flying) >= window):
            landed_at, latency = heapq.heappop(flying)
            now = max(now, landed_at)
            window += math.inf if drawn.announced else TIMEOUT / latency
        while seconds := limit.wait(provider.charges(row)[drawn.unit], now):
            now += seconds + 1e-6
        if now >= SECONDS:
            break
        finished += send(row)
    return finished


def print_table(count, slowest, fastest, first_seed=0):
    for announced in (True, False):
        trials = [trial(draw(first_seed + number, announced, (slowest, fastest))) for number in range(count)]
        efficiencies = [it.efficiency for it in trials]
        print(
            f"| {'yes' if announced else 'no'} | {slowest:,} to {fastest:,} "
            f"| {sum(it.on_target for it in trials)} of {count} | {sum(not it.within_reach for it in trials)} "
            f"| {fmean(efficiencies):.1%} | {min(efficiencies):.0%} | {fmean(it.throttled for it in trials):.1%} |"
        )


if __name__ == "__main__":
    print_table(*map(int, sys.argv[1:]))
