"""Runners with state folders of their own, joined by a Redis."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from redis_server import PASSWORD
from support import assert_answered, cli, column, query, results, run, texts, wait_until, write

import llmbatch
from llmbatch.simulator import error_reply


def runner(name, rows, redis, **settings):
    write(rows, f"{name}.jsonl")
    return llmbatch.run(
        f"{name}.jsonl", output=f"{name}.out.jsonl", state_dir=name, redis=redis.url, quiet=True, **settings
    )


def together(redis, inputs, **settings):
    with ThreadPoolExecutor(len(inputs)) as threads:
        jobs = [threads.submit(runner, name, rows, redis, **settings) for name, rows in inputs.items()]
    return [job.result().exit_code for job in jobs]


@pytest.mark.parametrize("limit", [{"rpm": 2400}, {"tenant_rpm": 2400}, {"tpm": 2_400_000}])
def test_runners_keep_to_one_limit(server, redis, limit):
    runner("warm-up", texts(1), redis)
    began = time.monotonic()
    inputs = {name: [{"prompt": text, "tenant": "acme"} for text in texts(20, name)] for name in "abc"}
    assert together(redis, inputs, max_tokens=1000, **limit) == [0, 0, 0]
    assert server.requests[-1].at - began > 1.3  # 60 requests at 40 a second; each runner alone needs 0.5 s
    for name in inputs:
        assert_answered(texts(20, name), f"{name}.out.jsonl")


def test_one_runners_429_pauses_the_others(server, redis):
    refusals = [error_reply(429, "rate_limit_exceeded", "Slow down.", headers={"retry-after": "1.5"})]
    server.script = lambda request: refusals.pop() if refusals else None
    first = threading.Thread(target=runner, args=("a", texts(1, "a"), redis))
    first.start()
    wait_until(lambda: redis.client().keys("*pause*") or not first.is_alive())
    runner("b", texts(3, "b"), redis)
    first.join()
    refused, *later = server.requests
    assert len(later) == 4
    assert min(request.at for request in later) - refused.at > 1.3


@pytest.mark.parametrize("settings", [{"raw": True}, {"endpoint": "embeddings"}, {"samples": 2}, {"pack": 4}])
def test_an_answer_is_bought_once_for_all(server, redis, settings):
    runner("a", texts(8), redis, **settings)
    requests = server.stats.requests
    runner("b", texts(8), redis, **settings)
    assert server.stats.requests == requests
    assert results("b.out.jsonl") == [r | {"cached": True, "cost_usd": 0} for r in results("a.out.jsonl")]


def test_the_ttl_binds_both_the_reader_and_redis(server, redis):
    runner("a", texts(2), redis, cache_ttl="1h")
    client = redis.client()
    assert [3500 < client.ttl(key) <= 3600 for key in client.keys("*answer*")] == [True, True]
    runner("b", texts(2), redis, cache_ttl=0.0001)
    runner("c", texts(2), redis, no_cache=True)
    assert server.stats.requests == 6


def test_errors_and_simulated_answers_are_not_shared(server, redis):
    runner("a", ["[[too-long]]"], redis)
    runner("b", texts(2), redis, simulate=True)
    assert redis.client().keys("*answer*") == []


def test_what_came_from_redis_outlives_it(server, redis):
    runner("a", texts(5), redis)
    runner("b", texts(5), redis)
    redis.kill()
    assert runner("b", texts(5), redis).exit_code == 0
    assert server.stats.requests == 5


def kill_after(server, redis, requests):
    def script(request):
        if server.stats.requests == requests:
            redis.kill()

    server.script = script


def test_without_redis_a_job_sends_nothing_and_loses_nothing(server, redis):
    prompts = write(texts(60))
    kill_after(server, redis, 10)
    ended = run("--redis", redis.url, "--rpm", 1200, "--max-outage", 0.5).expect(3)
    assert "Cannot use Redis" in ended.stderr
    assert len(results("out.jsonl.partial")) == server.stats.requests < 25

    redis.start()
    cli("resume", "--redis", redis.url, "--rpm", 60_000).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_a_job_goes_on_when_redis_is_back(server, redis):
    kill_after(server, redis, 5)
    with ThreadPoolExecutor() as threads:
        job = threads.submit(runner, "a", texts(30), redis, rpm=3000)
        wait_until(lambda: redis.process.poll())
        redis.start()
    assert job.result().exit_code == 0
    assert_answered(texts(30), "a.out.jsonl")
    assert server.stats.repeats == 0


def test_a_wrong_password_is_one_message_and_costs_nothing(server, redis):
    write(texts(2))
    ended = run("--redis", redis.url.replace(PASSWORD, "a-wrong-password")).expect(3)
    assert f"Cannot use Redis at redis://127.0.0.1:{redis.port}" in ended.stderr
    assert "a-wrong-password" not in ended.stderr
    assert server.stats.requests == 0


def test_the_password_is_not_stored_and_the_environment_supplies_it_again(server, redis, monkeypatch):
    monkeypatch.setenv("LLMBATCH_REDIS", redis.url)
    write(texts(4))
    run("--limit", 2).expect(0)
    assert PASSWORD not in str(query("SELECT * FROM jobs"))
    assert PASSWORD.encode() not in b"".join(path.read_bytes() for path in Path(".llmbatch").glob("*.db*"))
    cli("resume", "--limit", 4).expect(0)
    assert column("status") == ["ok"] * 4
    assert len(redis.client().keys("*answer*")) == 4


def test_a_wrong_option_in_the_url_is_a_usage_error(server, redis):
    write(texts(1))
    assert "--redis" in run("--redis", f"{redis.url}?timout=5").expect(2).stderr
