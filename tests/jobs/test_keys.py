"""A key goes to its own server, and into nothing that is shown or stored."""

import base64
import json
from pathlib import Path

import pytest
from support import KEY, assert_answered, cli, run, write

from llmbatch.providers.servers import locate
from llmbatch.simulator import Reply, Simulator, error_reply


def everything_after(*endings):
    listings = [cli("jobs", "--format", "json"), cli("cost-report")]
    shown = "".join(ended.stdout + ended.stderr for ended in (*endings, *listings))
    return shown + "".join(path.read_text("latin-1") for path in Path().rglob("*") if path.is_file())


@pytest.fixture
def other():
    with Simulator() as simulator:
        yield simulator


def test_openais_key_and_account_go_to_no_other_server(server, other, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-mine")
    write(["Hello"])
    run().expect(0)
    own = server.requests[0].headers
    assert (server.requests[0].key, own["openai-organization"], own["openai-project"]) == (
        KEY,
        "org-mine",
        "proj-mine",
    )

    run("--base-url", other.url).expect(0)
    run("--base-url", other.url, "--provider", "openai", "--no-cache").expect(0)
    Path("llmbatch.toml").write_text(f"base_url = '{other.url}'")
    monkeypatch.delenv("OPENAI_BASE_URL")
    run("--base-url", other.url, "--no-cache").expect(0)
    assert len(other.requests) == 3
    for request in other.requests:
        assert not request.headers.keys() & {"authorization", "openai-organization", "openai-project"}


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        (None, "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://api.openai.com@example.invalid/v1", None),
        ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    ],
)
def test_which_key_an_address_would_get(url, variable):
    assert locate(None, url, None).key_variable == variable


def test_a_resumed_job_does_not_send_another_servers_key(server, other, monkeypatch):
    write(["[[too-long]]"])
    run().expect(1)
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    monkeypatch.setenv("OPENAI_API_KEY", "the-other-servers-key")
    cli("resume").expect(1)
    assert [request.key for request in server.requests] == [KEY, ""]


def test_a_missing_key_is_named_before_anything_is_sent(server, monkeypatch):
    write(["Hello"])
    assert "set MY_KEY" in run("--api-key-env", "MY_KEY").expect(2).stderr
    monkeypatch.setenv("MY_KEY", "two\nlines")
    assert "two" not in run("--api-key-env", "MY_KEY").expect(2).stderr
    assert not server.requests
    monkeypatch.setenv("MY_KEY", "mine\n")
    run("--api-key-env", "MY_KEY").expect(0)
    assert server.requests[0].key == "mine"


def test_a_key_typed_in_place_of_its_variable_is_not_repeated():
    write(["Hello"])
    assert KEY not in run("--api-key-env", KEY).expect(2).stderr


@pytest.mark.parametrize("key", [KEY, "short/key"])
@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_key_that_an_error_repeats_is_kept_nowhere(server, brisk, monkeypatch, key, status):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    write(["fine", "echo"])
    escaped = json.dumps(error_reply(status, f"bad:{key}", f"{'x' * 490} {key} {key}").body).replace(
        "/", "\\/"
    )
    server.script = lambda request: Reply(status, escaped.encode()) if request.text == "echo" else None
    assert key[:7] not in everything_after(run("--max-attempts", 1).expect(1, 3))


def test_a_key_that_an_answer_repeats_is_kept_nowhere(server):
    def echo(request):
        reply = server.respond(request)
        reply.body["choices"][0]["message"]["content"] = request.headers["authorization"]
        return reply

    write(["Hello"])
    server.script = echo
    assert KEY not in everything_after(run("--raw").expect(0))


@pytest.mark.parametrize("source", ["--base-url", "OPENAI_BASE_URL", "LLMBATCH_BASE_URL"])
def test_the_secrets_in_a_url_are_sent_and_kept_nowhere(server, monkeypatch, source):
    url = server.url.replace("//", "//me:hunter%2F22@") + "?api-version=1&code=open%2Bsesame"
    flags = [source, url] if source.startswith("-") else monkeypatch.setenv(source, url) or []
    login = base64.b64encode(b"me:hunter/22").decode()
    prompts = write(["Hello"])
    server.script = lambda request: error_reply(401, None, f"hunter/22 {request.query} {request.headers}")
    refused = run(*flags).expect(3)
    server.script = None
    kept = everything_after(refused, cli("resume", *flags).expect(0))
    assert_answered(prompts)
    assert [secret for secret in ("hunter", "sesame", login) if secret in kept] == []
    assert server.requests[-1].headers["authorization"] == f"Basic {login}"
    assert server.requests[-1].query == "api-version=1&code=open%2Bsesame"
