"""The window of requests in flight, against servers that queue and servers that do not."""

import math
from itertools import islice
from statistics import median

import pytest
from limits.virtual import Job, Limit, Provider, rows

from llmbatch.limits.governor import Governor
from llmbatch.limits.leases import Binds, Demand, Feedback, Outcome, Unit, Wait

SMALL = Demand(400, 50)


def fill(governor, now):
    leases = []
    while not governor.wait(SMALL, now):
        leases.append(governor.grant(SMALL, now))
    return leases


def windows(job, seconds, samples=20):
    step = seconds / samples
    return [job.run(job.now + step).governor.window for _ in range(samples)]


class MixedLengths(Provider):
    def service_seconds(self, now):
        return super().service_seconds(now) * self.random.choices([0.2, 3, 60], [60, 39, 1])[0]


class Laptop(Provider):
    """Loads its model first, and then serves the waiting wave in any order, as Ollama does."""

    wave = None

    def finish_time(self, now):
        if self.wave is None:
            self.busy_until = [3 * self.latency] * self.slots
            self.wave = [Provider.finish_time(self, now) for _ in range(10)]
            self.random.shuffle(self.wave)
        return self.wave.pop() if self.wave else super().finish_time(now)


@pytest.mark.parametrize("timeout", [1, 60, 600, 86_400])
def test_the_first_wave_is_small_and_only_an_answer_widens_it(timeout):
    governor = Governor(share=1.0, max_in_flight=1000, timeout=timeout)
    wave = len(leases := fill(governor, 0.0))
    assert 2 <= wave <= 64
    for now in range(1, 50):
        for lease in leases:
            governor.settle(lease, Feedback(Outcome.FAILED), now)
        leases = fill(governor, now)
        assert len(leases) == wave
    assert governor.wait(SMALL, 1e6) == Wait(math.inf, Binds.CONCURRENCY)


@pytest.mark.parametrize("most", [1, 3, 16, 100])
def test_the_ceiling_is_kept_to_and_kept_full(most):
    job = Job(Provider(latency=1, spread=0.7), max_in_flight=most).run(100)
    assert job.peak == most
    assert median(windows(job, 100)) == most


@pytest.mark.parametrize(("limits", "seconds"), [([], 150), ([Limit(Unit.REQUESTS, 30_000)], 90)])
def test_thousands_are_soon_in_flight_when_replies_are_slow(limits, seconds):
    job = Job(Provider(limits, latency=30, spread=0.3), max_in_flight=3000).run(seconds)
    assert job.peak == 3000


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("kind", "spread"), [(Provider, 1.0), (MixedLengths, 0.3)])
def test_varied_latency_is_not_taken_for_a_queue(kind, spread, seed):
    job = Job(kind(latency=5, spread=spread, seed=seed), max_in_flight=400).run(150)
    assert job.governor.window == 400


def test_a_first_wave_that_looks_queued_by_chance_does_not_hold_the_window_back():
    for seed in range(60):
        provider = Provider([Limit(Unit.REQUESTS, 3000)], latency=30, spread=0.5, seed=seed)
        assert Job(provider, max_in_flight=400).run(90).governor.window == 400


@pytest.mark.parametrize("slots", [1, 2, 4])
@pytest.mark.parametrize("latency", [0.2, 2, 30])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_a_server_that_only_queues_gets_a_handful(slots, latency, spread):
    for seed in range(5 if spread else 1):
        job = Job(Provider(latency=latency, spread=spread, slots=slots, seed=seed))
        hundred_rows = 100 * latency / slots
        job.run(4 * hundred_rows)
        assert median(windows(job, 6 * hundred_rows)) <= 10
        assert job.timed_out == 0
        assert job.answers_a_second(0, job.now) >= 0.88 * slots / latency


@pytest.mark.parametrize("latency", [0.8, 5, 30])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_a_laptop_that_answers_out_of_order_is_not_flooded(latency, spread):
    for seed in range(10):
        provider = Laptop(latency=latency, spread=spread, slots=1, few_slots=True, seed=seed)
        job = Job(provider, islice(rows(), 200)).run()
        assert job.peak <= 20
        assert job.timed_out == 0


def test_a_server_that_was_said_to_have_few_slots_is_filled_if_it_has_more():
    job = Job(Provider(latency=2, spread=0.3, slots=32, few_slots=True)).run(400)
    assert job.answers_a_second(200, 400) >= 0.85 * 32 / 2


@pytest.mark.parametrize(("slots", "crowding"), [(32, 0), (128, 0), (64, 0.02), (256, 0.01)])
def test_the_knee_of_a_batching_server_is_found(slots, crowding):
    job = Job(Provider(latency=10, spread=0.5, slots=slots, crowding=crowding)).run(1200)
    most = slots / (10 * math.exp(0.5**2 / 2) * (1 + crowding * (slots - 1)))
    assert 0.8 * slots <= median(windows(job, 600)) <= 3 * slots
    assert job.answers_a_second(120, job.now) >= 0.92 * most


def test_a_server_that_slows_until_requests_time_out_is_given_fewer():
    provider = Provider(latency=1, slots=64)
    job = Job(provider, timeout=60).run(60)
    provider.slots, provider.latency = 1, 3
    provider.busy_until.clear()
    job.run(3000)
    timed_out = job.timed_out
    assert job.run(4000).timed_out == timed_out
    assert job.answers_a_second(3000, 4000) >= 0.3


@pytest.mark.parametrize("most", [256, 10_000])
def test_a_busy_client_is_kept_busy_through_its_own_stalls(most):
    job, stalled = Job(Provider(latency=0.02), islice(rows(), 20_000), cpu=1 / 7000, max_in_flight=most), 0
    while len(job.accepted) < 20_000:
        job.run(job.now + 0.3).now += 0.05
        stalled += 0.05
    assert job.now - stalled <= 1.05 * 20_000 / 7000
    assert job.peak <= 1500


@pytest.mark.parametrize("slots", [1, 2, 4])
@pytest.mark.parametrize("latency", [2, 10, 30])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_a_gateway_is_not_believed_in_front_of_a_server_that_only_queues(slots, latency, spread):
    provider = Provider([Limit(Unit.REQUESTS, 10_000)], latency, spread, slots=slots)
    job = Job(provider).run(400 * latency / slots)
    assert job.timed_out == 0
    assert job.peak <= 20


def test_random_faults_cost_no_speed():
    job = Job(Provider(latency=0.2, spread=0.5, faults=0.1), max_in_flight=200).run(5)
    assert job.failed > 100
    assert set(windows(job, 5)) == {200}


def test_after_an_outage_the_window_starts_small_and_climbs_back():
    job = Job(Provider(latency=1), max_in_flight=200).run(15)
    job.governor.restart()
    assert job.governor.window <= 64
    assert job.run(22).governor.window == 200
