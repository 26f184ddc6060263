"""--deadline, on a virtual clock."""

import pytest
from batch.checks import assert_billed_once, assert_ledger_is_the_bill, batch, online_requests, sizes
from support import assert_answered, cli, texts, write

from llmbatch.simulator import error_reply

HOUR, ROWS = 3600, 400


@pytest.fixture
def server(server, clock, monkeypatch):
    """Online requests take the virtual time that 20 RPM allows, and llmbatch assumes that limit."""
    monkeypatch.setattr("llmbatch.limits.deadline.ASSUMED_RPM", 20)

    def pace(request):
        clock.ahead += 3 * request.path.endswith("/chat/completions")

    server.script = pace
    return server


def test_a_batch_that_ends_in_time_sends_nothing_online(server):
    server.behaviour.batch_seconds = HOUR
    write(texts(20))
    batch("--deadline", "2h").expect(0)
    assert not online_requests(server)
    assert_billed_once(server, 20)


def test_a_stalled_batch_is_cancelled_late_and_the_rest_is_done_online_in_time(server, clock):
    server.behaviour.batch_stalls_at, server.behaviour.batch_cancel_seconds = 0.25, 600
    prompts, began = write(texts(ROWS)), clock()
    assert "goes online" in batch("--deadline", "2h", "--max-tokens", 20).expect(0).stderr
    assert clock.ahead < 2 * HOUR
    assert server.batches["batch_1"].reached["cancelling"] - began > 1.3 * HOUR
    assert len(online_requests(server)) == 0.75 * ROWS
    assert_answered(prompts)
    assert_billed_once(server, ROWS)


def test_a_provider_that_is_slow_to_cancel_is_overtaken_and_its_bill_is_still_entered(server, clock):
    server.behaviour.batch_stalls_at, server.behaviour.batch_cancel_seconds = 0.9, 590
    prompts = write(texts(100))
    assert "slow to cancel" in batch("--deadline", "20m", "--max-tokens", 20).expect(0).stderr
    assert clock.ahead < 20 * 60
    assert_answered(prompts)
    assert_ledger_is_the_bill(server)
    assert not server.files


def test_the_deadline_is_met_while_the_batch_api_is_down(server, clock):
    pace, down = server.script, error_reply(503, None, "Down.")
    server.script = lambda request: down if "/batches/" in request.path else pace(request)
    server.behaviour.batch_stalls_at = 0.5
    prompts = write(texts(20))
    batch("--deadline", "1h").expect(0)
    assert clock.ahead < HOUR
    assert_answered(prompts)
    server.script = None
    cli("resume").expect(0)
    assert_ledger_is_the_bill(server)
    assert not server.files


def test_a_resume_after_the_deadline_still_keeps_what_the_batch_has_finished(server, clock):
    server.behaviour.batch_stalls_at, server.behaviour.batch_cancel_seconds = 0.8, 300
    prompts = write(texts(20))
    batch("--deadline", "2h", "--no-wait").expect(3)
    clock.ahead += 3 * HOUR
    cli("resume", "--no-wait").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 20)


def test_one_online_request_finds_the_limits_when_a_guess_would_rule_batches_out(server):
    server.behaviour.rpm, server.behaviour.batch_seconds = 60_000, 120
    write(texts(ROWS))
    batch("--deadline", "10m", "--max-tokens", 20).expect(0)
    assert (len(online_requests(server)), sizes(server)) == (1, [ROWS - 1])


def test_a_deadline_with_no_time_for_a_batch_goes_online_at_once(server):
    prompts = write(texts(20))
    batch("--deadline", "1m").expect(0)
    assert not server.batches
    assert_answered(prompts)
