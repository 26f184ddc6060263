"""The governor against one kind of provider at a time, on a virtual clock."""

import math
from itertools import chain, islice, repeat

import pytest
from limits.virtual import DailyLimit, FixedWindow, Job, Limit, Provider, Row, SlidingWindow, rows

from llmbatch.limits.governor import Governor
from llmbatch.limits.leases import Announcement, Binds, Demand, Feedback, Outcome, Unit, Wait

SMALL = Demand(400, 50)
with_and_without_headers = pytest.mark.parametrize("announced", [True, False])


def per_minute(job, unit, since, until):
    return job.used(unit, since, until) * 60 / (until - since)


def governor():
    return Governor(share=1.0, max_in_flight=1000, timeout=600)


class SharedLimit(Limit):
    """Another client takes `others` a minute, whenever there is any to take."""

    others, served_until = 0.0, 0.0

    def wait(self, amount, now):
        super().wait(0, now)
        room = min(meter.size - meter.used for meter in self.meters)
        self.charge(max(0, min(room, (now - self.served_until) * self.others / 60)))
        self.served_until = now
        return super().wait(amount, now)


@pytest.mark.parametrize(
    ("unit", "limit", "burst", "announced", "count", "efficiency", "throttled"),
    [
        (Unit.REQUESTS, 1200, 60, True, 1600, 0.98, 0.0),
        (Unit.REQUESTS, 6000, 1, True, 2500, 0.96, 0.01),
        (Unit.TOKENS, 1_200_000, 4, True, 700, 0.96, 0.03),
        (Unit.REQUESTS, 3000, 2, False, 1400, 0.96, 0.03),
        (Unit.TOKENS, 1_200_000, 4, False, 1000, 0.94, 0.05),
    ],
)
def test_a_short_job_spends_the_burst_then_keeps_to_the_limit(
    unit, limit, burst, announced, count, efficiency, throttled
):
    provider = Provider([Limit(unit, limit, burst, announced=announced)], latency=0.3)
    job = Job(provider, islice(rows(prompt=(15, 1300)), count)).run()
    shortest = job.used(unit) / limit * 60 - burst + 0.3
    assert len(job.accepted) == count
    assert shortest / job.now >= efficiency
    assert job.throttled <= throttled * count


@with_and_without_headers
@pytest.mark.parametrize("burst", [2, 60])
@pytest.mark.parametrize("later", [150, 1800])
def test_a_limit_that_changes_is_followed(announced, burst, later):
    limit = Limit(Unit.REQUESTS, 600, burst, announced=announced)
    job = Job(Provider([limit])).run(120)
    limit.resize(later)
    limit.meters[0].used = min(limit.meters[0].used, limit.meters[0].size)
    job.run(360)
    assert per_minute(job, Unit.REQUESTS, 180, 360) >= 0.95 * later
    assert job.throttled <= 0.05 * job.sent
    assert job.governor.rpm == pytest.approx(later, rel=0.3)


@pytest.mark.parametrize("latency", [0.3, 20])
@pytest.mark.parametrize("burst", [2, 60])
def test_another_client_on_the_key_is_made_room_for_while_it_stays(latency, burst):
    limit = SharedLimit(Unit.REQUESTS, 600, burst)
    limit.others = 300
    job = Job(Provider([limit], latency=latency)).run(400)
    assert per_minute(job, Unit.REQUESTS, 200, 400) >= 0.93 * 300
    assert job.throttled <= 0.05 * job.sent
    limit.others = 0
    assert per_minute(job.run(600), Unit.REQUESTS, 480, 600) >= 0.95 * 600


@pytest.mark.parametrize("charges_cap", [True, False])
@pytest.mark.parametrize(("latency", "burst"), [(0.5, 60), (20, 60), (0.5, 20), (20, 20)])
def test_it_learns_whether_the_output_cap_or_real_use_is_charged(charges_cap, latency, burst):
    provider = Provider([Limit(Unit.TOKENS, 200_000, burst)], latency=latency, charges_cap=charges_cap)
    job = Job(provider, rows(prompt=(200, 400), output=(100, 300), cap=4000)).run(480)
    assert per_minute(job, Unit.TOKENS, 180, 480) >= 0.95 * 200_000
    assert job.throttled <= 0.03 * job.sent
    assert job.governor.tokens(Row(300, 200, 4000).demand) == pytest.approx(
        4300 if charges_cap else 500, 0.15
    )


@pytest.mark.parametrize(("unit", "limit"), [(Unit.INPUT_TOKENS, 100_000), (Unit.OUTPUT_TOKENS, 40_000)])
def test_input_and_output_buckets_are_kept_apart(unit, limit):
    limits = {Unit.REQUESTS: 4000, Unit.INPUT_TOKENS: 2_000_000, Unit.OUTPUT_TOKENS: 400_000, unit: limit}
    provider = Provider([Limit(*pair) for pair in limits.items()], latency=4, spread=0.4)
    job = Job(provider, rows(prompt=(200, 800), output=(50, 350), cap=4000)).run(300)
    assert job.used(unit) >= 0.97 * limit * 6
    assert job.throttled <= 0.02 * job.sent


@pytest.mark.parametrize("explains", [True, False])
def test_an_unannounced_token_limit_is_found(explains):
    provider = Provider([Limit(Unit.TOKENS, 300_000, 10, announced=False)], explains=explains)
    job = Job(provider, rows(prompt=(50, 2000))).run(600)
    assert job.used(Unit.TOKENS) >= 0.95 * 3_000_000
    assert job.throttled <= 0.05 * job.sent


def test_a_sliding_minute_that_replays_the_slow_start_does_not_lower_the_pace():
    job = Job(Provider([Limit(Unit.REQUESTS, 1500, kind=SlidingWindow)], latency=1.5, spread=0.6)).run(120)
    assert per_minute(job, Unit.REQUESTS, 70, 120) >= 0.9 * 1500


@pytest.mark.parametrize("unit", [Unit.REQUESTS, Unit.TOKENS])
@pytest.mark.parametrize("rpm", [20, 1000])
def test_each_fixed_window_is_spent_as_soon_as_it_opens(unit, rpm):
    limit = Limit(unit, rpm if unit is Unit.REQUESTS else 150 * rpm, kind=FixedWindow)
    job = Job(Provider([limit]), islice(rows(), round(2.9 * rpm))).run()
    assert len(job.accepted) == round(2.9 * rpm)
    assert job.now <= 125
    assert job.throttled <= 0.1 * job.sent


@pytest.mark.parametrize("rpm", [200, 1000])
def test_a_reset_that_means_the_next_request_is_not_taken_for_a_fixed_window(rpm):
    class NextRequest(Limit):
        def announcement(self):
            said = super().announcement()
            return said._replace(seconds_to_full=max(0, self.meters[0].excess(1)) * 60 / said.limit)

    class Crowded(NextRequest, SharedLimit):
        others = rpm / 2

    job = Job(Provider([Crowded(Unit.REQUESTS, rpm)])).run(600)
    assert per_minute(job, Unit.REQUESTS, 120, 600) >= 0.9 * rpm / 2
    assert job.throttled <= 0.1 * job.sent


@pytest.mark.parametrize(("rpm", "burst"), [(3, 20), (4, 60), (6, 30)])
def test_a_debt_of_counted_refusals_is_waited_out(rpm, burst):
    provider = Provider([Limit(Unit.REQUESTS, rpm, burst, announced=False)], counts_refusals=True)
    assert per_minute(Job(provider).run(3600), Unit.REQUESTS, 900, 3600) >= 0.8 * rpm


@pytest.mark.parametrize("rpm", [5, 10, 20])
def test_a_hidden_limit_with_no_burst_at_all_is_filled(rpm):
    job = Job(Provider([Limit(Unit.REQUESTS, rpm, 60 / rpm, announced=False)])).run(600)
    assert per_minute(job, Unit.REQUESTS, 0, 600) >= 0.9 * rpm


def test_a_daily_bucket_is_spent_at_full_speed_and_then_stops_the_job():
    job = Job(Provider([DailyLimit(Unit.REQUESTS, 1000), Limit(Unit.TOKENS, 10**6)])).run(600)
    assert job.now < 10
    assert (len(job.accepted), job.throttled) == (1000, 0)
    assert job.governor.day_spent_until == pytest.approx(86_400, rel=0.01)
    assert (job.governor.rpm, job.governor.tpm) == (None, pytest.approx(10**6))


def test_a_minute_limit_hidden_behind_daily_headers_is_probed():
    limits = [DailyLimit(Unit.REQUESTS, 14_400), Limit(Unit.REQUESTS, 120, announced=False)]
    job = Job(Provider(limits)).run(600)
    assert len(job.accepted) >= 0.95 * 120 * 11
    assert job.governor.day_spent_until is None


def test_a_share_of_a_daily_bucket_leaves_the_rest():
    job = Job(Provider([DailyLimit(Unit.REQUESTS, 1000)]), share=0.7).run(600)
    assert len(job.accepted) == pytest.approx(700, abs=5)
    assert job.governor.day_spent_until


@with_and_without_headers
@pytest.mark.parametrize("unit", [Unit.REQUESTS, Unit.TOKENS])
@pytest.mark.parametrize("burst", [2, 60])
def test_a_quota_share_leaves_the_rest_unused(announced, unit, burst):
    limit = 600 if unit is Unit.REQUESTS else 90_000
    job = Job(Provider([Limit(unit, limit, burst, announced=announced)]), share=0.7).run(300)
    assert per_minute(job, unit, 60, 300) == pytest.approx(0.7 * limit, rel=0.02 if announced else 0.1)


@with_and_without_headers
@pytest.mark.parametrize("position", [0, 9, 300])
def test_a_request_larger_than_the_limit_goes_at_once_and_leaves_no_debt(announced, position):
    def finish(extra):
        source = chain(repeat(Row(), position), extra, repeat(Row(), 600 - position))
        return Job(Provider([Limit(Unit.TOKENS, 60_000, 10, announced=announced)]), source).run()

    job = finish([Row(prompt=2_500_000)])
    assert (job.failed, len(job.accepted)) == (1, 600)
    assert job.now <= 1.05 * finish([]).now


def test_large_requests_among_small_ones_do_not_starve():
    source = [Row(prompt=25_000) if number % 100 == 99 else Row() for number in range(1000)]
    job = Job(Provider([Limit(Unit.TOKENS, 30_000)]), source).run()
    assert len(job.accepted) == 1000
    assert job.now <= 1.05 * (job.used(Unit.TOKENS) / 500 - 60)


def test_a_429_holds_everyone_for_as_long_as_it_asks():
    limits = governor()
    lease = limits.grant(SMALL, 0.0)
    limits.settle(lease, Feedback(Outcome.THROTTLED, retry_after=7.0, throttled_by=Binds.TPM), 1.0)
    assert limits.wait(Demand(100, 0), 1.0) == Wait(8.0, Binds.TPM)
    assert limits.wait(SMALL, 8.0) is None


def test_endless_429s_are_tried_ever_more_rarely():
    limits, now, tries = governor(), 0.0, 0
    while now < 600:
        limits.settle(limits.grant(SMALL, now), Feedback(Outcome.THROTTLED), now + 0.02)
        now, tries = limits.wait(SMALL, now + 0.02).until, tries + 1
    assert 10 <= tries <= 25


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize("share", [0.01, 0.2])
@pytest.mark.parametrize(("burst", "announced"), [(None, False), (60, True), (1, True), (2, False)], ids=str)
def test_stray_429s_cost_little_speed(burst, announced, share, retry_after):
    def answered(share):
        limits = [Limit(Unit.REQUESTS, 900, burst, announced=announced)] if burst else []
        provider = Provider(limits, latency=0.5, stray_429s=share, stray_wait=retry_after)
        job = Job(provider, max_in_flight=12).run(120)
        assert job.throttled <= (share + 0.1) * job.sent
        return len(job.accepted)

    assert answered(share) >= 0.9 * answered(0)


def test_a_limit_that_appears_among_strays_is_kept_to():
    provider = Provider(latency=0.5, stray_429s=0.05)
    job = Job(provider, max_in_flight=30).run(30)
    provider.limits, provider.stray_429s = [Limit(Unit.REQUESTS, 600, 2, announced=False)], 0
    before = job.run(90).throttled
    assert per_minute(job.run(300), Unit.REQUESTS, 90, 300) >= 0.95 * 600
    assert job.throttled - before <= 0.05 * 600 * 3.5


def test_a_late_reply_does_not_bring_back_room_that_was_spent():
    limits = governor()
    early, late = limits.grant(SMALL, 0.0), limits.grant(SMALL, 0.1)
    for lease, remaining in ((late, 0), (early, 59)):
        limits.settle(
            lease, Feedback(Outcome.ANSWERED, (Announcement(Unit.REQUESTS, 60, remaining, 1),)), 0.2
        )
    assert limits.wait(SMALL, 0.2).binds is Binds.RPM


def test_asking_commits_nothing():
    limits = governor()
    assert not any(limits.wait(SMALL, 0.0) for _ in range(1000))
    assert limits.in_flight == 0


def test_token_estimates_follow_reported_usage():
    limits = governor()
    for _ in range(20):
        lease = limits.grant(Demand(6080, None), 0.0)
        limits.settle(lease, Feedback(Outcome.ANSWERED, input_tokens=3000, output_tokens=700), 0.0)
    assert limits.tokens(Demand(2080, 0)) == pytest.approx(1000, rel=0.02)
    assert limits.tokens(Demand(2080, 100)) == pytest.approx(1100, rel=0.02)
    assert limits.tokens(Demand(2080, None)) == pytest.approx(1700, rel=0.02)
    assert 0 < limits.tokens(Demand(0, 0)) < math.inf
