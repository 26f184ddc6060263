import json
import random
import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx
from support import cli, run, texts, wait_until, write

from llmbatch.report.latency import Latencies

ODD = 'a "b" \\n <c>'
BAD = "[[too-long]]"


def metric(name, **labels):
    families = text_string_to_metric_families(Path("m.prom").read_text())
    samples = (sample for family in families for sample in family.samples)
    return sum(
        s.value for s in samples if s.name == f"llmbatch_{name}" and labels.items() <= s.labels.items()
    )


def summary():
    return json.loads(Path("s.json").read_text())


def test_both_files_count_by_tenant_model_and_status(server):
    write([*({"prompt": text, "tenant": ODD} for text in texts(4)), {"prompt": BAD, "tenant": "b"}])
    run("--summary", "s.json", "--metrics-file", "m.prom", "--max-error-rate", 0).expect(4)
    found, billed = summary(), approx(server.stats.billed_usd)
    assert (found["exit_code"], found["statuses"], len(found["missed"])) == (4, {"ok": 4, "error": 1}, 1)
    assert found["by_tenant"]["b"]["errors"] == {"context_length_exceeded": 1}
    assert found["by_status"]["rejected"]["latency_seconds"] is None
    for part in found["total"], found["by_tenant"][ODD], found["by_model"]["gpt-4.1-mini"]:
        assert (part["cost_usd"], part["output_tokens"]) == (billed, server.stats.output_tokens)
        assert 0 < part["latency_seconds"]["p50"] <= part["latency_seconds"]["p99"]
    assert metric("known_cost_usd_total", tenant=ODD, model="gpt-4.1-mini", status="answered") == billed
    assert metric("errors_total", tenant="b", cause="context_length_exceeded") == 1
    assert (metric("latency_seconds_count"), metric("rows_not_ok"), metric("running")) == (4, 1, 0)
    assert (metric("level_missed", level="max_error_rate"), metric("exit_code")) == (1, 4)


def test_they_cover_the_whole_job_across_a_resume(server):
    server.behaviour.credit = 3
    write(texts(8))
    run("--summary", "s.json", "--metrics-file", "m.prom").expect(3)
    assert summary()["stopped"] == "no_credit"
    server.behaviour.credit = None
    cli("resume").expect(0)
    assert summary()["by_status"]["answered"]["requests"] == metric("requests_total", status="answered") == 8


def test_an_unknown_cost_is_null(server):
    write(texts(2))
    run("--model", "mystery", "--summary", "s.json", "--metrics-file", "m.prom").expect(0)
    assert summary()["total"]["cost_usd"] is summary()["by_model"]["mystery"]["cost_usd"] is None
    assert metric("unpriced_requests_total") == 2


def test_the_metrics_are_refreshed_while_the_job_runs(server, monkeypatch):
    monkeypatch.setattr("llmbatch.report.metrics.files.REFRESH_SECONDS", 0.01)

    def hold_the_last_row(request):
        if request.text == "last":
            wait_until(lambda: Path("m.prom").exists() and metric("requests_total") == 3)
            assert metric("running") == 1

    server.script = hold_the_last_row
    write([*texts(3), "last"])
    run("--metrics-file", "m.prom", "--concurrency", 1).expect(0)
    assert metric("requests_total") == 4


def test_tenants_beyond_the_bound_share_one_series(server, monkeypatch):
    monkeypatch.setattr("llmbatch.report.metrics.tally.MOST_SERIES", 2)
    write({"prompt": text, "tenant": text} for text in texts(6))
    run("--summary", "s.json").expect(0)
    assert sorted(figures["requests"] for figures in summary()["by_tenant"].values()) == [1, 1, 4]


@pytest.mark.parametrize("flag", ["--summary", "--metrics-file"])
@pytest.mark.parametrize("name", ["nowhere/file", ".", "-", "in.jsonl", "out.jsonl"])
def test_a_file_that_cannot_be_used_is_refused_before_sending(server, flag, name):
    write(texts(1))
    before = Path("in.jsonl").read_bytes()
    assert flag in run(flag, name).expect(2).stderr
    assert (server.stats.requests, Path("in.jsonl").read_bytes()) == (0, before)


def test_a_file_that_fails_later_does_not_fail_the_job(server):
    Path("folder").mkdir()
    server.script = lambda request: shutil.rmtree("folder")
    write(texts(1))
    assert "--summary: cannot write" in run("--summary", "folder/s.json").expect(0).stderr


def test_percentiles_are_within_three_percent():
    chance, found = random.Random(1), Latencies()
    exact = sorted(chance.lognormvariate(0, 1.5) for _ in range(10_000))
    for seconds in exact:
        found.add(seconds)
    assert found.percentiles() == {rank: approx(exact[rank * 100 - 1], rel=0.03) for rank in (50, 90, 99)}
