"""kill -9 after every step of a batch's life."""

import itertools
import multiprocessing
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from batch import crashing
from batch.checks import CREATE, assert_billed_once, batch, route, sizes
from support import KEY, RUN, assert_answered, cli, finish, start, texts, wait_until, write

from llmbatch.simulator import Behaviour, Reply, Simulator


@pytest.fixture
def sweep(clock, tmp_path, monkeypatch):
    """Runs a scenario once for each step, with a command that dies after it. Returns the steps' names."""
    processes = multiprocessing.get_context("forkserver")
    monkeypatch.setenv("PYTHONPATH", str(Path(crashing.__file__).parents[1]))
    processes.set_forkserver_preload([crashing.__name__])

    def sweep(behaviour, scenario):
        died_after = []

        def dies(*args):
            environment = {name: os.environ[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY")}
            command = (len(died_after) + 1, environment, [*args, "--quiet"])
            (process := processes.Process(target=crashing.run_and_die, args=command)).start()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            died_after.append(Path("died-after").read_text() if process.exitcode else None)
            return bool(process.exitcode)

        while None not in died_after:
            (folder := tmp_path / f"step-{len(died_after) + 1}").mkdir()
            monkeypatch.chdir(folder)
            with Simulator(replace(behaviour)) as server:
                monkeypatch.setenv("OPENAI_BASE_URL", server.url)
                monkeypatch.setenv("OPENAI_API_KEY", KEY)
                scenario(server, dies)
        return set(died_after[:-1])

    return sweep


def test_a_kill_after_any_step_still_bills_each_row_once(sweep):
    ways_back = itertools.cycle([batch, lambda: cli("resume")])

    def scenario(server, dies):
        prompts = write(texts(10))
        if dies(*RUN, "--mode", "batch"):
            next(ways_back)().expect(0)
        assert_answered(prompts)
        assert sizes(server) == [10, 4]
        assert_billed_once(server, 10)

    # The first batch leaves an output file and an error file, and a second batch has to follow it.
    steps = sweep(Behaviour(batch_expires_after=0.6), scenario)
    at_provider = {f"BatchApi.{name}" for name in ("upload", "create", "download", "delete")}
    assert steps == {*at_provider, "save", "save_calls", "delete", "Journal.commit", "Output.publish"}


def test_a_cancel_that_is_killed_after_any_step_still_keeps_the_finished_part(sweep):
    def scenario(server, dies):
        write(texts(4))
        batch("--no-wait").expect(3)
        if dies("cancel", "1"):
            cli("cancel", 1).expect(0)
        assert sizes(server) == [4]
        assert_billed_once(server, 2)

    assert "BatchApi.cancel" in sweep(Behaviour(batch_stalls_at=0.5), scenario)


def test_an_order_that_arrives_after_the_crash_and_the_search_buys_nothing(server):
    prompts, delayed = write(texts(10)), []

    def hold_the_order(request):
        if route(request) == CREATE:
            delayed.append(request)
            return Reply(200, {"id": "on its way"}, ending="never")
        return None

    server.script = hold_the_order
    process = start(*RUN, "--mode", "batch")
    wait_until(lambda: delayed)
    process.kill()
    finish(process)

    def deliver_it_late(request):
        if route(request) == CREATE:
            assert server.respond(delayed[0]).status == 404

    server.script = deliver_it_late
    cli("resume").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 10)
