"""Batch mode gives what online mode gives, at half the price."""

import json
from pathlib import Path

import pytest
from batch.checks import (
    CREATE,
    assert_billed_once,
    assert_ledger_is_the_bill,
    assert_nothing_left,
    batch,
    online_requests,
    route,
    sizes,
)
from support import SAMPLES, assert_answered, cli, column, results, run, texts, write

from llmbatch.simulator import structured, vector

SCHEMA = SAMPLES / "review.schema.json"


def test_it_costs_half_and_shares_the_cache_with_online_jobs(server):
    prompts = write(texts(40))
    run("--limit", 20).expect(0)
    online = server.stats.billed_usd
    batch().expect(0)
    assert_answered(prompts)
    assert column("cached") == [True] * 20 + [False] * 20
    assert sizes(server) == [20]
    assert_billed_once(server, 40)

    before = server.stats.billed_usd
    batch("--limit", 20, "--no-cache").expect(0)
    assert server.stats.billed_usd - before == pytest.approx(online / 2)
    requests = server.stats.requests
    run().expect(0)
    assert server.stats.requests == requests


def test_batches_are_split_by_model_endpoint_and_count(server, monkeypatch):
    monkeypatch.setattr("llmbatch.providers.batch_limits.MOST_REQUESTS", 8)
    server.behaviour.batch_max_requests = 8
    rows = [{"prompt": text, "model": "gpt-4o-mini"} for text in texts(3, "Other")]
    rows += [{"custom_id": "r", "url": "/v1/responses", "body": {"model": "gpt-4.1-mini", "input": "Hello"}}]
    write([*rows, *texts(20)])
    batch().expect(0)
    assert_answered([*texts(3, "Other"), "Hello", *texts(20)])
    assert sorted(sizes(server)) == [1, 3, 4, 8, 8]


def test_files_are_split_by_bytes_and_a_row_too_large_for_any_fails_alone(server, monkeypatch):
    monkeypatch.setattr("llmbatch.providers.batch_limits.MOST_BYTES", 10_000)
    server.behaviour.batch_max_bytes = 10_000
    write([*(text + "배" * 1000 for text in texts(9)), "배" * 4000])
    batch().expect(1)
    assert column("status") == ["ok"] * 9 + ["error"]
    assert results()[-1]["error"]["code"] == "request_too_large"
    assert sizes(server) == [3, 3, 3]


def test_embeddings_share_requests_and_keep_to_the_limit_on_inputs(server, monkeypatch):
    monkeypatch.setattr("llmbatch.providers.batch_limits.MOST_EMBEDDING_INPUTS", 600)
    server.behaviour.batch_max_inputs = 600
    prompts = write(texts(700))
    batch("--model", "text-embedding-3-small").expect(0)
    assert column("output") == [pytest.approx(vector(text)) for text in prompts]
    assert sizes(server) == [2, 1]
    assert_billed_once(server, 700)


def test_packs_with_a_schema_are_collected_by_another_process(server):
    server.behaviour.batch_seconds, server.behaviour.pack_loss = 100, 0.1
    prompts = write(texts(50))
    batch("--pack", 10, "--schema", SCHEMA, "--no-wait").expect(3)
    cli("resume").expect(0)
    schema = json.loads(SCHEMA.read_text())
    assert column("output") == [structured(text, schema) for text in prompts]
    assert sizes(server)[0] == 5 and len(sizes(server)) > 1
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)
    assert_nothing_left(server)


def test_an_answer_that_does_not_fit_the_schema_is_corrected_a_few_times_only(server):
    server.behaviour.schemas = "ignore"
    write(texts(3))
    batch("--schema", SCHEMA).expect(1)
    assert column("status") == ["invalid"] * 3
    assert 1 < len(sizes(server)) <= 4
    assert_ledger_is_the_bill(server)


def test_no_wait_leaves_and_resume_collects(server, clock):
    server.behaviour.batch_seconds = 3600
    prompts = write(texts(10))
    assert "llmbatch resume 1" in batch("--no-wait").expect(3).stderr
    clock.ahead += 1800
    cli("resume", "--no-wait").expect(3)
    assert not Path("out.jsonl").exists()
    clock.ahead += 1800
    cli("resume", "--no-wait").expect(0)
    assert_answered(prompts)
    assert sizes(server) == [10]
    assert_billed_once(server, 10)


def test_an_input_edited_while_its_batch_runs_sends_only_the_new_rows(server):
    server.behaviour.batch_seconds = 100
    old = write([*texts(10), "Twice", "Twice"])
    batch("--no-wait").expect(3)
    prompts = write(["A new row", *reversed(old[2:])])
    cli("resume").expect(0)
    assert_answered(prompts)
    assert sizes(server) == [12, 1]
    assert_ledger_is_the_bill(server)


def test_new_settings_do_not_buy_a_running_batch_again_unasked(server):
    server.behaviour.batch_seconds = 3600
    prompts = write(texts(10))
    batch("--no-wait", "--max-tokens", 50).expect(3)
    assert "bought again" in cli("resume", "--max-tokens", 99).expect(3).stderr
    assert sizes(server) == [10]
    cli("resume", "--force").expect(0)
    assert [batch.status for batch in server.batches.values()] == ["cancelled", "completed"]
    assert_answered(prompts)
    assert_billed_once(server, 10)


def test_resuming_online_first_collects_what_is_in_batches(server):
    server.behaviour.batch_seconds, server.behaviour.batch_expires_after = 100, 0.5
    prompts = write(texts(10))
    batch("--no-wait").expect(3)
    cli("resume", "--mode", "online").expect(0)
    assert_answered(prompts)
    assert len(online_requests(server)) == 5
    assert_billed_once(server, 10)


def test_the_spend_cap_counts_batches_that_are_still_out(server):
    server.behaviour.batch_seconds = 100
    prompts, cap = write(texts(100)), 0.0004
    batch("--max-cost", cap, "--max-tokens", 20, "--no-wait").expect(3)
    (first,) = sizes(server)
    cli("resume", "--no-wait").expect(3)
    assert sizes(server) == [first]
    assert "--max-cost" in cli("resume").expect(3).stderr
    assert 0.85 * cap < server.stats.billed_usd <= cap
    cli("resume", "--max-cost", 1).expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 100)


def test_a_tenant_at_its_cap_holds_up_no_other(server):
    Path("llmbatch.toml").write_text("[tenants.poor]\nmax_cost = 0.0001\n")
    write({"prompt": text, "tenant": tenant} for tenant in ("poor", "rich") for text in texts(40, tenant))
    assert "poor" in batch("--max-tokens", 20).expect(3).stderr
    done = results("out.jsonl.partial")
    assert sum(result["input"]["tenant"] == "rich" for result in done) == 40
    assert 0 < sum(result["cost_usd"] for result in done if result["input"]["tenant"] == "poor") <= 0.0001


def test_the_progress_line_counts_one_batch_in_the_singular(server, monkeypatch):
    monkeypatch.setattr("llmbatch.report.console.PLAIN_LINE_SECONDS", 0)
    monkeypatch.setattr("llmbatch.engine.execution.REPORT_SECONDS", 0)
    server.behaviour.batch_seconds = 20
    write(texts(3))
    assert "1 batch at the provider" in batch().expect(0).stderr


def test_flex_costs_half_and_its_429_costs_neither_money_nor_attempts(server, brisk):
    server.behaviour.flex_unavailable = 0.5
    prompts = write(texts(30))
    run("--mode", "flex", "--max-attempts", 1).expect(0)
    assert_answered(prompts)
    stats = server.stats
    assert stats.throttled > 10
    assert {request.body["service_tier"] for request in online_requests(server)} == {"flex"}
    assert stats.billed_usd == pytest.approx((0.4 * stats.input_tokens + 1.6 * stats.output_tokens) / 2e6)
    assert_billed_once(server, 30)
    assert CREATE not in map(route, server.requests)


def test_flex_with_no_capacity_stops_and_can_go_on_online(server, brisk):
    server.behaviour.flex_unavailable = 1
    prompts = write(texts(3))
    assert "Resource Unavailable" in run("--mode", "flex", "--max-outage", 0.1).expect(3).stderr
    cli("resume", "--mode", "online").expect(0)
    assert_answered(prompts)
    assert_billed_once(server, 3)
