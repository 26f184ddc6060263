"""Each preset on a loopback server. A provider's own address is only ever looked at, never called."""

from pathlib import Path

import anthropic
import pytest
from support import KEY, RUN, assert_answered, cli, run, write

from llmbatch.errors import UsageError
from llmbatch.providers.presets import PRESETS
from llmbatch.providers.servers import locate
from llmbatch.simulator import Reply, Simulator, error_reply

CHAT = "/v1/chat/completions"
EXPECTED = {
    "openai": ("OPENAI_API_KEY", CHAT, "max_completion_tokens"),
    "azure": ("AZURE_OPENAI_API_KEY", CHAT, "max_completion_tokens"),
    "anthropic": ("ANTHROPIC_API_KEY", "/v1/messages", "max_tokens"),
    "gemini": ("GEMINI_API_KEY", CHAT, "max_tokens"),
    "openrouter": ("OPENROUTER_API_KEY", CHAT, "max_tokens"),
    "groq": ("GROQ_API_KEY", CHAT, "max_completion_tokens"),
    "ollama": (None, CHAT, "max_tokens"),
    "vllm": ("VLLM_API_KEY", CHAT, "max_tokens"),
}
ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "openrouter": "https://openrouter.ai/api/v1",
    "groq": "https://api.groq.com/openai/v1",
    "azure": "https://mine.openai.azure.com/openai/v1",
}


@pytest.fixture(autouse=True)
def every_key(server, monkeypatch):
    for variable, _, _ in EXPECTED.values():
        if variable:
            monkeypatch.setenv(variable, f"secret-{variable}")
    monkeypatch.setenv("OPENAI_ORG_ID", "secret-organisation")


@pytest.fixture
def use(server):
    return lambda provider, *flags: run("--provider", provider, "--base-url", server.url, *flags)


def secrets_in(request):
    return {value for value in request.headers.values() if "secret-" in value}


@pytest.mark.parametrize("provider", PRESETS)
def test_a_preset_sends_its_own_key_to_its_own_path_with_its_name_for_the_cap(server, use, provider):
    variable, path, cap_field = EXPECTED[provider]
    prompts = write(["Hello"])
    use(provider, "--max-tokens", 21).expect(0)
    assert_answered(prompts)
    [request] = server.requests
    assert request.path == path
    assert {name: value for name, value in request.body.items() if "tokens" in name} == {cap_field: 21}
    assert request.headers.get("authorization") == (variable and f"Bearer secret-{variable}")
    assert len(secrets_in(request)) == bool(variable) + (provider == "openai")


@pytest.mark.parametrize(("provider", "url"), ADDRESSES.items())
def test_a_providers_address_gets_its_key_and_no_other(provider, url):
    assert PRESETS[provider].url == (None if provider == "azure" else url)
    assert locate(None, url, None).key_variable == EXPECTED[provider][0]
    for other in PRESETS.keys() - {provider}:
        with pytest.raises(UsageError, match=f"no {other} key"):
            locate(other, url, None)


@pytest.mark.parametrize("flags", [(), ("--provider", "openai"), ("--endpoint", "messages")])
def test_an_unknown_server_gets_no_key(flags):
    write(["Hello"])
    with Simulator() as other:
        run("--base-url", other.url, *flags).expect(0)
    assert secrets_in(other.requests[0]) == set()


def test_a_named_variable_is_the_only_key_sent(server, use, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    write(["Hello"])
    use("groq", "--api-key-env", "MY_KEY").expect(0)
    assert (server.requests[0].key, secrets_in(server.requests[0])) == (KEY, set())


@pytest.mark.parametrize("provider", sorted(ADDRESSES.keys() - {"openai"}))
def test_a_missing_key_is_named_and_no_other_stands_in(server, use, monkeypatch, provider):
    variable = EXPECTED[provider][0]
    monkeypatch.delenv(variable)
    write(["Hello"])
    assert variable in use(provider).expect(2).stderr
    assert server.requests == []


def test_azure_needs_its_address():
    with pytest.raises(UsageError, match="--base-url"):
        locate("azure", None, None)


def test_messages_are_signed_as_the_sdk_signs_them_in_a_version_that_takes_a_temperature(server, use):
    write(["Hello"])
    use("anthropic", "--temperature", 0).expect(0)
    request = server.requests.pop()  # The SDK's types are of the newer version, which has no temperature.
    with anthropic.Anthropic(base_url=server.url) as sdk:
        assert {
            name.lower(): value for name, value in sdk.auth_headers.items()
        }.items() <= request.headers.items()
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert (request.body["temperature"], request.body["max_tokens"]) == (0, 4096)


@pytest.mark.parametrize(
    ("provider", "sent_as"), [("vllm", "max_completion_tokens"), ("ollama", "max_tokens")]
)
def test_a_rows_name_for_its_cap_stays_unless_the_server_would_ignore_it(bodies, use, provider, sent_as):
    write([{"prompt": "Hello", "max_completion_tokens": 21}])
    use(provider).expect(0)
    assert bodies()[0][sent_as] == 21


def test_a_server_that_asks_for_the_newer_name_gets_it_from_then_on(server, bodies):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    refusal = error_reply(400, "unsupported_parameter", message)
    server.script = lambda request: refusal if "max_tokens" in request.body else None
    prompts = write(["a", "b", "c"])
    run("--max-tokens", 21, "--concurrency", 1).expect(0)
    assert_answered(prompts)
    assert [body.get("max_completion_tokens") for body in bodies()] == [None, 21, 21, 21]


def gemini_429(detail):
    message = "You exceeded your current quota, please check your plan and billing details."
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0s"}
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": [detail, retry]}
    return Reply(429, [{"error": error}])


def anthropic_error(status, type, message="No.", **more):
    return Reply(status, {"type": "error", "error": {"type": type, "message": message, **more}})


def numbered_error(status, code, message, headers=None, **more):
    return Reply(status, {"error": {"code": code, "message": message, **more}}, headers or {})


PASSES, ROW_FAILS, JOB_STOPS = 0, 1, 3


@pytest.mark.parametrize(
    ("provider", "reply", "outcome"),
    [
        ("anthropic", anthropic_error(529, "overloaded_error"), PASSES),
        (
            "anthropic",
            anthropic_error(429, "rate_limit_error", details={"error_code": "ramp_limit_exceeded"}),
            PASSES,
        ),
        (
            "anthropic",
            anthropic_error(429, "rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
            JOB_STOPS,
        ),
        (
            "anthropic",
            anthropic_error(
                400, "invalid_request_error", "You have reached your specified API usage limits."
            ),
            JOB_STOPS,
        ),
        ("azure", error_reply(400, "content_filter", "The prompt was filtered."), ROW_FAILS),
        ("gemini", gemini_429({"violations": [{"quotaId": "GenerateRequestsPerMinute"}]}), PASSES),
        ("gemini", gemini_429({"violations": [{"quotaId": "GenerateRequestsPerDay"}]}), JOB_STOPS),
        ("openrouter", numbered_error(200, 502, "The provider failed."), PASSES),
        ("openrouter", numbered_error(402, 402, "Insufficient credits."), JOB_STOPS),
        ("openrouter", numbered_error(402, 402, "Too much in flight.", {"retry-after": "0"}), PASSES),
        ("openrouter", numbered_error(403, 403, "Your input was flagged."), ROW_FAILS),
        ("ollama", error_reply(503, None, "server busy, please try again"), PASSES),
        ("vllm", numbered_error(400, 400, "The prompt is too long.", type="BadRequestError"), ROW_FAILS),
    ],
)
def test_each_providers_errors_mean_what_it_means_by_them(server, use, brisk, provider, reply, outcome):
    server.script = lambda request: reply if len(server.requests) == 1 else None
    write(["Hello"])
    use(provider).expect(outcome)
    assert len(server.requests) == (2 if outcome == PASSES else 1)


@pytest.mark.parametrize(("endpoint", "told"), [("messages", False), ("chat", True)])
def test_the_model_is_told_the_schema_where_anthropic_would_ignore_it(bodies, use, endpoint, told):
    write(["Hello"])
    use("anthropic", "--endpoint", endpoint, "--choices", "aye,nay").expect(0)
    [body] = bodies()
    assert ("aye" in str([body.get("system"), body["messages"]])) == told


@pytest.mark.parametrize("source", ["environment", "file", "file with no provider", "stored job"])
def test_a_key_named_for_one_provider_does_not_follow_the_job_to_another(server, use, monkeypatch, source):
    monkeypatch.setenv("MY_KEY", KEY)
    write(["Hello"])
    if source == "stored job":
        server.behaviour.credit = 0
        use("groq", "--api-key-env", "MY_KEY").expect(3)
        server.behaviour.credit = None
    elif source == "environment":
        monkeypatch.setenv("LLMBATCH_PROVIDER", "groq")
        monkeypatch.setenv("LLMBATCH_API_KEY_ENV", "MY_KEY")
    else:
        provider = 'provider = "groq"' if source == "file" else ""
        Path("llmbatch.toml").write_text(f'api_key_env = "MY_KEY"\n{provider}')
    command = ["resume"] if source == "stored job" else RUN
    cli(*command, "--provider", "gemini", "--base-url", server.url).expect(0)
    assert server.requests[-1].key == "secret-GEMINI_API_KEY"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_ollama_is_known_by_its_address_however_this_machine_is_named(host):
    assert locate(None, f"http://{host}:11434/v1", None).preset.few_slots
    assert not locate(None, f"http://{host}:1234/v1", None).preset.few_slots
