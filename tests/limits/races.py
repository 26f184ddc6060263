"""Seeded jobs of 10 to 30 s, where the first second and a single volley of 429s decide the result.

`PYTHONPATH=tests python -m limits.races COUNT` prints a table.
"""

import random
import sys
from statistics import fmean
from typing import NamedTuple

from limits.virtual import Job, Limit, Provider, between, rows

from llmbatch.limits.leases import Unit


class Course(NamedTuple):
    unit: Unit
    announced: bool
    rpms: tuple[float, float]
    bursts: tuple[float, float]
    efficiency: float  # the targets
    throttled: float


COURSES = {
    "A minute's burst": Course(Unit.REQUESTS, True, (400, 4000), (60, 60), 0.97, 0.01),
    "A hidden burst of requests": Course(Unit.REQUESTS, True, (1200, 15_000), (1, 5), 0.95, 0.03),
    "A hidden burst of tokens": Course(Unit.TOKENS, True, (600, 5000), (1, 10), 0.95, 0.05),
    "No headers": Course(Unit.REQUESTS, False, (900, 9000), (1, 10), 0.92, 0.05),
    "No headers, tokens": Course(Unit.TOKENS, False, (900, 5000), (1, 10), 0.92, 0.05),
}
MEAN_TOKENS = 740


class Race(NamedTuple):
    seed: int
    rpm: int
    burst: float
    latency: float
    seconds: float  # the shortest possible time
    efficiency: float  # that over the time taken
    ceiling: float  # the efficiency that is left once the first wave has been waited for
    throttled: float
    on_target: bool


def race(course, seed):
    chance = random.Random(seed)
    rpm, burst = round(between(chance, *course.rpms)), between(chance, *course.bursts)
    latency, seconds = between(chance, 0.05, 1), chance.uniform(10, 30)
    limit = rpm * (MEAN_TOKENS if course.unit is Unit.TOKENS else 1)
    provider = Provider([Limit(course.unit, limit, burst, announced=course.announced)], latency, seed=seed)
    source = rows(prompt=(15, 1400), output=(4, 4), cap=32, seed=seed)
    job = Job(provider, [next(source) for _ in range(round(rpm / 60 * (seconds + burst)))], cpu=2e-4)
    wave = job.governor.window
    job.run()
    shortest = job.used(course.unit) / limit * 60 - burst + latency
    ceiling = shortest / (shortest + max(0, latency - wave * 60 / rpm))
    efficiency, throttled = shortest / job.now, job.throttled / len(job.accepted)
    on_target = efficiency >= course.efficiency and throttled <= course.throttled
    return Race(seed, rpm, burst, latency, shortest, efficiency, ceiling, throttled, on_target)


def print_table(count):
    for name, course in COURSES.items():
        races = [race(course, seed) for seed in range(count)]
        efficiencies, throttled = [it.efficiency for it in races], [it.throttled for it in races]
        print(
            f"| {name} | {course.efficiency:.0%}, {course.throttled:.0%} "
            f"| {sum(it.on_target for it in races)} of {count} "
            f"| {sum(it.ceiling < course.efficiency for it in races)} "
            f"| {fmean(efficiencies):.1%}, {fmean(throttled):.1%} "
            f"| {min(efficiencies):.0%}, {max(throttled):.1%} |"
        )


if __name__ == "__main__":
    print_table(int(sys.argv[1]))
