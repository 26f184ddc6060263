"""What a pipeline leans on: a time limit, a replay from the cache, and a page that says what happened."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import SAMPLES, assert_answered, cli, column, query, results, run, texts, write

from llmbatch.simulator import Reply


@pytest.fixture
def page(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "page.md")
    return Path("page.md")


def test_a_time_limit_stops_a_job_that_the_same_command_finishes(server):
    prompts = write(texts(20))
    assert "time limit" in run("--time-limit", 0.5, "--rpm", 1).expect(3).stderr
    assert not Path("out.jsonl").exists()
    run("--time-limit", "1h", "--rpm", 1e6).expect(0)
    assert_answered(prompts)
    assert query("SELECT id, state FROM jobs") == [(1, "finished")]


def test_a_time_limit_does_not_wait_for_a_reply_that_never_comes(server):
    server.script = lambda request: Reply(delay=3600)
    write(texts(1))
    run("--time-limit", 1, "--max-tokens", 10).expect(3)
    unconfirmed = cli("cost-report", "--format", "json").json()["total"]["unconfirmed_requests"]
    assert unconfirmed >= len(server.requests)
    assert results("out.jsonl.partial") == []


def test_a_time_limit_leaves_a_batch_for_the_next_run(server):
    server.behaviour.batch_seconds = 3600
    prompts = write(texts(3))
    assert "time limit" in run("--mode", "batch", "--time-limit", 1).expect(3).stderr
    server.behaviour.batch_seconds = 0
    cli("resume", "--time-limit", "1h").expect(0)
    assert_answered(prompts)
    assert len(server.batches) == 1


def test_a_time_limit_bounds_the_check_of_the_input_too(server):
    write([*texts(2500), {"no": "prompt"}])
    assert "time limit" in run("--time-limit", 0.001).expect(3).stderr
    assert not server.requests


@pytest.mark.parametrize(
    "flags", [(), ("--mode", "batch"), ("--pack", 2, "--max-cost", 1, "--max-tokens", 9)]
)
def test_the_cache_replays_elsewhere_with_no_key_and_no_request(server, monkeypatch, flags):
    prompts = write(texts(4))
    run(*flags).expect(0)
    shutil.copytree(".", "checkout", ignore=shutil.ignore_patterns("checkout", "out.jsonl"))
    monkeypatch.chdir("checkout")
    monkeypatch.delenv("OPENAI_API_KEY")
    server.requests.clear()
    run(*flags, "--cache-only").expect(0)
    assert_answered(prompts)
    assert (set(column("cached")), set(column("cost_usd")), server.requests) == ({True}, {0}, [])


def test_a_miss_fails_the_replay_and_sends_nothing(server):
    prompts = write(texts(3))
    run().expect(0)
    write([*prompts, "new", "newer"])
    assert "no answer is stored for 2 rows" in run("--cache-only").expect(3).stderr
    assert (len(server.requests), Path("out.jsonl").exists()) == (3, False)
    assert_answered(prompts, "out.jsonl.partial")


def test_a_replay_leaves_an_open_batch_alone(server):
    write(texts(2))
    server.behaviour.batch_seconds = 3600
    run("--mode", "batch", "--no-wait").expect(3)
    run("--state-dir", ".llmbatch", "-o", "other.jsonl").expect(0)
    server.requests.clear()
    run("--mode", "batch", "--cache-only", "--time-limit", 5).expect(0)
    assert not server.requests


def test_the_step_summary_is_appended_to(server, page):
    page.write_text("Earlier.")
    write([*texts(2), "[[too-long]]"])
    cli("run", "in.jsonl", "-o", "<b>.jsonl", "--quiet", "--max-error-rate", 0).expect(4)
    assert page.read_text().startswith("Earlier.\n### Job 1 finished")
    for part in ("exit 4", "| Cost | $", "above --max-error-rate", r"Results: \<b\>.jsonl"):
        assert part in page.read_text()


def test_the_step_summary_says_why_a_job_stopped_and_keeps_text_as_text(server, page):
    error = {"code": "insufficient_quota", "message": "![x](//h/x)\n# <img src=x> @all"}
    server.script = lambda request: Reply(429, {"error": error})
    write(texts(2))
    run().expect(3)
    for part in ("### Job 1 stopped", "no credit", r"!\[x\](//h/x) \# \<img src=x\> \@all"):
        assert part in page.read_text()


def test_a_step_summary_that_cannot_be_written_does_not_fail_the_job(server, page):
    page.mkdir()
    write(texts(1))
    assert "Cannot write GITHUB_STEP_SUMMARY" in run().expect(0).stderr


def test_the_sample_workflows_command_resumes_from_the_state_folder_alone(server):
    [command] = re.findall(
        r"run: >-\s+llmbatch (.*?)\n\n", (SAMPLES / "github-workflow.yml").read_text(), re.S
    )
    prompts = write(texts(6), "prompts.jsonl")
    server.behaviour.credit = 3
    cli(*shlex.split(command)).expect(3)
    Path("results.jsonl.partial").unlink()
    server.behaviour.credit = None
    cli(*shlex.split(command)).expect(0)
    assert_answered(prompts, "results.jsonl")
    assert server.stats.repeats == 0
