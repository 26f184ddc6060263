"""kill -9 after every step of a batch's life."""

import itertools
import multiprocessing
import signal
from pathlib import Path

from batch import crashing
from batch.checks import CREATE, assert_billed_once, batch, route, sizes
from support import KEY, RUN, assert_answered, cli, finish, start, texts, wait_until, write

from llmbatch.simulator import Behaviour, Reply, Simulator


def test_a_kill_after_any_step_still_bills_each_row_once(clock, tmp_path, monkeypatch):
    processes = multiprocessing.get_context("forkserver")
    monkeypatch.setenv("PYTHONPATH", str(Path(crashing.__file__).parents[1]))
    processes.set_forkserver_preload([crashing.__name__])
    died_after = set()
    for step in itertools.count(1):
        (folder := tmp_path / str(step)).mkdir()
        monkeypatch.chdir(folder)
        prompts = write(texts(10))
        # The first batch leaves an output file and an error file, and a second batch has to follow it.
        with Simulator(Behaviour(batch_expires_after=0.6)) as server:
            environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
            for name, value in environment.items():
                monkeypatch.setenv(name, value)
            args = (step, environment, [*RUN, "--mode", "batch", "--quiet"])
            (process := processes.Process(target=crashing.run_and_die, args=args)).start()
            process.join()
            if process.exitcode:
                assert process.exitcode == -signal.SIGKILL
                died_after.add(Path("died-after").read_text())
                (cli("resume") if step % 2 else batch()).expect(0)
            assert_answered(prompts)
            assert sizes(server) == [10, 4], step
            assert_billed_once(server, 10)
        if not process.exitcode:
            break
    at_provider = {f"BatchApi.{name}" for name in ("upload", "create", "download", "delete")}
    assert died_after == {*at_provider, "save", "save_calls", "delete", "Journal.commit", "Output.publish"}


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
