import os
import signal
from pathlib import Path

import pytest
from pytest import approx
from support import KEY, assert_answered, cli, column, finish, query, results, start, texts, wait_until, write

from llmbatch.simulator import error_reply


@pytest.fixture
def command(server, cluster, redis, monkeypatch):
    Path("shards").mkdir()
    monkeypatch.setenv("LLMBATCH_REDIS", redis.url)
    server.behaviour.key = KEY
    return "run", "shards/*.jsonl", "-o", "results", "--ray", cluster


def shards(rows, names="abc"):
    return {name: write(texts(rows, name), f"shards/{name}.jsonl") for name in names}


def assert_all_answered(inputs):
    for name, prompts in inputs.items():
        assert_answered(prompts, f"results/{name}.results.jsonl")


def total():
    return cli("cost-report", "--format", "json").json()["total"]


def worker_on(server):
    """The process at the other end of a connection to the server."""
    import psutil

    port = int(server.url.split(":")[2].split("/")[0])
    ends = (c.pid for c in psutil.net_connections("tcp") if c.raddr and c.raddr.port == port and c.pid)
    return next(pid for pid in ends if pid != os.getpid())


def test_shards_make_one_job_with_one_report(command, server):
    inputs = shards(30)
    assert "90 rows, 90 ok" in finish(start(*command, "--summary", "summary.json")).expect(0).stderr
    assert_all_answered(inputs)
    assert query("SELECT state, rows, done FROM jobs") == [("finished", 90, 90)]
    assert total()["cost_usd"] == approx(server.stats.billed_usd)

    cli(*command).expect(0)
    assert (server.stats.requests, total()["cached_rows"]) == (90, 90)
    assert total()["cost_usd"] == approx(server.stats.billed_usd)


def test_a_killed_worker_costs_only_what_it_had_in_flight(command, server):
    inputs, killed = shards(60), []
    server.behaviour.latency = 0.02

    def script(request):
        if server.stats.requests >= 40 and not killed:
            killed.append(worker_on(server))
            os.kill(killed[0], signal.SIGKILL)

    server.script = script
    cli(*command, "--concurrency", 3, "--max-cost", 1, "--max-tokens", 20).expect(0)
    assert_all_answered(inputs)
    assert killed
    assert server.stats.repeats <= 3
    spend = total()
    assert (
        spend["cost_usd"] - 1e-12
        <= server.stats.billed_usd
        <= spend["cost_usd"] + spend["unconfirmed_usd"] + 1e-12
    )


def test_identical_rows_in_different_shards_are_separate_samples(command, server):
    for name in "abc":
        write(["Tell me a joke."] * 4, f"shards/{name}.jsonl")
    cli(*command).expect(0)
    assert server.stats.requests == 12
    write(["Tell me a joke."] * 12)
    cli("run", "in.jsonl", "-o", "out.jsonl", "--state-dir", "elsewhere").expect(0)
    assert (server.stats.requests, column("cached")) == (12, [True] * 12)


def test_all_workers_keep_to_one_spend_cap_across_resumes(command, server):
    inputs = shards(100)
    cli(*command, "--max-tokens", 20, "--max-cost", 0.001).expect(3)
    assert 0.0008 < server.stats.billed_usd <= 0.001
    cli("resume").expect(3)
    assert server.stats.billed_usd <= 0.001
    cli("resume", "--max-cost", 1).expect(0)
    assert_all_answered(inputs)
    assert server.stats.repeats == 0
    assert total()["cost_usd"] == approx(server.stats.billed_usd)


def test_a_bad_row_in_any_shard_is_found_before_anything_is_sent(command, server):
    shards(5)
    Path("shards/z.jsonl").write_text('{"prompt": "fine"}\n{broken\n')
    complaint = cli(*command).expect(2).stderr
    assert "z.jsonl" in complaint and "line 2" in complaint
    assert server.stats.requests == 0


def test_limit_counts_rows_across_shards_and_failures_are_summed(command, server):
    shards(4)
    server.script = lambda request: error_reply(400, "bad", "No.") if " 0:" in request.text else None
    assert "4 ok, 2 error" in cli(*command, "--limit", 6).expect(1).stderr
    assert [len(results(path)) for path in sorted(Path("results").glob("*.jsonl"))] == [4, 2]


def test_ctrl_c_costs_nothing(command, server):
    inputs = shards(150)
    server.behaviour.latency = 0.1
    process = start(*command, "--concurrency", 4)
    wait_until(lambda: server.stats.requests > 10)
    process.send_signal(signal.SIGINT)
    finish(process).expect(130)
    assert server.stats.requests < 450
    server.behaviour.latency = 0
    cli("resume").expect(0)
    assert_all_answered(inputs)
    assert server.stats.repeats == 0


@pytest.mark.parametrize("kept", [None, 0.0], ids=["nothing", "an old snapshot"])
def test_a_redis_that_forgets_cannot_lift_the_cap(command, server, redis, kept):
    inputs, client = shards(100), redis.client()

    def forget(request):
        for key in client.keys("*spend*") if server.stats.requests == 30 else ():
            client.delete(key) if kept is None else client.hset(key, "spent", kept)

    server.script = forget
    ended = cli(*command, "--max-tokens", 20, "--max-cost", 1, "--concurrency", 2).expect(3)
    assert "lost the count" in ended.stderr
    cli("resume").expect(0)
    assert_all_answered(inputs)
    assert server.stats.repeats == 0


def test_a_job_that_stops_early_leaves_no_earlier_results_as_its_own(command, server):
    shards(3, "abcdef")
    cli(*command).expect(0)
    server.behaviour.credit = 0
    cli(*command, "--system", "Be brief.").expect(3)
    assert list(Path("results").glob("*.jsonl")) == []
    assert len(list(Path("results").glob("*.previous"))) == 6
    assert "Removed 18 answers" in cli("cache", "clear").expect(0).stderr


def test_results_mirror_the_folders_of_the_inputs(command, cluster, monkeypatch):
    Path("run[1]/data/2026").mkdir(parents=True)
    monkeypatch.chdir("run[1]")
    prompts = write(texts(2), "data/2026/a.jsonl")
    cli("run", "data/**/*.jsonl", "-o", "results", "--ray", cluster).expect(0)
    assert_answered(prompts, "results/2026/a.results.jsonl")


def test_what_ray_needs_is_named(command, monkeypatch):
    assert "No file" in cli(*command).expect(2).stderr
    shards(1)
    assert "Name a folder" in cli(*command, "-o", "-").expect(2).stderr
    monkeypatch.delenv("LLMBATCH_REDIS")
    assert "Add --redis" in cli(*command).expect(2).stderr
