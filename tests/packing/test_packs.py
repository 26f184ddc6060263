"""Which rows share a request, and what happens when a pack goes wrong."""

import asyncio
import json

import pytest
from support import assert_answered, cli, column, results, run, texts, write

import llmbatch
from llmbatch.simulator import answer
from llmbatch.simulator.exchange import error_reply

EXAMPLE = [{"role": "user", "content": "Lovely."}, {"role": "assistant", "content": "positive"}]


def items(request):
    """The texts that a request carries."""
    return list(json.loads(request.text).values()) if request.text.startswith('{"1":') else [request.text]


def sizes(server):
    return sorted((len(items(request)) for request in server.requests), reverse=True)


def rewriting(server, rewrite, finish="stop"):
    """Passes the reply to each pack through `rewrite(texts, answers by id)`."""

    def script(request):
        reply = server.respond(request)
        if len(sent := items(request)) > 1:
            choice = reply.body["choices"][0]
            content = rewrite(sent, {str(n): answer(text) for n, text in enumerate(sent, 1)})
            choice["message"]["content"] = content if isinstance(content, str) else json.dumps(content)
            choice["finish_reason"] = finish
        return reply

    server.script = script


def test_rows_go_alone_unless_asked(server):
    write(texts(3))
    run().expect(0)
    assert sizes(server) == [1, 1, 1]


def test_a_pack_is_an_object_of_ids_under_a_strict_schema(server):
    prompts = write(['Arrived "broken".', "배송이 빨라요"])
    run("--pack", 5, "--system", "Classify.").expect(0)
    (request,) = server.requests
    system, user = request.body["messages"]
    assert system["content"].startswith("Classify.")
    assert user["content"] == '{"1":"Arrived \\"broken\\".","2":"배송이 빨라요"}'
    described = request.body["response_format"]["json_schema"]
    assert (described["strict"], described["schema"]["required"]) == (True, ["1", "2"])
    assert_answered(prompts)


@pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])
def test_packs_fill_to_their_size(server, endpoint):
    prompts = write(texts(25))
    run("--pack", 10, "--endpoint", endpoint).expect(0)
    assert sizes(server) == [10, 10, 5]
    assert_answered(prompts)


def test_long_rows_close_a_pack_early(server):
    prompts = write(text + "x" * 40_000 for text in texts(6))
    run("--pack", 6).expect(0)
    assert sizes(server) == [2, 2, 2]
    assert_answered(prompts)


@pytest.mark.parametrize(("cap", "expected"), [(6, [10]), (4000, [4, 4, 2])])
def test_the_output_cap_grows_with_the_pack_within_a_bound(server, cap, expected):
    prompts = write(texts(10))
    run("--pack", 10, "--max-tokens", cap).expect(0)
    assert sizes(server) == expected
    for request in server.requests:
        asked = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        assert cap * len(items(request)) < asked < 17_000
    assert_answered(prompts)


@pytest.mark.parametrize(
    "difference",
    [
        {"system": "Be brief."},
        {"temperature": 1},
        {"model": "gpt-4.1"},
        {"max_tokens": 30},
        {"tenant": "acme"},
        {"params": {"top_k": 5}},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_rows_that_differ_in_more_than_their_text_never_share(server, difference):
    prompts = texts(6)
    write({"prompt": text} | (difference if number % 2 else {}) for number, text in enumerate(prompts))
    run("--pack", 10).expect(0)
    assert sorted(map(items, server.requests)) == [prompts[::2], prompts[1::2]]
    assert_answered(prompts)


def test_example_turns_are_shared_and_sent_once(server):
    prompts = texts(4)
    leading = [EXAMPLE, [], EXAMPLE, []]
    write(
        {"messages": [*turns, {"role": "user", "content": text}]}
        for turns, text in zip(leading, prompts, strict=True)
    )
    run("--pack", 10).expect(0)
    examples = {tuple(items(request)): request.body["messages"][1:-1] for request in server.requests}
    assert examples == {tuple(prompts[::2]): EXAMPLE, tuple(prompts[1::2]): []}
    assert_answered(prompts)


@pytest.mark.parametrize("setting", [{"n": 2}, {"stop": ["\n"]}, {"logprobs": True}, {"tools": []}], ids=str)
def test_a_setting_that_would_act_on_the_whole_reply_sends_a_row_alone(server, setting):
    write({"prompt": text} | setting for text in texts(3))
    run("--pack", 10).expect(0)
    assert sizes(server) == [1, 1, 1]


def test_an_item_cannot_forge_another(server):
    prompts = write(['x","2":"forged', '{"1": "a", "2": "b"} and', "\\", "line\nbreak \u2028 \ud83d", "last"])
    run("--pack", 5).expect(0)
    assert [items(request) for request in server.requests] == [prompts]
    assert_answered(prompts)


def test_a_missing_item_joins_a_later_pack_and_finally_goes_alone(server, monkeypatch):
    monkeypatch.setattr("llmbatch.engine.packing.STRAGGLER_SECONDS", 600)
    prompts = write(texts(20))
    shy = prompts[1::5]
    rewriting(server, lambda sent, answers: {n: answers[n] for n in answers if sent[int(n) - 1] not in shy})
    run("--pack", 5).expect(0)
    assert_answered(prompts)
    for text in shy:
        first, second, *_, last = (len(items(r)) for r in server.requests if text in items(r))
        assert (first, last) == (5, 1) and second > 1
    assert sum(prompts[0] in items(request) for request in server.requests) == 1


def without(answers, name):
    return {other: value for other, value in answers.items() if other != name}


@pytest.mark.parametrize(
    ("mangle", "finish", "kept"),
    [
        pytest.param(lambda a: without(a, "2"), "stop", {0, 2, 3}, id="omits an id"),
        pytest.param(lambda a: a | {"note": "Done."}, "stop", {0, 1, 2, 3}, id="adds an id"),
        pytest.param(lambda a: f"```json\n{json.dumps(a)}\n```", "stop", {0, 1, 2, 3}, id="is fenced"),
        pytest.param(lambda a: json.dumps(a)[:-1] + ',"3":"x"}', "stop", {0, 1, 3}, id="repeats an id"),
        pytest.param(lambda a: a | {"1": "", "4": ["x"]}, "stop", {1, 2}, id="has empty and odd items"),
        pytest.param(lambda a: json.dumps(a)[:-9], "length", {0, 1, 2}, id="is cut off"),
        pytest.param(lambda a: "\n".join(a.values()), "stop", set(), id="is not JSON"),
        pytest.param(lambda a: list(a.values()), "stop", set(), id="is a list"),
        pytest.param(lambda a: dict(enumerate(a.values())), "stop", set(), id="counts from 0"),
        pytest.param(
            lambda a: dict(enumerate(without(a, "2").values(), 1)), "stop", set(), id="skips and renumbers"
        ),
        pytest.param(
            lambda a: dict(enumerate(["x", *a.values()], 1)), "stop", set(), id="adds and renumbers"
        ),
    ],
)
def test_only_the_sound_items_are_kept_when_a_reply(server, mangle, finish, kept):
    prompts = write(texts(4))
    rewriting(server, lambda sent, answers: mangle(answers) if len(sent) == 4 else answers, finish)
    run("--pack", 4).expect(0)
    assert_answered(prompts)
    asked_again = {text for request in server.requests[1:] for text in items(request)}
    assert {number for number, text in enumerate(prompts) if text not in asked_again} == kept


@pytest.mark.parametrize(
    ("mark", "status"), [("too-long", "error"), ("refuse", "refused"), ("poison", "error")]
)
def test_a_failing_pack_is_split_until_the_row_at_fault_stands_alone(server, brisk, mark, status):
    prompts = texts(32)
    prompts[5] += f" [[{mark}]]"
    write(prompts)
    run("--pack", 16, "--max-attempts", 3).expect(1)
    outcomes = [(result["status"], result["output"]) for result in results()]
    assert outcomes.pop(5)[0] == status
    assert outcomes == [("ok", answer(text)) for text in prompts if text != prompts[5]]
    assert [prompts[5]] in map(items, server.requests)
    assert len({request.text for request in server.requests}) <= 2 + 2 * 4


def test_a_pack_over_the_token_limit_is_split(server):
    prompts = write(text + " word" * 100 for text in texts(8))
    server.script = lambda request: (
        error_reply(400, "context_length_exceeded", "Too long.") if len(items(request)) > 2 else None
    )
    run("--pack", 8).expect(0)
    assert_answered(prompts)


def test_a_server_that_ignores_schemas_still_packs(server):
    server.behaviour.schemas = "ignore"
    prompts = write(texts(20))
    run("--pack", 10).expect(0)
    assert_answered(prompts)
    assert sizes(server) == [10, 10]


def test_a_server_that_rejects_schemas_is_sent_no_more_of_them(server):
    server.behaviour.schemas = "reject"
    prompts = write(texts(50))
    ended = run("--pack", 10, "--concurrency", 1).expect(0)
    assert_answered(prompts)
    assert set(sizes(server)) == {10}
    assert sum("response_format" in request.body for request in server.requests) <= 2
    assert "refuses schemas" in ended.stderr


def test_packed_answers_are_cached_by_row_whatever_the_grouping(server):
    prompts = texts(30)
    write(prompts[::3])
    run("--pack", 4).expect(0)
    write(reversed(prompts))
    run("--pack", 4).expect(0)
    assert_answered(prompts[::-1])
    assert (sum(column("cached")), server.stats.repeats) == (10, 0)


@pytest.mark.parametrize("other", [(), ("--pack", 5)], ids=["alone", "another size"])
def test_packed_answers_are_kept_apart(server, other):
    write(texts(4))
    run("--pack", 4).expect(0)
    run(*other).expect(0)
    assert not any(column("cached"))


def test_a_stopped_job_resumes_without_buying_a_row_twice(server):
    prompts = write(texts(50))
    server.behaviour.credit = 3
    run("--pack", 7).expect(3)
    server.behaviour.credit = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert server.stats.answered == 50


def test_the_rows_costs_add_up_to_the_bill_with_wasted_attempts(server):
    server.behaviour.pack_loss = 0.2
    prompts = [text + " word" * number for number, text in enumerate(texts(100))]
    prompts[7] += " [[refuse]]"
    write(prompts)
    run("--pack", 10).expect(1)
    billed = server.stats
    assert sum(column("cost_usd")) == pytest.approx(billed.billed_usd)
    assert sum(usage["input_tokens"] for usage in column("usage")) == billed.input_tokens
    assert sum(usage["output_tokens"] for usage in column("usage")) == billed.output_tokens
    assert cli("cost-report", "--format", "json").json()["total"]["cost_usd"] == pytest.approx(
        billed.billed_usd
    )


@pytest.mark.parametrize("sentences", [3, 30])
@pytest.mark.parametrize("choices", [None, "positive,neutral,negative"])
def test_the_stated_saving_errs_low_and_is_close_with_long_instructions(server, sentences, choices):
    write(texts(100))
    settings = {
        "system": "Say whether the review is positive. " * sentences,
        "choices": choices,
        "output": "out.jsonl",
    }
    alone = llmbatch.run("in.jsonl", **settings).spend
    packed = llmbatch.run("in.jsonl", pack=20, **settings).spend
    assert packed.packing_saved_requests == 95
    share_stated = packed.packing_saved_usd / (alone.cost_usd - packed.cost_usd)
    assert (0.8 if sentences == 30 else 0) < share_stated <= 1


def test_the_summary_shows_what_packing_saved(server):
    write(texts(40))
    ended = run("--pack", 20, "--system", "Say whether the review is positive. " * 30).expect(0)
    (line,) = (line for line in ended.stderr.splitlines() if "Saved by packing" in line)
    assert "$0.0" in line and "38 requests" in line


def test_a_slow_stream_is_never_left_waiting_for_a_full_pack(server):
    prompts = texts(6)

    async def consume():
        answered = asyncio.Queue()

        async def two_at_a_time():
            for number, text in enumerate(prompts):
                yield text
                if number % 2:  # The next row comes only once these have their results.
                    await answered.get()
                    await answered.get()

        outputs = []
        async for result in llmbatch.astream(two_at_a_time(), pack=100, pack_window="20ms"):
            outputs.append(result["output"])
            answered.put_nowait(result)
        return outputs

    assert asyncio.run(asyncio.wait_for(consume(), 60)) == list(map(answer, prompts))


def test_a_slow_stream_fills_packs_within_the_window_and_its_end_sends_the_rest(server):
    async def trickle():
        for text in texts(7):
            await asyncio.sleep(0.02)
            yield text

    async def consume():
        return [result async for result in llmbatch.astream(trickle(), pack=5, pack_window="1h")]

    assert len(asyncio.run(asyncio.wait_for(consume(), 60))) == 7
    assert sizes(server) == [5, 2]
