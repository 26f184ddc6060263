"""SIGKILL at any point, under any faults, costs only the requests in flight.

For a deeper search, set CRASH_SEEDS=100 and CRASH_STRIDE=1.
"""

import os
import random
import signal
from collections import Counter
from pathlib import Path

import pytest
from jobs.doomed import ending, start_doomed
from support import RUN, assert_answered, cli, query, results, run, texts, write

from llmbatch.simulator import answer

KILLED = -signal.SIGKILL


def assert_nothing_false_is_written(expected):
    """The output is whole or absent, and the partial file is the start of it."""
    if Path("out.jsonl").exists():
        assert [(r["id"], r["output"]) for r in results()] == expected
    if Path("out.jsonl.partial").exists():
        partial = Path("out.jsonl.partial").read_bytes()
        Path("whole-lines").write_bytes(partial[: partial.rfind(b"\n") + 1])
        written = [(r["id"], r["output"]) for r in results("whole-lines")]
        assert written == expected[: len(written)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CRASH_SEEDS", 6))))
def test_a_job_killed_again_and_again_gives_each_row_its_own_result(server, seed):
    chance = random.Random(seed)
    width, shared = chance.choice([1, 3, 8]), chance.random() < 0.5
    prompts = [chance.choice(["again", "[[too-long]]", *[text] * 10]) for text in texts(60)]
    write(prompts)
    expected = [(n, None if "[[" in text else answer(text)) for n, text in enumerate(prompts, 1)]
    needed = sum(1 if shared else copies for text, copies in Counter(prompts).items() if "[[" not in text)
    flags = ["--concurrency", width, "--max-attempts", 50, *["--dedupe"] * shared]
    flags += chance.choice([[], ["--no-cache"], ["--max-cost", 1, "--max-tokens", 50]])
    server.behaviour.faults = chance.choice([0, 0.1, 0.3])
    server.behaviour.latency, server.behaviour.spread = 0.002, 1
    server.behaviour.rpm, server.behaviour.burst = chance.choice([None, 30_000]), 0.01
    countdown, process = 0, None

    def script(_request):
        nonlocal countdown
        if (countdown := countdown - 1) == 0:
            process.kill()  # at whatever it is doing just now

    server.script, kills = script, 0
    while True:
        by_server = kills < 6 and chance.random() < 0.4
        step = None if by_server or kills >= 6 else int(chance.expovariate(1 / 150))
        has_begun = server.requests and chance.random() < 0.5
        countdown = 0
        process = start_doomed(step, *(["resume"] if has_begun else [*RUN, *flags]))
        countdown = chance.randint(1, 25) if by_server else 0
        code = ending(process)
        assert_nothing_false_is_written(expected)
        if code != KILLED or (server.requests and query("SELECT state FROM jobs") == [("finished",)]):
            break
        kills += 1

    assert code in (KILLED, int("[[too-long]]" in prompts))
    assert [(r["id"], r["output"]) for r in results()] == expected
    assert needed <= server.stats.answered <= needed + (kills + 1) * width
    assert query("SELECT sum(answers) FROM attempts") == [(needed,)]
    assert query("SELECT count(*) FROM answers") == [(needed,)]
    assert query("SELECT count(*) FROM jobs") == [(1,)]
    assert query("PRAGMA integrity_check") == [("ok",)]


def test_a_kill_at_each_step_in_turn_leaves_a_job_that_can_finish(server, monkeypatch, tmp_path):
    """From the making of the state folder to the renaming of the output."""
    stride = int(os.environ.get("CRASH_STRIDE", 17))
    for step in range(0, 10_000, stride):
        (folder := tmp_path / str(step)).mkdir()
        monkeypatch.chdir(folder)
        prompts = write(texts(3, f"Step {step}"))
        repeats = server.stats.repeats
        code = ending(start_doomed(step, *RUN, "--concurrency", 1))
        run().expect(0)
        assert_answered(prompts)
        assert server.stats.repeats - repeats <= 1
        assert Path(".llmbatch/.gitignore").read_text() == "*\n"
        if code != KILLED:
            break
    assert (code, step > 100) == (0, True)


def test_crashes_cannot_lift_the_spend_cap(server):
    write(texts(200))
    cap = 0.0002

    def script(request):
        reply = server.respond(request)
        if server.stats.answered % 3 == 0:
            process.kill()
        return reply

    server.script, code = script, KILLED
    while code == KILLED:
        process = start_doomed(None, *RUN, "--max-cost", cap, "--max-tokens", 8, "--concurrency", 2)
        code = ending(process)
    assert code == 3
    spend = cli("cost-report", "--format", "json").json()["total"]
    assert spend["unconfirmed_requests"] > 0
    assert spend["cost_usd"] < server.stats.billed_usd <= spend["cost_usd"] + spend["unconfirmed_usd"] <= cap


def test_jobs_shows_a_killed_job_as_killed(server):
    write(texts(50))
    server.script = lambda _: process.kill()
    process = start_doomed(None, *RUN)
    assert ending(process) == KILLED
    assert [job["state"] for job in cli("jobs", "--format", "json").json()] == ["killed"]
    assert list(Path(".llmbatch/work").glob("*.db"))
    cli("cache", "clear").expect(0)
    assert not list(Path(".llmbatch/work").iterdir())
