"""The Python API."""

import asyncio
import datetime
import itertools
import threading
from pathlib import Path

import pytest
from support import assert_answered, cli, query, results, texts, write

import llmbatch
from llmbatch.simulator import answer


def collect_async(rows, into, **settings):
    async def source():
        for row in rows:
            yield row

    async def main():
        async for result in llmbatch.astream(source(), **settings):
            into.append(result)

    asyncio.run(main())


def collect_sync(rows, into, **settings):
    into.extend(llmbatch.stream(rows, **settings))


@pytest.fixture(params=[collect_sync, collect_async], ids=["stream", "astream"])
def collect(request):
    return request.param


@pytest.fixture(autouse=True)
def no_engine_is_left_running():
    yield
    for thread in threading.enumerate():
        if thread.name == "llmbatch":
            thread.join(60)
            assert not thread.is_alive()


def outputs(found):
    return [result["output"] for result in found]


def answers(prompts):
    return [answer(text) for text in prompts]


def test_run_returns_a_summary(server, capsys):
    prompts = write(texts(3))
    summary = llmbatch.run(Path("in.jsonl"), max_tokens=20, quiet=True)
    assert_answered(prompts, summary.output)
    assert (summary.job, summary.rows, summary.ok, summary.exit_code, summary.stop) == (1, 3, 3, 0, None)
    assert summary.spend.cost_usd == pytest.approx(server.stats.billed_usd)
    assert capsys.readouterr() == ("", "")


def test_a_stop_is_in_the_summary_and_resume_goes_on(server):
    prompts = write(texts(5))
    server.behaviour.credit = 2
    stopped = llmbatch.run("in.jsonl")
    assert (stopped.stop.cause, stopped.exit_code, len(results(stopped.output))) == ("no_credit", 3, 2)
    server.behaviour.credit = None
    assert_answered(prompts, llmbatch.resume(stopped.job).output)


def test_bad_usage_raises():
    write(["Hello"])
    with pytest.raises(llmbatch.UsageError, match="max_tokens"):
        llmbatch.run("in.jsonl", max_token=5)
    with pytest.raises(llmbatch.UsageError, match="no such file"):
        llmbatch.run("missing.jsonl")


def test_only_a_path_names_a_file(server):
    Path("rules.txt").write_text("Be brief.")
    for system in ("@rules.txt", Path("rules.txt")):
        list(llmbatch.stream(["Hello"], system=system))
    assert [request.body["messages"][0]["content"] for request in server.requests] == [
        "@rules.txt",
        "Be brief.",
    ]


def test_everything_works_inside_a_running_loop(server):
    a, b = write(texts(5, "a"), "a.jsonl"), write(texts(5, "b"), "b.jsonl")

    async def notebook():
        for prompts, summary in zip(
            (a, b), await asyncio.gather(*map(llmbatch.arun, ("a.jsonl", "b.jsonl"))), strict=True
        ):
            assert_answered(prompts, summary.output)
        assert (await llmbatch.aresume(1)).ok == llmbatch.resume(2).ok == llmbatch.run("a.jsonl").ok == 5
        assert outputs(llmbatch.stream(a)) == outputs([r async for r in llmbatch.astream(a)]) == answers(a)

    asyncio.run(notebook())
    assert server.stats.requests == 10


def test_cancelling_arun_keeps_the_answers_in_flight(server):
    write(texts(1000))
    server.behaviour.latency = 0.1

    async def main():
        task = asyncio.create_task(llmbatch.arun("in.jsonl", concurrency=4))
        while not server.requests:
            await asyncio.sleep(0.002)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert 0 < len(results("in.results.jsonl.partial")) == server.stats.answered < 1000


def test_a_stream_gives_each_row_its_result_in_order(server, brisk, collect):
    server.behaviour.faults, server.behaviour.latency, server.behaviour.spread = 0.1, 0.002, 1
    prompts, first, second = texts(300), [], []
    collect(iter(prompts), first)
    collect(prompts, second)
    assert outputs(first) == outputs(second) == answers(prompts)
    assert all(result["cached"] for result in second)


def test_a_stream_of_nothing(collect):
    collect([], found := [])
    assert found == []


def test_a_bad_row_gets_an_error_result(server, collect):
    loop = {"prompt": "x"}
    loop["itself"] = loop
    dated = {"prompt": "z", "on": datetime.date(2026, 1, 2), "score": float("nan")}
    collect([None, {"text": "x"}, "", loop, dated], found := [])
    assert [result["error"]["code"] for result in found[:-1]] == ["invalid_row"] * 4
    assert found[-1]["input"] == {"prompt": "z", "on": "2026-01-02", "score": None}


@pytest.mark.parametrize("rows", ["in.jsonl", Path("in.jsonl"), {"prompt": "Hello"}], ids=repr)
def test_what_is_not_a_series_of_rows_is_refused(rows):
    with pytest.raises(llmbatch.UsageError, match="iterable of rows"):
        next(llmbatch.stream(rows))


def test_limit_and_samples_on_an_endless_source(server, collect):
    collect(map(str, itertools.count()), found := [], limit=2, samples=2)
    assert [(result["id"], result["sample"]) for result in found] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert server.stats.requests == 4


def test_a_failing_source_raises_after_the_results_of_its_earlier_rows(server, collect):
    def source():
        yield from texts(5)
        raise ConnectionError("the warehouse is down")

    with pytest.raises(ConnectionError, match="warehouse"):
        collect(source(), found := [])
    assert outputs(found) == answers(texts(5))


def test_a_stopped_stream_raises_after_the_results_that_it_has(server, collect):
    server.behaviour.credit = 3
    with pytest.raises(llmbatch.StoppedError, match="billing"):
        collect(map(str, itertools.count()), found := [], concurrency=1)
    assert outputs(found) == answers("012")
    assert "Pass them again" in cli("resume", 1).expect(2).stderr


def test_a_stream_with_no_key_raises(server, collect):
    with pytest.raises(llmbatch.UsageError, match="MY_KEY"):
        collect(["Hello"], [], api_key_env="MY_KEY")
    assert not server.requests
    assert query("SELECT state FROM jobs") == [("stopped",)]


def test_leaving_a_stream_early_stops_it_and_keeps_what_was_bought(server):
    server.behaviour.latency = 0.02
    source = itertools.count()
    for _ in llmbatch.stream(map(str, source), concurrency=2):
        break
    assert query("SELECT state, (SELECT count(*) FROM answers) FROM jobs") == [
        ("stopped", server.stats.answered)
    ]
    assert next(source) <= 20_001


def test_leaving_an_async_stream_early_does_too(server):
    server.behaviour.latency = 0.02

    async def main():
        async for _ in llmbatch.astream(texts(1000), concurrency=2):
            break

    asyncio.run(main())
    assert query("SELECT state, (SELECT count(*) FROM answers) FROM jobs") == [
        ("stopped", server.stats.answered)
    ]


def test_an_async_source_may_wait_for_its_own_results(server):
    async def main():
        turns, said = asyncio.Queue(), []
        turns.put_nowait("Hello")

        async def source():
            for _ in range(3):
                yield await turns.get()

        async for result in llmbatch.astream(source()):
            said.append(result["output"])
            turns.put_nowait(result["output"])
        return said

    said = asyncio.run(main())
    assert said == answers(["Hello", *said[:2]])
