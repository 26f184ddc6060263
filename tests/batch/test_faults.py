"""What providers do to batches."""

import json
from pathlib import Path

import pytest
from batch.checks import (
    CREATE,
    UPLOAD,
    assert_billed_once,
    assert_nothing_left,
    batch,
    once,
    route,
    sizes,
)
from support import KEY, assert_answered, cli, column, results, texts, write

from llmbatch.simulator import Reply, error_reply

POLL, DOWNLOAD, DELETE = ("GET", "/v1/batches/"), ("GET", "/v1/files/"), ("DELETE", "/v1/files/")


def refusing(server, *errors):
    """A script under which every batch fails its validation, unbilled."""
    server.behaviour.batch_stalls_at = 0

    def script(request):
        if request.path.startswith("/v1/batches/"):
            return Reply(200, server.respond(request).body | {"status": "failed", "errors": {"data": errors}})
        return None

    return script


def test_output_in_another_order_with_a_line_missing_and_a_stray_one_is_joined_by_id(server):
    server.behaviour.batch_drops = server.behaviour.batch_strays = 1
    prompts = write(texts(20))
    batch().expect(0)
    assert_answered(prompts)
    assert sizes(server) == [20, 1]
    assert_billed_once(server, 20)


def test_repeated_and_broken_lines_are_passed_over(server):
    def garble(request):
        lines = server.respond(request).body.read_bytes()
        return Reply(200, lines + b'[]\n{"custom_id": 7}\n\xff\n' + lines + b'{"custom_id": "cut')

    server.script = once(DOWNLOAD, garble)
    prompts = write(texts(5))
    batch().expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 5)


def test_only_the_rows_of_the_error_file_are_sent_again(server):
    server.behaviour.faults = 0.3
    prompts = write(texts(40))
    batch().expect(0)
    assert_answered(prompts)
    assert sizes(server)[1:] == [batch.failed for batch in server.batches.values()][:-1] != []
    assert_billed_once(server, 40)


def test_a_batch_with_no_output_file_gives_true_counts_after_bounded_tries(server):
    write(["[[too-long]]", "[[poison]]"])
    batch("--max-attempts", 3).expect(1)
    assert column("status") == ["error", "error"]
    assert results()[0]["error"]["code"] == "context_length_exceeded"
    assert sizes(server) == [2, 1, 1]
    assert_billed_once(server, 0)


def test_a_long_error_file_is_not_taken_for_a_job_gone_wrong(server, monkeypatch):
    monkeypatch.setattr("llmbatch.providers.batch_limits.MOST_REQUESTS", 240)
    write(f"{text} [[too-long]]" if number % 4 == 0 else text for number, text in enumerate(texts(480)))
    batch().expect(1)
    assert column("status") == ["error", "ok", "ok", "ok"] * 120


def test_an_expired_batch_keeps_what_it_finished(server):
    server.behaviour.batch_expires_after = 0.6
    prompts = write(texts(10))
    batch("--max-attempts", 1).expect(0)
    assert_answered(prompts)
    assert sizes(server) == [10, 4]
    assert_billed_once(server, 10)


def test_batches_that_expire_with_nothing_done_are_not_sent_for_ever(server, monkeypatch):
    monkeypatch.setattr("llmbatch.engine.batches.lane.FIRST_POLL", 90_000)
    monkeypatch.setattr("llmbatch.engine.batches.lane.LONGEST_POLL", 90_000)
    server.behaviour.batch_stalls_at = 0
    write(texts(2))
    batch("--max-attempts", 1).expect(1)
    assert len(sizes(server)) <= 4


@pytest.mark.parametrize("ending", ["reset", "half"])
@pytest.mark.parametrize("step", [UPLOAD, CREATE, POLL, DOWNLOAD, DELETE], ids=" ".join)
def test_a_reply_that_is_lost_buys_no_second_batch(server, step, ending):
    def lose(request):
        body = server.respond(request).body
        return Reply(200, body.read_bytes() if isinstance(body, Path) else body, ending=ending)

    server.script = once(step, lose)
    prompts = write(texts(5))
    batch().expect(0)
    assert_answered(prompts)
    assert sizes(server) == [5]
    assert_billed_once(server, 5)


@pytest.mark.parametrize("body", [b"<html>Back soon.</html>", {"error": {"message": "Oops"}}])
@pytest.mark.parametrize("step", [UPLOAD, CREATE, POLL], ids=" ".join)
def test_a_200_that_describes_nothing_is_tried_again(server, step, body):
    server.script = once(step, lambda _: Reply(200, body))
    write(texts(5))
    batch().expect(0)
    assert_billed_once(server, 5)


def test_a_download_that_is_not_the_results_does_not_cost_the_batch(server):
    server.script = once(DOWNLOAD, lambda _: Reply(200, b"<html>Back soon.</html>"))
    write(texts(5))
    batch().expect(0)
    assert_billed_once(server, 5)


def test_a_full_queue_is_waited_for_and_fails_no_row(server):
    server.behaviour.batch_queue_tokens, server.behaviour.batch_seconds = 300, 60
    prompts = write(texts(100))
    batch("--max-attempts", 1).expect(0)
    assert_answered(prompts)
    assert 1 <= len(server.batches) - len(sizes(server)) <= 2
    assert_billed_once(server, 100)


def test_a_queue_that_is_full_at_creation_is_waited_for(server, clock):
    full = error_reply(400, "token_limit_exceeded", "Enqueued token limit reached. Limit: 90,000 tokens.")
    server.script = lambda request: full if route(request) == CREATE and clock.ahead < 900 else None
    write(texts(10))
    batch("--max-attempts", 1).expect(0)
    assert sizes(server) == [10]
    assert_billed_once(server, 10)


def test_a_row_that_no_queue_could_take_fails_alone(server):
    server.behaviour.batch_queue_tokens = 300
    write([*texts(3), "long " * 1000, *texts(3, "Later")])
    batch().expect(1)
    assert column("status") == ["ok"] * 3 + ["error"] + ["ok"] * 3
    assert_billed_once(server, 6)


def test_a_line_that_fails_validation_fails_alone(server):
    fault = refusing(server, {"code": "invalid_request", "message": "Not this one.", "line": 2})

    def first_only(request):
        if request.path.endswith("/batch_1"):
            server.respond(type(request)("POST", f"{request.path}/cancel", request.headers))
            server.behaviour.batch_stalls_at, reply = 0, fault(request)
            server.behaviour.batch_stalls_at = None
            return Reply(200, reply.body | {"error_file_id": None})
        return None

    server.script = first_only
    write(texts(3))
    batch().expect(1)
    assert column("status") == ["ok", "error", "ok"]
    assert sizes(server)[1:] == [2]


def test_a_batch_that_is_refused_whole_stops_the_job_with_the_reason(server):
    server.script = refusing(server, {"code": "region", "message": "Not offered here."})
    write(texts(3))
    assert "Not offered here." in batch().expect(3).stderr
    assert_nothing_left(server)


def test_faults_that_name_no_line_of_the_batch_do_not_send_it_for_ever(server):
    server.script = refusing(server, {"code": "invalid_request", "message": "Hm.", "line": 99})
    write(texts(3))
    batch("--max-attempts", 1).expect(1)
    assert len(server.batches) <= 4


def test_an_unknown_model_stops_the_job_or_with_keep_going_fails_its_rows_in_one_batch(server):
    server.behaviour.models = ("gpt-4.1-mini",)
    write([*texts(2), *({"prompt": text, "model": "nonesuch"} for text in texts(5))])
    assert "no model nonesuch" in batch().expect(3).stderr
    cli("resume", "--keep-going").expect(1)
    assert column("status") == ["ok"] * 2 + ["error"] * 5
    assert len(server.batches) == 3


def test_credit_that_runs_out_in_a_batch_keeps_its_answers_and_fails_no_row(server):
    server.behaviour.credit = 6
    prompts = write(texts(10))
    assert "billing" in batch().expect(3).stderr
    assert column("status", "out.jsonl.partial") == ["ok"] * 6
    assert "billing" in cli("resume").expect(3).stderr
    assert_nothing_left(server)
    server.behaviour.credit = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 10)


def test_a_refused_key_is_not_shown(server):
    server.behaviour.key = "another"
    write(texts(3))
    stderr = batch().expect(3).stderr
    assert "OPENAI_API_KEY" in stderr and KEY not in stderr
    assert_nothing_left(server)


def test_a_server_with_no_batch_api_says_so_and_the_job_goes_on_online(server):
    server.script = lambda request: None if "/chat/" in request.path else Reply(404, b"404 page not found")
    prompts = write(texts(3))
    assert "resume 1 --mode online" in batch().expect(3).stderr
    cli("resume", "--mode", "online").expect(0)
    assert_answered(prompts)


def test_a_wrong_address_stops_soon_and_can_be_put_right(server, clock):
    prompts = write(texts(3))
    batch("--base-url", "http://127.0.0.1:9/v1", "--deadline", "9h").expect(3)
    assert clock.ahead < 60
    cli("resume", "--base-url", server.url).expect(0)
    assert_answered(prompts)
    assert_nothing_left(server)


def test_a_short_outage_is_borne_and_a_long_one_leaves_the_batch_for_resume(server):
    server.behaviour.batch_seconds, server.behaviour.outage = 3000, (30, 300)
    prompts = write(texts(5))
    assert "`resume` collects" in batch("--max-outage", "2m").expect(3).stderr
    cli("resume", "--max-outage", "10m").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 5)


def test_a_time_limit_does_not_wait_for_a_download_that_hangs(server):
    server.script = once(DOWNLOAD, lambda _: Reply(200, b"{}\n" * 9, ending="never"))
    write(texts(5))
    assert "time limit" in batch("--time-limit", 1).expect(3).stderr
    server.script = None
    cli("resume", "--time-limit", "1h").expect(0)
    assert_billed_once(server, 5)


@pytest.mark.parametrize("gone", [POLL, DOWNLOAD], ids=" ".join)
def test_results_that_are_gone_are_bought_again_only_with_force(server, gone):
    prompts = write(texts(5))
    batch("--no-wait").expect(3)
    for flags, code in (([], 3), (["--force"], 0)):
        server.script = once(gone, lambda _: error_reply(404, None, "No such object."))
        ended = cli("resume", *flags).expect(code)
        assert flags or ("--force" in ended.stderr and sizes(server) == [5])
    assert_answered(prompts)


def test_a_batch_at_another_server_is_not_forgotten(server):
    write(texts(5))
    batch("--no-wait").expect(3)
    assert server.url in cli("resume", "--base-url", "http://127.0.0.1:9/v1").expect(3).stderr
    cli("resume", "--base-url", server.url).expect(0)
    assert_billed_once(server, 5)


def test_a_key_that_may_not_delete_files_still_finishes_the_job(server):
    server.script = lambda request: error_reply(403, None, "No.") if request.method == "DELETE" else None
    prompts = write(texts(3))
    assert "could not be deleted" in batch().expect(0).stderr
    assert_answered(prompts)


def test_a_model_that_refuses_max_tokens_is_asked_with_the_newer_name(server):
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    sent = []

    def refuse_the_old_name(request):
        if route(request) == CREATE:
            sent.append(json.loads(server.files[request.body["input_file_id"]].path.read_bytes()))
        elif request.path.endswith("/content") and "max_tokens" in sent[-1]["body"]:
            response = {"status_code": 400, "body": error_reply(400, "unsupported_parameter", message).body}
            return Reply(200, {"custom_id": sent[-1]["custom_id"], "response": response})
        return None

    server.script = refuse_the_old_name
    write([{"prompt": "Hello", "max_tokens": 50}])
    batch().expect(0)
    assert sent[-1]["body"]["max_completion_tokens"] == 50
