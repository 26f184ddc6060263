"""`llmbatch cancel`."""

from pathlib import Path

import pytest
from batch.checks import assert_billed_once, batch, online_requests, sizes
from support import RUN, assert_answered, cli, column, finish, run, start, texts, wait_until, write

from llmbatch.simulator import error_reply


@pytest.fixture
def prompts(server):
    """Of job 1, whose batch has done six of ten."""
    server.behaviour.batch_stalls_at, server.behaviour.batch_cancel_seconds = 0.6, 300
    prompts = write(texts(10))
    batch("--no-wait", "--deadline", "9h").expect(3)
    return prompts


def statuses(server):
    return [batch.status for batch in server.batches.values()]


def test_it_keeps_the_finished_part_sends_nothing_more_and_can_be_resumed(server, prompts):
    assert "cancelled" in cli("cancel", 1).expect(0).stderr
    assert column("status", "out.jsonl.partial") == ["ok"] * 6
    assert statuses(server) == ["cancelled"]
    assert_billed_once(server, 6)
    server.behaviour.batch_stalls_at = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 10)


def test_it_sends_nothing_even_past_the_deadline(server, prompts, clock):
    clock.ahead += 10 * 3600
    cli("cancel", 1).expect(0)
    assert not online_requests(server)
    assert_billed_once(server, 6)


def test_no_wait_leaves_the_collecting_for_later(server, prompts):
    cli("cancel", 1, "--no-wait").expect(0)
    assert statuses(server) == ["cancelling"]
    cli("cancel", 1).expect(0)
    assert_billed_once(server, 6)


def test_the_batch_is_cancelled_even_if_the_input_is_gone(server, prompts):
    Path("in.jsonl").unlink()
    assert "in.jsonl" in cli("cancel", 1).expect(2).stderr
    assert statuses(server) == ["cancelling"]


def test_a_batch_that_had_just_finished_completes_the_job(server, prompts):
    server.behaviour.batch_stalls_at = None
    cli("cancel", 1).expect(0)
    assert_answered(prompts)


def test_a_cancel_that_did_not_get_through_says_so(server, prompts):
    server.script = lambda request: error_reply(503, None, "Down.") if request.method == "POST" else None
    assert "may still be running" in cli("cancel", 1).expect(3).stderr


def test_a_job_with_no_batch_is_left_alone(server):
    write(texts(3))
    run("--max-cost", 0, "--max-tokens", 5).expect(3)
    assert "no batch" in cli("cancel", 1).expect(0).stderr
    assert "no job 2" in cli("cancel", 2).expect(2).stderr
    assert not server.requests


def test_a_running_job_keeps_the_finished_part_and_stops(server):
    server.behaviour.batch_stalls_at = 0.6
    write(texts(10))
    process = start(*RUN, "--mode", "batch")
    wait_until(lambda: any(request.path.endswith("/batch_1") for request in server.requests))
    assert "then stops" in cli("cancel", 1).expect(0).stderr
    assert "cancelled" in finish(process).expect(3).stderr
    assert sizes(server) == [10]
    assert_billed_once(server, 6)
