"""The official SDKs are the clients here, with their validation of replies turned on."""

import json
from datetime import datetime

import anthropic
import openai
import pytest

from llmbatch.simulator import answer, structured, vector

INSTRUCTIONS = "word" * 1100
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {
    "type": "object",
    "properties": {"stars": {"type": "integer"}},
    "required": ["stars"],
    "additionalProperties": False,
}


@pytest.fixture
def claude(simulator, http_client):
    return anthropic.Anthropic(
        base_url=simulator.url.removesuffix("/v1"),
        api_key="test-key",
        max_retries=0,
        http_client=http_client,
        _strict_response_validation=True,
    )


def test_chat_bills_repeated_instructions_as_cached(simulator, sdk):
    messages = [{"role": "system", "content": INSTRUCTIONS}, *HELLO]
    replies = [sdk.chat.completions.create(model="m", messages=messages, n=2) for _ in range(2)]
    assert [choice.message.content for choice in replies[0].choices] == [answer("Hello")] * 2
    assert [reply.usage.prompt_tokens_details.cached_tokens for reply in replies] == [0, 1024]
    stats = simulator.stats
    assert (stats.input_tokens, stats.cached_tokens, stats.output_tokens) == (2204, 1024, 24)
    assert stats.billed_usd == pytest.approx((1180 * 0.40 + 1024 * 0.10 + 24 * 1.60) / 1e6)


def test_embeddings_come_shuffled_in_either_encoding(simulator, sdk, http_client):
    texts = [f"text {number:03}" for number in range(20)]
    floats = sdk.embeddings.create(model="e", input=texts, encoding_format="float").data
    assert [item.index for item in floats] != list(range(20))
    assert all(item.embedding == vector(texts[item.index]) for item in floats)
    assert simulator.stats.billed_usd == pytest.approx(40 * 0.02 / 1e6)
    # The SDK decodes base64 only after validation, which would refuse it.
    lenient = openai.OpenAI(base_url=simulator.url, api_key="test-key", http_client=http_client)
    assert lenient.embeddings.create(model="e", input="a", dimensions=3072).data[0].embedding == vector(
        "a", 3072
    )
    assert simulator.requests[-1].body["encoding_format"] == "base64"


@pytest.mark.parametrize("texts", [[], [""], ["a"] * 2049, ["word" * 8193], ["word" * 8000] * 38])
def test_embeddings_have_the_real_limits(post, texts):
    assert post("/embeddings", {"model": "e", "input": texts}).status == 400


def test_responses(sdk):
    assert sdk.responses.create(model="m", input="Hello", instructions="Be brief.").output_text == answer(
        "Hello"
    )
    wanted = {"format": {"type": "json_schema", "name": "stars", "strict": True, "schema": SCHEMA}}
    parts = [{"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}]
    reply = sdk.responses.create(model="m", input=parts, text=wanted)
    assert json.loads(reply.output_text) == structured("Hello", SCHEMA)
    cut = sdk.responses.create(model="m", input="[[long]]", max_output_tokens=16)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert sdk.responses.create(model="m", input="[[refuse]]").output[0].content[0].type == "refusal"


def test_messages(behaviour, claude):
    behaviour.key = "test-key"
    reply = claude.messages.create(model="m", max_tokens=99, messages=HELLO)
    assert (reply.content[0].text, reply.stop_reason) == (answer("Hello"), "end_turn")
    wanted = {"format": {"type": "json_schema", "schema": SCHEMA}}
    reply = claude.messages.create(model="m", max_tokens=99, messages=HELLO, output_config=wanted)
    assert json.loads(reply.content[0].text) == structured("Hello", SCHEMA)
    assert claude.messages.create(model="m", max_tokens=1, messages=HELLO).stop_reason == "max_tokens"


def test_messages_cache_marked_instructions_only(claude):
    def usage(**mark):
        system = [{"type": "text", "text": INSTRUCTIONS, **mark}]
        used = claude.messages.create(model="m", max_tokens=99, system=system, messages=HELLO).usage
        return used.input_tokens, used.cache_creation_input_tokens, used.cache_read_input_tokens

    assert [usage(), usage()] == [(1102, 0, 0)] * 2
    mark = {"type": "ephemeral"}
    assert [usage(cache_control=mark), usage(cache_control=mark)] == [(78, 1024, 0), (78, 0, 1024)]


def test_messages_tell_limits_and_errors_as_anthropic_does(behaviour, claude, clock):
    behaviour.rpm = 1
    claude.messages.create(model="m", max_tokens=99, messages=HELLO)
    with pytest.raises(anthropic.RateLimitError) as throttled:
        claude.messages.create(model="m", max_tokens=99, messages=HELLO)
    assert anthropic.types.ErrorResponse.model_validate(throttled.value.body).error.type == "rate_limit_error"
    headers = throttled.value.response.headers
    assert (headers["retry-after"], headers["anthropic-ratelimit-requests-remaining"]) == ("60", "0")
    assert datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"]).timestamp() == clock.now + 60


@pytest.mark.parametrize(
    ("version", "parameters", "status"),
    [
        (None, {"max_tokens": 9}, 400),
        ("2023-06-01", {}, 400),
        ("2023-06-01", {"max_tokens": 9, "temperature": 0}, 200),
        ("2026-10-21", {"max_tokens": 9, "temperature": 0}, 400),
    ],
)
def test_messages_need_a_version_and_a_cap(post, version, parameters, status):
    headers = {"anthropic-version": version} if version else {}
    assert post("/messages", {"model": "m", "messages": HELLO, **parameters}, headers).status == status
