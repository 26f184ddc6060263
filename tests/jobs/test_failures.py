"""What each failure means: try again, fail the row, or stop the job."""

import time
from email.utils import formatdate

import pytest
from support import assert_answered, cli, column, query, results, run, texts, write

from llmbatch.limits.backoff import FIRST_SECONDS, LONGEST_SECONDS, backoff
from llmbatch.simulator import Reply, Simulator, error_reply


@pytest.fixture
def server(server, brisk):
    return server


GEMINI_429 = {
    "code": 429,
    "message": "You exceeded your current quota, please check your plan and billing details.",
    "status": "RESOURCE_EXHAUSTED",
    "details": [{"retryDelay": "0s"}],
}
PASSING = {
    "408": error_reply(408, None, "Timeout."),
    "500": error_reply(500, None, "Oops."),
    "529": error_reply(529, "overloaded_error", "Overloaded."),
    "an error in a 200": Reply(200, {"error": {"code": 502, "message": "Upstream failed."}}),
    "HTML in a 200": Reply(200, b"<html>Back soon.</html>"),
    "an empty 200": Reply(200, b""),
    "no choices": Reply(200, {"choices": []}),
    "null": Reply(200, b"null"),
    "a reset": Reply(ending="reset"),
    "half a body": Reply(200, {"choices": "cut short"}, ending="half"),
    "x-should-retry": error_reply(400, None, "Again.", headers={"x-should-retry": "true"}),
    "a 429 that speaks of billing": Reply(429, [{"error": GEMINI_429}]),
}
OF_THE_ROW = {
    "context_length_exceeded": error_reply(400, "context_length_exceeded", "Too long."),
    "request_too_large": error_reply(
        429, "rate_limit_exceeded", "Request too large for gpt-4.1-mini", "tokens"
    ),
    "http_422": Reply(422, {"detail": [{"msg": "Field required"}]}),
    "http_403": Reply(403, {"error": {"code": 403, "message": "Your input was flagged."}}),
    "final": error_reply(500, "final", "Never.", headers={"x-should-retry": "false"}),
}
OF_THE_JOB = [
    (error_reply(429, "never_seen_before", "Out of money.", "insufficient_quota"), "billing"),
    (Reply(402, {"error": {"code": 402, "message": "Insufficient credits"}}), "billing"),
    (error_reply(401, "invalid_api_key", "Wrong key."), "OPENAI_API_KEY"),
    (error_reply(404, "model_not_found", "No such model."), "--model"),
    (Reply(404, b"<h1>Not Found</h1>"), "--base-url"),
    (error_reply(403, "unsupported_country", "Region not supported."), "Region not supported."),
    (error_reply(429, "rate_limit_exceeded", "Rate limit reached on requests per day (RPD)"), "daily limit"),
    (error_reply(503, None, "Maintenance.", headers={"retry-after": "7200"}), "long wait"),
]


def once(reply):
    replies = iter([reply])
    return lambda _: next(replies, None)


@pytest.mark.parametrize("kind", PASSING)
def test_a_passing_fault_is_tried_again_and_never_stored(server, kind):
    prompts = write(["Hello"])
    server.script = once(PASSING[kind])
    run().expect(0)
    assert_answered(prompts)
    assert server.stats.requests == 2
    assert query("SELECT status FROM answers") == [("ok",)]


@pytest.mark.parametrize("code", OF_THE_ROW)
def test_a_rejected_row_fails_alone_and_at_once(server, code):
    write(["a", "bad", "c"])
    server.script = lambda request: OF_THE_ROW[code] if request.text == "bad" else None
    assert f"1 row with status error ({code}), on line 2" in run().expect(1).stderr
    assert [error and error["code"] for error in column("error")] == [None, code, None]
    assert server.stats.requests == 3


@pytest.mark.parametrize(("reply", "said"), OF_THE_JOB, ids=[said for _, said in OF_THE_JOB])
def test_a_fault_of_the_job_stops_it_within_the_first_wave(server, reply, said):
    prompts = write(texts(100))
    server.script = lambda _: reply
    assert said in run().expect(3).stderr
    assert server.stats.requests <= 64
    assert results("out.jsonl.partial") == []
    server.script = None
    cli("resume").expect(0)
    assert_answered(prompts)


def test_a_wrong_model_is_put_right_on_resume(server):
    prompts = write(texts(3))
    server.behaviour.models = ("gpt-4o",)
    assert "no model gpt-4oh" in run("--model", "gpt-4oh").expect(3).stderr
    cli("resume", "--model", "gpt-4o").expect(0)
    assert_answered(prompts)


def test_a_redirect_is_named_and_not_followed(server):
    write(["Hello"])
    with Simulator() as other:
        server.script = lambda _: Reply(307, headers={"location": f"{other.url}/chat/completions"})
        assert f"a redirect to {other.url}" in run().expect(3).stderr
        assert not other.requests


@pytest.mark.parametrize("rows", [1, 3, 100])
@pytest.mark.parametrize("said", ["Overloaded.", "Cannot connect"])
def test_a_server_that_never_answers_stops_the_job(server, said, rows):
    write(texts(rows))
    server.script = lambda _: error_reply(503, None, "Overloaded.")
    url = server.url if said == "Overloaded." else "http://127.0.0.1:9/v1"
    assert said in run("--base-url", url, "--max-outage", "0.2s", "--max-attempts", 3).expect(3).stderr


@pytest.mark.parametrize(("flags", "attempts"), [([], 10), (["--max-attempts", 2], 2)])
def test_a_row_that_always_fails_gets_a_bounded_number_of_attempts(server, flags, attempts):
    write(["fine", "[[poison]]"])
    run(*flags).expect(1)
    assert column("status") == ["ok", "error"]
    assert server.stats.faults == attempts


def test_timeout_bounds_a_reply_that_starts_and_never_ends(server):
    write(["Hello"])
    server.script = lambda _: Reply(200, {"choices": "soon"}, ending="never")
    assert "may have been billed" in run("--timeout", "0.5s", "--max-attempts", 1).expect(1).stderr
    assert results()[0]["error"]["code"] == "timeout"


def test_a_job_stops_when_nearly_every_row_fails_unless_told_to_keep_going(server):
    write(texts(300, "[[too-long]]"))
    assert "resume 1 --keep-going" in run("--concurrency", 4).expect(3).stderr
    assert server.stats.requests < 60
    cli("resume", "--keep-going").expect(1)
    assert column("status") == ["error"] * 300


def test_a_row_larger_than_the_token_limit_fails_alone(server):
    write(["word " * 50_000, "Hello"])
    run("--tpm", 20_000).expect(1)
    assert [error and error["code"] for error in column("error")] == ["request_too_large", None]


def test_less_than_one_request_a_minute_works_and_stored_answers_do_not_count(server):
    write(texts(5))
    run().expect(0)
    prompts = write(texts(6))
    run("--rpm", 0.5).expect(0)
    assert_answered(prompts)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("form", ["milliseconds", "seconds", "date"])
def test_a_retry_is_never_sooner_than_the_server_asks(server, status, form):
    now = time.time()
    wait, headers = {
        "milliseconds": (0.2, {"retry-after-ms": "200", "retry-after": "7200"}),
        "seconds": (0.2, {"retry-after": "0.2"}),
        "date": (1, {"retry-after": formatdate(now + 1, usegmt=True), "date": formatdate(now, usegmt=True)}),
    }[form]
    write(["Hello"])
    server.script = once(error_reply(status, None, "Later.", headers=headers))
    run().expect(0)
    first, second = server.requests
    assert second.at - first.at >= wait


def test_backoff_doubles_with_jitter_up_to_a_cap():
    for failures, most in ((1, FIRST_SECONDS), (3, 4 * FIRST_SECONDS), (10_000, LONGEST_SECONDS)):
        waits = {backoff(failures, None) for _ in range(50)}
        assert len(waits) > 1
        assert most / 2 <= min(waits) <= max(waits) <= most
