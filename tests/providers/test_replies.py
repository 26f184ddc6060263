"""Replies that the simulator never gives. Those in an API's own shape are first validated by its SDK."""

import pytest
from anthropic.types import Message
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from support import assert_answered, column, query, results, run, texts, write

from llmbatch.simulator import Reply, answer, vector

REPLY_TYPES = {"chat": ChatCompletion, "responses": Response, "messages": Message}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
FUNCTION_CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
REASONING = {"type": "reasoning", "id": "r", "summary": []}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}


def choice(finish, **message):
    return {"choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}]}


def said(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": content,
        **more,
    }


def incomplete(reason, *output):
    return {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": list(output)}


def blocks(stop_reason, *content, **more):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return {"stop_reason": stop_reason, "content": content, **more}


@pytest.fixture
def ask(server):
    """The result of one row, whose reply is the simulator's with these changes."""

    def ask(endpoint, changes, *flags, official=True):
        def script(request):
            body = server.respond(request).body | changes
            if official:
                REPLY_TYPES[endpoint].model_validate(body)
            return Reply(200, body)

        server.script = script
        write(["Hello"])
        run("--endpoint", endpoint, *flags).expect(0, 1)
        assert len(server.requests) == 1
        return results()[0]

    return ask


@pytest.mark.parametrize(
    ("endpoint", "changes", "status", "output"),
    [
        ("chat", choice("length", content=None), "truncated", None),
        ("chat", choice("content_filter", content="Half"), "refused", "Half"),
        ("chat", choice("stop", content=None), "refused", None),
        ("responses", {"output": [REASONING, said("a"), said("b")]}, "ok", "ab"),
        ("responses", {"output": [said("Let me see.", phase="commentary"), said("4")]}, "ok", "4"),
        ("responses", incomplete("max_output_tokens", REASONING), "truncated", None),
        ("responses", incomplete("reasoning_deadline_exceeded", said("a")), "truncated", "a"),
        ("responses", incomplete("content_filter", said("a")), "refused", "a"),
        ("responses", {"max_output_tokens": 7}, "ok", answer("Hello")),
        ("responses", {"max_output_tokens": 6}, "truncated", answer("Hello")),
        ("messages", blocks("stop_sequence", THINKING, "a", "b"), "ok", "ab"),
        ("messages", blocks("max_tokens", THINKING), "truncated", None),
        ("messages", blocks("model_context_window_exceeded", "a"), "truncated", "a"),
        ("messages", blocks("pause_turn", "a"), "truncated", "a"),
        ("messages", blocks("schema_enforcement_failed", "{"), "invalid", "{"),
        ("messages", blocks("end_turn"), "refused", None),
    ],
)
def test_status_and_text(ask, endpoint, changes, status, output):
    result = ask(endpoint, changes)
    assert (result["status"], result["output"]) == (status, output)


@pytest.mark.parametrize(
    ("endpoint", "changes"),
    [
        ("chat", choice("stop", refusal="Not that.")),
        ("responses", {"output": [said("", content=[{"type": "refusal", "refusal": "Not that."}])]}),
        ("messages", blocks("refusal", stop_details={"type": "refusal", "explanation": "Not that."})),
    ],
)
def test_a_refusal_keeps_its_reason(ask, endpoint, changes):
    assert ask(endpoint, changes)["error"] == {"code": "refusal", "message": "Not that."}


@pytest.mark.parametrize(
    ("endpoint", "changes", "call"),
    [
        ("chat", choice("tool_calls", tool_calls=[CALL]), CALL),
        ("responses", {"output": [FUNCTION_CALL]}, FUNCTION_CALL),
        ("messages", blocks("tool_use", TOOL_USE), TOOL_USE),
    ],
)
def test_tool_calls_are_kept(ask, endpoint, changes, call):
    result = ask(endpoint, changes)
    assert (result["status"], result["tool_calls"]) == ("ok", [call])


USAGES = {
    "chat": {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "total_tokens": 1100,
        "prompt_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 150},
        "completion_tokens_details": {"reasoning_tokens": 60},
    },
    "responses": {
        "input_tokens": 1000,
        "output_tokens": 100,
        "total_tokens": 1100,
        "input_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 150},
        "output_tokens_details": {"reasoning_tokens": 60},
    },
    "messages": {
        "input_tokens": 50,
        "cache_read_input_tokens": 800,
        "cache_creation_input_tokens": 150,
        "output_tokens": 100,
        "output_tokens_details": {"thinking_tokens": 60},
    },
}


@pytest.mark.parametrize("endpoint", USAGES)
def test_the_same_usage_costs_the_same_however_it_is_told(ask, endpoint):
    result = ask(endpoint, {"usage": USAGES[endpoint]}, "--model", "claude-haiku-4-5")
    counted = "input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens"
    assert query(f"SELECT {counted} FROM attempts") == [(1000, 800, 150, 100, 60)]
    assert result["cost_usd"] == pytest.approx((50 * 1 + 800 * 0.1 + 150 * 1.25 + 100 * 5) / 1e6)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        pytest.param(
            {"prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200}, 0.00048, id="DeepSeek"
        ),
        pytest.param({"total_tokens": 1500}, 0.002, id="Gemini, whose reasoning is only in the total"),
        pytest.param({"cost": 0.25}, 0.25, id="OpenRouter"),
    ],
)
def test_usage_as_other_providers_tell_it(ask, usage, cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    result = ask("chat", {"usage": usage}, "--price", "1,2,0.1", official=False)
    assert result["cost_usd"] == pytest.approx(cost)


@pytest.mark.parametrize("endpoint", REPLY_TYPES)
def test_no_usage_means_an_unknown_cost(ask, endpoint):
    result = ask(endpoint, {"usage": None}, official=False)
    assert (result["status"], result["usage"], result["cost_usd"]) == ("ok", None, None)


@pytest.mark.parametrize("rest", [{}, {"message": {"role": "assistant", "content": "Half"}}])
def test_geminis_filter_is_a_refusal(ask, rest):
    filtered = {"index": 0, "finish_reason": "content_filter: RECITATION", **rest}
    assert ask("chat", {"choices": [filtered]}, official=False)["status"] == "refused"


@pytest.mark.parametrize(
    ("endpoint", "changes"),
    [
        ("chat", choice("error", content="Half")),
        ("chat", choice("insufficient_system_resource", content="Half")),
        ("chat", {"choices": [{"finish_reason": "stop"}]}),
        ("chat", {"choices": []}),
        ("responses", {"status": "failed", "error": {"code": "server_error", "message": "Sorry."}}),
        ("responses", {"status": "cancelled"}),
        ("messages", {"content": None}),
    ],
)
def test_a_reply_that_broke_off_is_asked_for_again(server, brisk, endpoint, changes):
    def break_the_first(request):
        return Reply(200, server.respond(request).body | changes) if len(server.requests) == 1 else None

    server.script = break_the_first
    prompts = write(["Hello"])
    run("--endpoint", endpoint).expect(0)
    assert_answered(prompts)


def test_geminis_embeddings_have_no_index_0_and_no_usage(server):
    def script(request):
        data = [
            {"index": index, "embedding": vector(text)} for index, text in enumerate(request.body["input"])
        ]
        del data[0]["index"]
        return Reply(200, {"data": data[::-1]})

    server.script = script
    prompts = write(texts(3))
    run("--endpoint", "embeddings").expect(0)
    assert column("output") == list(map(vector, prompts))
    assert len(server.requests) == 1


@pytest.mark.parametrize("endpoint", ["chat", "responses"])
def test_a_packed_rows_raw_reply_is_whole_though_the_pack_was_cut(server, endpoint):
    def cut_the_pack(request):
        if len(server.requests) > 1:
            return None
        reply = server.respond(request)
        if endpoint == "chat":
            reply.body["choices"][0]["finish_reason"] = "length"
        else:
            reply.body |= incomplete("max_output_tokens", *reply.body["output"])
        return reply

    server.script = cut_the_pack
    prompts = write(texts(3))
    run("--endpoint", endpoint, "--pack", 3, "--raw").expect(0)
    replies = [REPLY_TYPES[endpoint].model_validate(raw) for raw in column("raw")]
    if endpoint == "chat":
        found = [
            (each.choices[0].message.content, each.choices[0].finish_reason == "stop") for each in replies
        ]
    else:
        found = [(each.output_text, each.status == "completed") for each in replies]
    assert found == [(answer(text), True) for text in prompts]


@pytest.mark.parametrize("given", ["Hello", ["Hello", "Bye"]])
def test_the_raw_reply_to_an_embedding_has_the_sdks_type(server, given):
    write([{"input": given}])
    run("--endpoint", "embeddings", "--raw").expect(0)
    assert CreateEmbeddingResponse.model_validate(column("raw")[0]).data[0].embedding == vector("Hello")
