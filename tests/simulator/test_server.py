import http.client
import json
import socket
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import pytest

from llmbatch.simulator import Behaviour, Reply, Request, Simulator, answer, error_reply, spawn


def chat_body(text):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()


def chat_request(text):
    body = chat_body(text)
    return b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=10)


def read_answer(stream):
    stream.readline()
    size = int(http.client.parse_headers(stream)["content-length"])
    return json.loads(stream.read(size))["choices"][0]["message"]["content"]


def fetch(url, data=None):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data) as reply:
        return reply.headers, json.load(reply)


def test_requests_are_recorded_until_told_otherwise(simulator, ask):
    ask("one", headers={"X-Trace": "7"})
    simulator.behaviour.record = False
    ask("two")
    (request,) = simulator.requests
    assert (request.path, request.text, request.headers["x-trace"]) == ("/v1/chat/completions", "one", "7")
    assert request.body["model"] == "gpt-4.1-mini"
    assert fetch(f"{simulator.url}/stats")[1]["requests"] == simulator.stats.requests == 2


def test_a_large_chunked_body_arrives_whole(connection):
    text = "0123456789" * 300_000
    body = chat_body(text)
    connection.request(
        "POST", "/v1/chat/completions", (body[i : i + 9999] for i in range(0, len(body), 9999))
    )
    assert json.load(connection.getresponse())["choices"][0]["message"]["content"] == answer(text)


def test_pipelined_requests_are_answered_in_order(simulator):
    simulator.script = lambda request: setattr(simulator.behaviour, "latency", 0.02 * (request.text == "a"))
    with connect(simulator.url) as peer, peer.makefile("rb") as stream:
        peer.sendall(chat_request("a") + chat_request("b"))
        assert [read_answer(stream), read_answer(stream)] == [answer("a"), answer("b")]


def test_bytes_that_are_not_http_get_a_400(simulator, ask):
    with connect(simulator.url) as peer:
        peer.sendall(b"hello\r\n\r\n")
        assert peer.recv(100).startswith(b"HTTP/1.1 400")
    assert ask().status == 200


def test_replies_that_never_end_stay_in_flight_until_the_simulator_stops():
    with Simulator(script=lambda _: Reply(body=b"12345678", ending="never")) as simulator:
        peers = [connect(simulator.url) for _ in range(50)]
        for peer in peers:
            peer.sendall(chat_request("a"))
            assert peer.recv(1000).endswith(b"\r\n\r\n1234")
        assert simulator.stats.peak_in_flight == 50
    for peer in peers:
        with peer:
            assert peer.recv(1) == b""


def test_a_script_takes_over_the_requests_it_wants(simulator, ask):
    refusal = error_reply(429, "slow_down", "Slower.", "rate_limit_error", {"Retry-After": "3"})
    simulator.script = lambda request: refusal if request.text == "mine" else None
    taken = ask("mine")
    assert (taken.status, taken.error["code"], taken.headers["retry-after"]) == (429, "slow_down", "3")
    assert ask("other").text == answer("other")
    assert simulator.stats.answered == 1


@pytest.mark.parametrize(
    ("ending", "symptom"), [("reset", ConnectionResetError), ("half", http.client.IncompleteRead)]
)
def test_a_script_can_lose_a_reply_that_was_billed(simulator, ask, ending, symptom):
    def lose(request):
        reply = simulator.respond(request)
        reply.ending = ending
        return reply

    simulator.script = lose
    with pytest.raises(symptom):
        ask()
    assert simulator.stats.answered == 1


def test_a_failure_in_a_script_reaches_the_test():
    with pytest.raises(ZeroDivisionError), Simulator(script=lambda _: 1 / 0) as simulator:  # noqa: SIM117
        with connect(simulator.url) as peer:
            peer.sendall(chat_request("a"))
            assert peer.recv(100).startswith(b"HTTP/1.1 500")


def test_requests_queue_for_slots():
    simulator = Simulator(Behaviour(latency=1000, slots=2))
    request = Request("POST", "/v1/chat/completions", {}, chat_body("a"))
    delays = [simulator.respond(request).delay for _ in range(5)]
    assert delays == pytest.approx([1000, 1000, 2000, 2000, 3000], rel=0.05)


def test_latency_has_a_spread_and_slow_texts_take_longer():
    simulator = Simulator(Behaviour(latency=1))

    def delay(text):
        return simulator.respond(Request("POST", "/v1/chat/completions", {}, chat_body(text))).delay

    assert (delay("a"), delay("[[slow]]")) == (1, 3)
    simulator.behaviour.spread = 1
    delays = sorted(delay("a") for _ in range(201))
    assert 0 < delays[0] < 0.3 and 0.7 < delays[100] < 1.4 and delays[-1] > 3


def test_a_spawned_simulator_has_the_behaviour_and_ends_with_the_block():
    behaviour = Behaviour(rpm=600, charges_cap=False, models=("m", "n"), outage=(900, 1), schemas="ignore")
    with spawn(behaviour) as url:
        headers, body = fetch(f"{url}/chat/completions", chat_body("a"))
    assert headers["x-ratelimit-limit-requests"] == "600"
    assert body["choices"][0]["message"]["content"] == answer("a")
    with pytest.raises(ConnectionRefusedError):
        connect(url)


def test_the_command_prints_its_url_and_serves_until_stdin_closes():
    command = [sys.executable, "-m", "llmbatch.simulator", "--rpm", "600", "--no-headers"]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("http://127.0.0.1:") and done.stdout.endswith("/v1\n")
