import pytest
from pytest import approx
from support import KEY, cli, query, run, texts, write

from llmbatch.simulator import Reply, error_reply

ADMIN_KEY = "sk-admin-0123456789abcdefghij"


@pytest.fixture(autouse=True)
def admin(server, monkeypatch, brisk):
    server.behaviour.admin_key = ADMIN_KEY
    monkeypatch.setenv("OPENAI_ADMIN_KEY", ADMIN_KEY)


def reconcile(*flags):
    return cli("cost-report", "--reconcile", *flags)


def test_the_days_of_every_page_stand_beside_the_ledger(server):
    server.behaviour.earlier_spend = (3, *[0] * 38, 4)
    write([*texts(5), {"model": "text-embedding-3-small", "input": "a vector"}])
    run().expect(0)
    found = reconcile("--since", "45d", "--format", "json").json()
    assert [day["difference_usd"] for day in found["days"] if day["difference_usd"]] == [4, 3]
    today = found["days"][-1]
    assert today["cost_usd"] == approx(today["organisation_cost_usd"]) == server.stats.billed_usd
    assert today["answered_requests"] == today["organisation_requests"] == 6
    assert today["input_tokens"] == today["organisation_input_tokens"]
    assert {(request.key, "organization" in request.path) for request in server.requests} == {
        (KEY, False),
        (ADMIN_KEY, True),
    }


def test_spend_at_other_servers_is_left_out(server):
    write(texts(2))
    run().expect(0)
    query("UPDATE attempts SET server = 'another'")
    assert reconcile("--format", "json").json()["total"]["cost_usd"] == 0


@pytest.mark.parametrize("format", ["table", "csv", "markdown", "html"])
def test_every_format_shows_it(server, format):
    server.behaviour.earlier_spend = (12.75,)
    assert "12.75" in reconcile("--format", format).expect(0).stdout


def test_the_admin_key_ignores_the_jobs_server(server, monkeypatch):
    monkeypatch.setenv("LLMBATCH_BASE_URL", server.url.replace("/v1", "/elsewhere"))
    reconcile().expect(0)
    assert all(request.path.startswith("/v1/organization/") for request in server.requests)


def test_a_missing_key_is_named(server, monkeypatch):
    monkeypatch.delenv("OPENAI_ADMIN_KEY")
    assert "OPENAI_ADMIN_KEY" in reconcile().expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (error_reply(401, "invalid_api_key", f"Incorrect key {ADMIN_KEY}"), 1),
        (error_reply(503, None, "Busy"), 4),
        (Reply(307, headers={"location": "/elsewhere"}), 1),
        (Reply(200, b"<html>"), 1),
        (Reply(200, {"data": [], "has_more": True, "next_page": "again"}), 2),
    ],
)
def test_a_failure_is_one_message_without_the_key(server, reply, requests):
    server.script = lambda request: reply
    ended = reconcile().expect(3)
    assert (ended.stdout, len(ended.stderr.splitlines()), len(server.requests)) == ("", 1, requests)
    assert ADMIN_KEY not in ended.stderr


def test_a_costly_day_is_one_incident_until_it_is_over(server, receivers):
    server.behaviour.earlier_spend = (30, 5)
    for _ in range(2):
        ended = reconcile("--max-daily-cost", 20, "--alert", "webhook").expect(4)
        assert "is $30, above --max-daily-cost $20" in ended.stdout
    assert receivers.events() == ["level_missed"]
    reconcile("--max-daily-cost", 30, "--alert", "webhook").expect(0)
    assert receivers.events() == ["level_missed", "resolved"]
