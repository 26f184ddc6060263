"""Seeded providers, and how near a ten-minute job comes to the most that each allows.

`PYTHONPATH=tests python -m limits.sweep COUNT SLOWEST_RPM FASTEST_RPM` prints a table.
"""

import math
import random
import sys
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from limits.virtual import Bucket, FixedWindow, Job, Limit, Provider, SlidingWindow, rows

from llmbatch.limits.leases import Unit

SECONDS = 600
MEAN_TOKENS = 700  # of a row, its output cap included


class Trial(NamedTuple):
    seed: int
    announced: bool
    unit: Unit
    kind: type
    rpm: int
    burst: float
    latency: float
    counts_refusals: bool
    efficiency: float
    throttled: int
    answered: int

    @property
    def on_target(self):
        return self.efficiency >= (0.95 if self.announced else 0.90)

    @property
    def handicap(self):
        """Why this provider is known to be beyond the target, if it is."""
        if self.rpm < 30:
            return "under 30 RPM"
        if self.unit is Unit.TOKENS and self.burst * self.rpm / 60 < (3 if self.kind is Bucket else 30):
            return "a token burst of a few requests"
        if self.counts_refusals and self.rpm < 100:
            return "429s count, under 100 RPM"
        if not self.announced and self.latency > 20:
            return "replies take over 20 s"
        return None


def trial(seed, announced, rpms):
    chance = random.Random(seed)

    def between(low, high):
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    rpm, latency = round(between(*rpms)), between(0.02, 60)
    unit = chance.choice([Unit.REQUESTS, Unit.REQUESTS, Unit.TOKENS])
    kind = chance.choice([Bucket, Bucket, FixedWindow, SlidingWindow])
    burst = chance.choice([60, between(1, 60)])
    burst = min(60, math.ceil(burst * rpm / 60) * 60 / rpm)  # a whole number of requests
    per_minute = rpm * (MEAN_TOKENS if unit is Unit.TOKENS else 1)
    provider = Provider(
        [Limit(unit, per_minute, burst, kind, announced)],
        latency=latency,
        spread=chance.choice([0, 0.3, 0.6]),
        round_trip=min(latency, between(0.02, 0.2)),
        counts_refusals=chance.random() < 0.3 and unit is Unit.REQUESTS,
        seed=seed,
    )
    job = Job(provider, rows(prompt=(100, 900), output=(20, 200), cap=200, seed=seed), max_in_flight=50_000)
    job.run(SECONDS)

    # Until the first answer only the first wave may be out, so nothing more was possible then.
    start = job.first_answer_at
    flawless = Limit(unit, per_minute, burst, kind)
    possible = _flawless_total(flawless, job, start)
    efficiency = job.used(unit) / possible
    return Trial(
        seed, announced, unit, kind, rpm, burst, latency, provider.counts_refusals,
        efficiency, job.throttled, len(job.accepted),
    )  # fmt: skip


def _flawless_total(limit, job, start):
    """What a sender that can see the provider's meters gets through, given the same first wave."""
    total = 0
    for sent_at, _, row in job.accepted:
        if sent_at < start:
            amount = job.provider.charges(row)[limit.unit]
            limit.wait(amount, sent_at)
            limit.charge(amount)
            total += amount
    now = start
    for row in rows(prompt=(100, 900), output=(20, 200), cap=200, seed=job.provider.seed):
        amount = job.provider.charges(row)[limit.unit]
        while seconds := limit.wait(amount, now):
            now += seconds + 1e-6
        if now >= SECONDS:
            break
        limit.charge(amount)
        total += amount
    return total


def print_table(count, slowest, fastest):
    for announced in (True, False):
        groups = defaultdict(list)
        for seed in range(count):
            result = trial(seed, announced, (slowest, fastest))
            groups[result.handicap or "all others"].append(result)
        for name, group in sorted(groups.items()):
            efficiencies = [result.efficiency for result in group]
            throttled = fmean(result.throttled / result.answered for result in group)
            print(
                f"| {'yes' if announced else 'no'} | {name} "
                f"| {sum(result.on_target for result in group)} of {len(group)} "
                f"| {fmean(efficiencies):.1%} | {min(efficiencies):.0%} | {throttled:.1%} |"
            )


if __name__ == "__main__":
    print_table(*map(int, sys.argv[1:]))
