import json
import logging
from pathlib import Path

import pytest
import respx
from support import assert_answered, cli, run, texts, wait_until, write

from llmbatch.simulator import Reply, error_reply

ALL = ("--alert", "pagerduty,slack", "--alert", "webhook")
BAD = "[[too-long]]"


def actions(receivers):
    return [body["event_action"] for body in receivers.got("pagerduty")]


def test_a_good_job_tells_nobody_unless_asked(server, receivers):
    write(texts(3))
    run(*ALL, "--max-error-rate", 0).expect(0)
    write([BAD])
    run("--max-error-rate", 0).expect(4)
    assert not receivers.simulator.requests
    write(texts(3))
    run(*ALL, "--alert-on-finish").expect(0)
    assert "3 rows, 3 ok" in receivers.got("slack")[0]["text"]
    assert (receivers.events(), actions(receivers)) == (["finished"], ["trigger", "resolve"])


def test_a_stop_is_one_incident_that_a_later_resume_resolves(server, receivers):
    server.behaviour.credit = 2
    write(texts(6))
    run(*ALL).expect(3)
    cli("resume").expect(3)
    assert receivers.events() == ["stopped"]
    server.behaviour.credit = None
    for _ in range(2):
        cli("resume").expect(0)
    assert receivers.events() == ["stopped", "resolved"]
    assert len(receivers.got("slack")) == 2
    trigger, resolve = receivers.got("pagerduty")
    assert resolve == {key: trigger[key] for key in ("routing_key", "dedup_key")} | {
        "event_action": "resolve"
    }
    assert {"summary", "source", "severity"} <= trigger["payload"].keys()
    assert trigger["payload"]["custom_details"]["cause"] == "no_credit"


def test_a_level_missed_on_the_way_is_resolved_on_recovery(server, receivers, watchful):
    write([text + BAD * (n < 100 and n % 2) for n, text in enumerate(texts(600))])
    ended = run("--alert", "webhook", "--max-error-rate", "10%", "--concurrency", 2).expect(0)
    assert receivers.events() == ["level_missed", "resolved"]
    assert ended.stderr.count("So far:") == ended.stderr.count("Recovered:") == 1


def test_the_next_run_of_a_command_resolves_its_missed_level(server, receivers):
    for rows, code in ([BAD], 4), ([BAD], 4), (texts(1), 0):
        write(rows)
        run(*ALL, "--max-error-rate", 0).expect(code)
    assert actions(receivers) == ["trigger", "resolve"]


def test_a_receiver_that_hangs_does_not_hold_up_the_rows(server, receivers, watchful, monkeypatch):
    monkeypatch.setattr("llmbatch.report.alerts.incidents.FLUSH_SECONDS", 0)
    receivers.reply = lambda request: Reply(delay=3600)
    server.script = lambda request: wait_until(receivers.events) if request.text == "second" else None
    prompts = write(["first", "second", *texts(20)])
    ended = run("--alert", "webhook", "--max-daily-cost", 0, "--concurrency", 1).expect(4)
    assert_answered(prompts)
    assert receivers.events() == ["level_missed"]
    assert "did not reach webhook: no reply in time" in ended.stderr


def test_a_time_limit_is_an_early_stop_and_a_submitted_batch_is_not(server, receivers):
    server.behaviour.batch_seconds = 3600
    write(texts(5))
    run("--alert", "webhook", "--mode", "batch", "--no-wait").expect(3)
    assert receivers.events() == []
    cli("resume", "--time-limit", 0.3).expect(3)
    assert [body["details"]["cause"] for body in receivers.got("webhook")] == ["time_limit"]


def test_alerts_hold_no_prompts_and_secrets_are_kept(server, receivers, caplog):
    caplog.set_level(logging.DEBUG)
    server.script = lambda request: error_reply(403, f"no {request.text}", f"Not this: {request.text}")
    write(["PRIVATE words"])
    ended = run(*ALL).expect(3)
    assert "PRIVATE" in ended.stderr
    assert len(receivers.simulator.requests) == 3
    assert not any(b"PRIVATE" in request.content for request in receivers.simulator.requests)
    kept = b"".join(path.read_bytes() + bytes(path) for path in Path().rglob("*") if path.is_file())
    for secret in receivers.secrets:
        assert secret not in ended.stdout + ended.stderr + caplog.text
        assert secret.encode() not in kept


def test_a_file_name_stays_text_in_slack(server, receivers):
    write(texts(1), "<!channel> & co.jsonl")
    cli("run", "<!channel> & co.jsonl", "--alert", "slack", "--alert-on-finish").expect(0)
    assert "&lt;!channel&gt; &amp; co.jsonl" in receivers.got("slack")[0]["text"]


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (500, 5)])
def test_a_failing_receiver_fails_neither_the_job_nor_the_others(server, receivers, brisk, status, tries):
    receivers.reply = lambda request: Reply(status if "slack" in request.path else 200)
    prompts = write(texts(3))
    ended = run("--alert", "slack,webhook", "--alert-on-finish", "--quiet").expect(0)
    assert_answered(prompts)
    assert ended.stderr == f"An alert did not reach slack: HTTP {status}.\n"
    assert (len(receivers.got("slack")), receivers.events()) == (tries, ["finished"])


def test_an_alert_that_was_not_delivered_is_sent_by_the_next_run(server, receivers):
    write([BAD])
    for status in (400, 200, 200):
        receivers.reply = lambda request, status=status: Reply(status)
        run("--alert", "webhook", "--max-error-rate", 0).expect(4)
    assert receivers.events() == ["level_missed"] * 2


def test_pagerduty_is_tried_again_after_a_429(server, receivers, brisk):
    write([BAD])
    with respx.mock(using="httpcore2") as mock:
        route = mock.post(f"{receivers.simulator.url}/pagerduty")
        route.side_effect = [respx.MockResponse(429), respx.MockResponse(202)]
        ended = run("--alert", "pagerduty", "--max-error-rate", 0).expect(4)
    first, second = (json.loads(call.request.content) for call in route.calls)
    assert first == second
    assert "did not reach" not in ended.stderr


@pytest.mark.parametrize("address", ["", "hooks.example/T0P-SECRET"])
def test_a_missing_or_bad_address_is_refused_before_sending(server, monkeypatch, address):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", address)
    write(texts(1))
    ended = run("--alert", "slack").expect(2)
    assert "SLACK_WEBHOOK_URL" in ended.stderr
    assert "T0P-SECRET" not in ended.stderr
    assert not server.requests
