"""Writing to a provider's prompt cache costs extra, so only what comes again is marked for it."""

import pytest
from support import assert_answered, column, query, run, texts, write

RULES = "Follow these rules. " * 300
CLAUDE = ("--provider", "anthropic", "--model", "claude-haiku-4-5")
ROUTED_CLAUDE = ("--provider", "openrouter", "--model", "anthropic/claude-sonnet-4.5")
LUNA = ("--provider", "openai", "--model", "gpt-6-luna")
LUNA_RESPONSES = (*LUNA, "--endpoint", "responses")
MARKERS = (b'"cache_control"', b'"prompt_cache_breakpoint"')


@pytest.fixture
def marks(server):
    """Runs the job, and counts the markers in each request."""

    def marks(*flags):
        run("--base-url", server.url, "--api-key-env", "OPENAI_API_KEY", "--concurrency", 1, *flags).expect(0)
        return [sum(map(request.content.count, MARKERS)) for request in server.requests]

    return marks


@pytest.mark.parametrize("flags", [CLAUDE, LUNA, LUNA_RESPONSES])
def test_long_instructions_are_marked_once_they_repeat(marks, flags):
    prompts = write(texts(4))
    assert marks(*flags, "--system", RULES) == [0, 1, 1, 1]
    assert_answered(prompts)


def test_claude_on_openrouter_takes_anthropics_marker(server, marks):
    write(texts(2))
    assert marks(*ROUTED_CLAUDE, "--system", RULES) == [0, 1]
    [part] = server.requests.pop().body["messages"][0]["content"]  # OpenAI's types have no such key.
    assert part == {"type": "text", "text": RULES, "cache_control": {"type": "ephemeral"}}


def test_marking_saves_money_and_the_ledger_says_how_much(marks):
    write(texts(10))
    marks(*CLAUDE, "--system", RULES)
    unmarked, written, *read = column("cost_usd")
    assert written > unmarked > 5 * max(read)
    [(saved,)] = query("SELECT sum(prompt_cache_saved_usd) FROM attempts")
    assert saved == pytest.approx(10 * unmarked - sum(column("cost_usd")))


@pytest.mark.parametrize("flags", [CLAUDE, LUNA, LUNA_RESPONSES])
def test_the_mark_follows_the_examples(server, marks, flags):
    examples = [("system", "Label it."), ("user", RULES), ("assistant", "A label")]
    write(
        {"messages": [{"role": role, "content": content} for role, content in [*examples, ("user", text)]]}
        for text in texts(2)
    )
    assert marks(*flags) == [0, 1]
    after = server.requests[1].content.partition(RULES.encode())[2]
    assert any(marker in after for marker in MARKERS)


def test_a_rows_instructions_field_is_marked_too(marks):
    write({"input": text, "instructions": RULES, "prompt_cache_key": "k"} for text in texts(2))
    assert marks(*LUNA_RESPONSES) == [0, 1]


@pytest.mark.parametrize("flags", [CLAUDE, LUNA])
def test_nothing_is_written_that_will_not_be_read(bodies, marks, flags):
    write({"system": f"{text} {RULES}", "prompt": RULES} for text in texts(3))
    assert marks(*flags) == [0, 0, 0]
    options = {"mode": "explicit"} if flags is LUNA else None
    assert [body.get("prompt_cache_options") for body in bodies()] == [options] * 3


@pytest.mark.parametrize("provider", ["openai", "gemini", "openrouter", "vllm"])
def test_a_model_that_caches_by_itself_for_free_gets_no_marker(bodies, marks, provider):
    write(texts(2))
    assert marks("--provider", provider, "--model", "gpt-4.1-mini", "--system", RULES) == [0, 0]
    assert bodies()[1].keys() == {"model", "messages"}


def test_a_rows_own_markers_are_left_alone(bodies, marks):
    system = [{"type": "text", "text": RULES, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    write({"system": system, "prompt": text} for text in texts(2))
    assert marks(*CLAUDE) == [1, 1]
    assert bodies()[1]["system"] == system
