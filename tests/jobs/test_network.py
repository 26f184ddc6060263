"""Proxies and trusted certificates come from the environment, as they do for the openai SDK."""

import base64
from urllib.parse import urlsplit

import openai
import pytest
from jobs.network import make_certificates, proxy, tls_front
from support import assert_answered, run, write

DEAD = "http://127.0.0.1:9"
TRUSTED = {"SSL_CERT_FILE": "{certificates}/ca/ca.pem"}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture
def connect(server, certificates, monkeypatch):
    """Sets up a server and an environment, and returns what the proxy will see."""
    plain, seen = urlsplit(server.url).port, []
    write(["Hello"])
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    with (
        tls_front(certificates, plain) as secure,
        proxy(plain, seen) as to_plain,
        proxy(secure, seen) as to_secure,
    ):

        def set_up(origin, variables):
            port, relay = (secure, to_secure) if origin.startswith("https") else (plain, to_plain)
            monkeypatch.setenv("OPENAI_BASE_URL", f"{origin}:{port}/v1")
            for name, value in variables.items():
                monkeypatch.setenv(
                    name, value.format(proxy=f"127.0.0.1:{relay}", port=port, certificates=certificates)
                )
            return seen

        yield set_up


def sdk_is_answered():
    with openai.OpenAI(max_retries=0) as client:
        try:
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
        except openai.APIConnectionError:
            return False
    return True


@pytest.mark.parametrize(
    ("origin", "variables", "proxied"),
    [
        ("http://localhost", {}, False),
        ("http://localhost", {"HTTP_PROXY": "http://{proxy}"}, True),
        ("http://localhost", {"http_proxy": "{proxy}"}, True),
        ("http://localhost", {"http_proxy": "http://{proxy}", "HTTP_PROXY": DEAD}, True),
        ("http://localhost", {"http_proxy": "", "HTTP_PROXY": DEAD}, False),
        ("http://localhost", {"ALL_PROXY": "http://{proxy}"}, True),
        ("http://localhost", {"HTTP_PROXY": "http://{proxy}", "ALL_PROXY": DEAD}, True),
        ("http://localhost", {"HTTPS_PROXY": DEAD}, False),
        ("https://localhost", {"HTTPS_PROXY": "http://{proxy}"}, True),
        ("https://localhost", {"ALL_PROXY": "http://{proxy}"}, True),
        ("https://localhost", {"HTTP_PROXY": DEAD}, False),
        ("http://localhost", {"HTTP_PROXY": DEAD, "NO_PROXY": "other.invalid, localhost"}, False),
        ("http://localhost", {"HTTP_PROXY": DEAD, "no_proxy": "localhost:{port}"}, False),
        ("http://localhost", {"HTTP_PROXY": DEAD, "NO_PROXY": "other.invalid,*"}, False),
        ("http://localhost", {"HTTP_PROXY": DEAD, "NO_PROXY": "http://localhost"}, False),
        ("http://127.0.0.1", {"HTTP_PROXY": DEAD, "NO_PROXY": "*"}, False),
        ("http://127.0.0.1", {"HTTP_PROXY": DEAD, "NO_PROXY": "127.0.0.1"}, False),
        ("http://127.0.0.1", {"HTTP_PROXY": DEAD, "NO_PROXY": "127.0.0.1:{port}"}, False),
        ("http://127.0.0.1", {"HTTP_PROXY": DEAD, "NO_PROXY": "127.0.0.0/8"}, False),
        ("http://localhost", {"HTTP_PROXY": "http://{proxy}", "NO_PROXY": "host,localhost:1"}, True),
    ],
    ids=str,
)
def test_the_proxy_is_the_one_that_the_sdk_takes(connect, brisk, origin, variables, proxied):
    seen = connect(origin, variables | TRUSTED)
    assert (sdk_is_answered(), bool(seen)) == (True, proxied)
    seen.clear()
    run("--max-outage", "1ms").expect(0)
    assert_answered(["Hello"])
    assert bool(seen) == proxied


@pytest.mark.parametrize("origin", ["http://localhost", "https://localhost"])
def test_a_proxy_gets_its_password_and_the_server_does_not(connect, server, origin):
    seen = connect(origin, {"ALL_PROXY": "http://me:p%40ssword@{proxy}"} | TRUSTED)
    run().expect(0)
    assert f"Basic {base64.b64encode(b'me:p@ssword').decode()}" in seen[0]
    if origin.startswith("https"):
        assert "proxy-authorization" not in server.requests[0].headers
        assert "Bearer" not in seen[0]


@pytest.mark.parametrize(
    ("origin", "variables", "trusted"),
    [
        ("https://localhost", {}, False),
        ("https://localhost", TRUSTED, True),
        ("https://localhost", {"SSL_CERT_DIR": "{certificates}/ca"}, True),
        ("https://localhost", {"SSL_CERT_FILE": "{certificates}/stranger.pem"}, False),
        ("https://localhost", {"SSL_CERT_FILE": "", "SSL_CERT_DIR": "{certificates}/ca"}, True),
        ("https://127.0.0.1", TRUSTED, False),
    ],
    ids=str,
)
def test_a_certificate_is_trusted_when_the_sdk_trusts_it(connect, server, origin, variables, trusted):
    connect(origin, variables)
    assert sdk_is_answered() == trusted
    server.requests.clear()
    ended = run("--max-outage", "1ms").expect(0 if trusted else 3)
    assert bool(server.requests) == trusted
    assert trusted or "certificate" in ended.stderr


def test_unlike_the_sdk_both_certificate_variables_count(connect):
    both = {"SSL_CERT_FILE": "{certificates}/stranger.pem", "SSL_CERT_DIR": "{certificates}/ca"}
    connect("https://localhost", both)
    assert not sdk_is_answered()
    run("--max-outage", "1ms").expect(0)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"SSL_CERT_FILE": "missing.pem"}, "SSL_CERT_FILE"),
        ({"SSL_CERT_FILE": "in.jsonl"}, "SSL_CERT_FILE"),
        ({"HTTPS_PROXY": "ftp://me:hunter22@127.0.0.1:9"} | TRUSTED, "HTTPS_PROXY"),
    ],
    ids=str,
)
def test_a_wrong_variable_is_named_and_nothing_goes_around_it(connect, server, variables, named):
    connect("https://localhost", variables)
    ended = run("--max-outage", "1ms").expect(2)
    assert named in ended.stderr
    assert "hunter22" not in ended.stderr
    assert not server.requests


def test_a_dead_proxy_is_named_without_its_password(connect):
    connect("http://localhost", {"HTTP_PROXY": "http://me:hunter22@127.0.0.1:9"})
    ended = run("--max-outage", "1ms").expect(3)
    assert "proxy http://127.0.0.1:9" in ended.stderr
    assert "hunter22" not in ended.stderr


def test_the_simulator_is_never_reached_through_a_proxy(connect):
    seen = connect("http://localhost", {"ALL_PROXY": "http://{proxy}"})
    run("--simulate").expect(0)
    assert not seen
