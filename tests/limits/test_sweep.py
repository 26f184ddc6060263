"""Ten simulated minutes against each of hundreds of seeded providers."""

import math
import random
from statistics import fmean

import pytest
from limits.sweep import trial
from limits.virtual import Job, Limit, Provider

from llmbatch.limits.governor import Governor
from llmbatch.limits.leases import Announcement, Binds, Demand, Feedback, Outcome, Unit


@pytest.fixture(scope="module", params=[True, False], ids=["with headers", "without headers"])
def trials(request):
    return [trial(seed, request.param, rpms=(3, 1000)) for seed in range(150)]


def test_providers_without_a_known_handicap_reach_the_target(trials):
    ordinary = [result for result in trials if not result.handicap]
    assert len(ordinary) >= 60
    assert [result for result in ordinary if not result.on_target] == []


def test_few_requests_are_throttled(trials):
    ordinary = [result for result in trials if not result.handicap]
    share = fmean(result.throttled / result.answered for result in ordinary)
    assert share <= (0.01 if trials[0].announced else 0.05)


def test_a_handicap_slows_a_job_but_never_stops_it(trials):
    handicapped = [result for result in trials if result.handicap]
    assert fmean(result.efficiency for result in handicapped) >= (0.95 if trials[0].announced else 0.8)
    assert all(result.answered and result.throttled <= 0.05 * result.answered + 200 for result in handicapped)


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
