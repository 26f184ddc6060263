"""Outages, 429s and spent days, through the command line."""

import re
import time
from collections import Counter
from datetime import datetime
from itertools import count, pairwise
from random import Random

import pytest
from support import assert_answered, cli, run, texts, write

from llmbatch.simulator import error_reply

pytestmark = pytest.mark.usefixtures("brisk")
MODEL = ("--model", "gpt-4.1-mini")


def down(seconds=0.0):
    reply = error_reply(503, None, "The service is unavailable.")
    reply.delay = seconds
    return reply


def throttle(milliseconds):
    headers = {"retry-after-ms": str(milliseconds)}
    return error_reply(429, "rate_limit_exceeded", "Slow down.", "requests", headers)


def during(server, span, reply):
    """The requests whose numbers are in `span` get `reply()`."""
    numbers = count()
    server.script = lambda request: reply() if next(numbers) in span else None


def test_an_outage_gets_one_probe_at_a_time_and_costs_no_row_its_attempts(server):
    prompts = write(texts(150))
    during(server, range(40, 110), lambda: down(0.02))
    ended = run(*MODEL, "--concurrency", 8, "--max-attempts", 7).expect(0)
    assert_answered(prompts)
    assert "seems to be down" in ended.stderr
    assert "is back" in ended.stderr
    assert server.stats.repeats == 0
    probes = server.requests[70:111]
    assert all(later.at - earlier.at >= 0.02 for earlier, later in pairwise(probes))


def test_after_an_outage_the_job_starts_again_from_a_small_wave(server):
    prompts, numbers, probes = write(texts(1200)), count(), []
    server.behaviour.latency = 0.1

    def script(request):
        """Down from the 600th request, until three have come alone."""
        if next(numbers) < 600 or len(probes) == 3:
            return None
        if request.at - server.requests[-2].at >= 0.3:
            probes.append(len(server.requests))
        return down(0.3)

    server.script = script
    run(*MODEL, "--concurrency", 64).expect(0)
    assert_answered(prompts)
    assert server.stats.peak_in_flight > 20
    probe, *after = server.requests[probes[-1] :]
    assert after[0].at - probe.at >= 0.1
    assert after[10].at - after[0].at >= 0.1


def test_a_lasting_outage_stops_the_job_and_it_resumes(server):
    prompts = write(texts(100))
    during(server, range(30, 10**6), down)
    ended = run(*MODEL, "--concurrency", 4, "--max-outage", 0.5).expect(3)
    assert "has given no answer" in ended.stderr
    assert "llmbatch resume" in ended.stderr
    server.script = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert (server.stats.answered, server.stats.repeats) == (100, 0)


@pytest.mark.parametrize("headers", [True, False])
def test_a_spent_day_stops_the_job_and_says_when_to_resume(server, headers):
    prompts = write(texts(60))
    server.behaviour.rpd, server.behaviour.headers = 40, headers
    said = " ".join(run(*MODEL).expect(3).stderr.split())
    assert "The daily limit for gpt-4.1-mini is spent" in said
    assert server.stats.answered == 40
    if headers:
        when = datetime.strptime(re.search(r"Resume after (\S+ \S+)", said)[1], "%Y-%m-%d %H:%M")
        assert 60 < when.timestamp() - time.time() < 86_400 + 120
    else:
        assert re.search("Resume (after|when it resets)", said)
    server.behaviour.rpd = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_429s_cost_a_row_no_attempts_while_others_are_answered(server):
    prompts, tries = write(texts(12)), Counter()
    server.behaviour.latency = 0.02

    def script(request):
        tries[request.text] += 1
        return throttle(1) if request.text == prompts[0] and tries[request.text] <= 3 else None

    server.script = script
    run(*MODEL, "--max-attempts", 2).expect(0)
    assert_answered(prompts)
    assert tries[prompts[0]] == 4


def test_nothing_but_429s_stops_the_job_and_fails_no_row(server):
    prompts = write(texts(3))
    server.script = lambda request: throttle(1)
    assert "Slow down." in run(*MODEL, "--max-outage", 0.3).expect(3).stderr
    server.script = None
    cli("resume").expect(0)
    assert_answered(prompts)


def test_a_429_holds_back_every_row_for_as_long_as_it_asks(server):
    write(texts(8))
    during(server, [3], lambda: throttle(400))
    run(*MODEL, "--concurrency", 1).expect(0)
    assert server.requests[4].at - server.requests[3].at >= 0.4


def test_stray_429s_lose_no_row(server):
    prompts, chance = write(texts(400)), Random(0)
    server.script = lambda request: throttle(20) if chance.random() < 0.2 else None
    run(*MODEL).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_a_wait_beyond_the_longest_outage_stops_the_job_at_once(server):
    write(texts(20))
    during(server, range(5, 100), lambda: throttle(3_600_000))
    assert "asks for a long wait" in run(*MODEL, "--concurrency", 1).expect(3).stderr
    assert (len(server.requests), server.stats.answered) == (6, 5)
