"""The first signal costs nothing, and the second leaves at once."""

import os
import signal
import time

import pytest
from jobs.doomed import ending, start_doomed
from support import RUN, assert_answered, cli, finish, results, start, texts, wait_until, write

from llmbatch.simulator import Reply, error_reply


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_requests_in_flight_land_first(server, number):
    prompts = write(texts(400))
    server.behaviour.latency = 0.1
    process = start_doomed(None, *RUN, "--concurrency", 4)
    wait_until(lambda: server.stats.requests > 4)
    os.kill(process.pid, number)
    assert ending(process) == 128 + number
    assert len(results("out.jsonl.partial")) == server.stats.answered < 400
    server.behaviour.latency = 0
    cli("resume", "--concurrency", 64).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_a_signal_does_not_wait_for_a_retry(server):
    write(["Hello"])
    server.script = lambda _: error_reply(503, None, "Later.", headers={"retry-after": "500"})
    process = start_doomed(None, *RUN)
    wait_until(lambda: server.requests)
    process.terminate()
    assert ending(process) == 143


def test_a_second_signal_leaves_at_once(server):
    prompts = write(["Hello"])
    server.script = lambda _: Reply(200, {"choices": "soon"}, ending="never")
    process = start(*RUN)
    wait_until(lambda: server.requests)
    process.send_signal(signal.SIGINT)
    assert any("Ctrl-C again" in line for line in process.stderr)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.05)
    finish(process).expect(130)
    server.script = None
    cli("resume").expect(0)
    assert_answered(prompts)
