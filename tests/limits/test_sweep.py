"""Ten simulated minutes against each of hundreds of seeded providers, and short races against more.

No provider is excused. The floors are what the governor reaches today: raise them as it improves.
"""

import math
import random
from statistics import fmean

import pytest
from limits.races import COURSES, race
from limits.sweep import draw, trial
from limits.virtual import Job, Limit, Provider

from llmbatch.limits.governor import Governor
from llmbatch.limits.leases import Announcement, Binds, Demand, Feedback, Outcome, Unit


@pytest.mark.parametrize(
    ("announced", "rpms", "count", "on_target", "efficiency", "throttled"),
    [
        (True, (3, 30), 100, 0.86, 0.97, 0.15),
        (False, (3, 30), 100, 0.82, 0.92, 0.3),
        (True, (30, 300), 40, 0.88, 0.98, 0.02),
        (False, (30, 300), 40, 0.92, 0.97, 0.07),
    ],
)
def test_seeded_providers_are_filled(announced, rpms, count, on_target, efficiency, throttled):
    trials = [trial(draw(seed, announced, rpms)) for seed in range(count)]
    assert fmean(it.on_target for it in trials) >= on_target
    assert fmean(it.efficiency for it in trials) >= efficiency
    assert fmean(it.throttled for it in trials) <= throttled


@pytest.mark.parametrize("course", COURSES.values(), ids=COURSES)
def test_short_jobs_come_near_the_shortest_time(course):
    races = [race(course, seed) for seed in range(4)]
    assert min(it.efficiency for it in races) >= course.efficiency
    assert fmean(it.throttled for it in races) <= course.throttled


@pytest.mark.parametrize("announced", [True, False])
def test_the_highest_tier_is_filled(announced):
    job = Job(Provider([Limit(Unit.REQUESTS, 30_000, 1, announced=announced)], latency=2, spread=0.5)).run(90)
    assert job.used(Unit.REQUESTS, 30, 90) >= 0.97 * 30_000
    assert job.throttled <= 0.02 * job.sent


@pytest.mark.parametrize("seed", range(20))
def test_senseless_feedback_never_breaks_or_strands_the_governor(seed):
    pick = random.Random(seed).choice
    most = pick([1, 5, 500])
    governor = Governor(share=pick([0.01, 0.7, 1.0]), max_in_flight=most, timeout=pick([0.1, 600]))
    now, leases = 0.0, []
    for _ in range(1000):
        now += pick([0, 0, 0.001, 1, 100])
        demand = Demand(pick([0, 300, 10**7]), pick([None, 0, 50, 10**6]))
        wait = governor.wait(demand, now)
        if wait is None:
            leases.append(governor.grant(demand, now))
            assert governor.in_flight == len(leases) <= most
        elif not leases:
            assert now < wait.until < math.inf
            now = wait.until
        if leases and pick([True, False]):
            limit = pick([1, 100, 10**9])
            said = Announcement(pick(list(Unit)), limit, pick([0, limit]), pick([None, 0, 30, 80_000]))
            feedback = Feedback(
                pick(list(Outcome)),
                announcements=pick([(), (said,)]),
                retry_after=pick([None, 0, 0.5]),
                throttled_by=pick([None, Binds.RPM, Binds.TPM]),
                input_tokens=pick([None, 0, 70]),
                cached_tokens=pick([0, 10**6]),
                output_tokens=pick([None, 0, 9]),
            )
            governor.settle(leases.pop(pick(range(len(leases)))), feedback, now)
