"""`llmbatch plan`."""

import json
import tracemalloc
from pathlib import Path

import pytest
from batch.checks import batch, online_requests
from support import SAMPLES, cli, finish, query, run, start, texts, write

LONG = "Be brief, please. " * 400  # enough for the prompt cache
PRICE = ["--price", "0.4,1.6,0.1"]
TASKS = {
    "reviews": [
        "reviews.jsonl",
        "--system",
        "Is this review positive or negative?",
        "--max-tokens",
        20,
        "--limit",
        100,
    ],
    "schema": ["reviews.jsonl", "--schema", SAMPLES / "review.schema.json", "--limit", 60],
    "tickets": ["tickets.csv", "--template", "Route: {{ text }}", "--choices", "billing,shipping,other"],
    "requests": ["requests.jsonl"],
    "long instructions": ["tickets.csv", "--template", "{{ text }}", "--system", LONG, *PRICE],
    "embeddings": ["reviews.jsonl", "--model", "text-embedding-3-small"],
}


def plan(*flags):
    return cli("plan", "in.jsonl", "--format", "json", *flags).json()


@pytest.mark.parametrize("task", TASKS)
def test_the_bill_lies_inside_the_range_of_every_way_before_and_after_a_trial(server, task):
    name, *flags = TASKS[task]
    job = [SAMPLES / name, *flags, "--no-cache", "-o", "out.jsonl"]
    blind = cli("plan", *job, "--format", "json").json()["ways"]
    cli("run", *job, "--limit", 20).expect(0)
    informed = cli("plan", *job, "--format", "json").json()["ways"]
    assert len(blind) == (2 if task == "embeddings" else 6)
    for way, expected in blind.items():
        before = server.stats.billed_usd
        cli("run", *job, *expected["flags"]).expect(0)
        billed = server.stats.billed_usd - before
        for cost in (expected["cost_usd"], informed[way]["cost_usd"]):
            assert cost["low"] <= billed <= cost["high"], way
        assert query("SELECT count(*) FROM attempts GROUP BY job")[-1] == (expected["requests"],)


def test_it_needs_no_key_and_leaves_nothing_behind(server, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY")
    write(texts(5))
    shown = cli("plan", "in.jsonl", "--api-key-env", "UNSET_KEY", "-o", "results/out.jsonl").expect(0).stdout
    assert all(
        words in shown for words in ("online (as asked)", "--mode batch --pack 10", "Assumed:", "Disk:")
    )
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    assert not server.requests


def test_it_records_no_job_keeps_no_piped_input_and_leaves_results_alone(server):
    write(texts(5))
    run("--limit", 2).expect(0)
    results = Path("out.jsonl").read_bytes()
    with Path("in.jsonl").open() as rows:
        piped = finish(start("plan", "-", "-o", "out.jsonl", "--format", "json", stdin=rows)).json()
    assert piped["rows"]["cached"] == 2
    assert Path("out.jsonl").read_bytes() == results
    assert query("SELECT count(*) FROM jobs") == [(1,)]
    assert not [*Path(".llmbatch/inputs").iterdir(), *Path(".llmbatch/work").iterdir()]


def test_it_counts_bad_cached_and_duplicate_rows(server):
    write(texts(2))
    run().expect(0)
    write([*texts(4), "Same", "Same", "Same", {"prompt": ""}])
    refused = cli("plan", "in.jsonl").expect(2).stdout
    assert "line 8: the prompt is empty" in refused and "--skip-invalid" in refused
    counts = {"total": 8, "bad": 1, "cached": 2, "duplicates_shared": 0, "to_send": 5, "duplicates_sent": 2}
    found = plan("--skip-invalid")
    assert found["rows"] == counts
    assert (found["ways"]["online"]["rows"], found["ways"]["packed"]["rows"]) == (5, 7)
    deduped = plan("--skip-invalid", "--dedupe")["rows"]
    assert deduped == counts | {"duplicates_shared": 2, "to_send": 3, "duplicates_sent": 0}


@pytest.mark.parametrize(
    "flags", [[], ["--pack", 3, "--choices", "a,b", "--mode", "flex", "--max-tokens", 9]]
)
def test_the_first_request_is_the_one_that_run_sends(server, flags):
    write(texts(3))
    first = plan(*flags)["first_request"]
    run(*flags, "--concurrency", 1).expect(0)
    assert first == {"url": f"{server.url}/chat/completions", "body": online_requests(server)[0].body}


def test_earlier_jobs_supply_the_limits_and_narrow_the_range_of_the_same_task_only(server):
    server.behaviour.rpm = 6000
    write(texts(620))
    blind = plan("--system", "Judge.")
    assert blind["ways"]["online"]["binds"].endswith("(assumed)")
    run("--system", "Judge.", "--limit", 20).expect(0)
    informed, other = plan("--system", "Judge."), plan("--system", "Write an essay.")
    online = informed["ways"]["online"]
    assert (online["binds"], online["seconds"]) == ("6,000 RPM", 6)
    assert online["cost_usd"]["high"] < blind["ways"]["online"]["cost_usd"]["high"] / 10
    assert "20 answers to the same task" in " ".join(informed["assumptions"])
    assert other["ways"]["online"]["output_tokens"]["high"] == 620 * 1000


@pytest.mark.parametrize(
    ("flags", "way", "binds", "seconds"),
    [
        (["--rpm", 10], "online", "--rpm 10", 600),
        (["--rpm", 10, "--pack", 20], "packed", "--rpm 10", 30),
        (["--quota-share", "50%"], "online", "250 RPM (assumed)", 24),
        (["--concurrency", 1], "online", "--concurrency 1", 70),
        (["--mode", "batch", "--deadline", "3h"], "batch", "--deadline 3.0 h", 10_800),
        (["--mode", "batch", "--max-cost", 0.0001], "batch", "--max-cost 0.0001", 86_400),
    ],
)
def test_it_names_the_limit_that_would_bind(flags, way, binds, seconds):
    write(texts(100))
    found = plan("--max-tokens", 10, *flags)
    assert found["chosen"] == way
    assert (found["ways"][way]["binds"], found["ways"][way]["seconds"]) == (binds, seconds)


def test_an_unknown_price_is_unknown_until_it_is_given():
    write(texts(3))
    assert plan("--model", "nonesuch")["ways"]["online"]["cost_usd"] is None
    assert "$" not in cli("plan", "in.jsonl", "--model", "nonesuch").expect(0).stdout
    assert plan("--model", "nonesuch", "--price", "1,2")["ways"]["online"]["cost_usd"]["low"] > 0


def test_it_offers_only_the_ways_that_the_server_has():
    write(texts(3))
    assert list(plan("--endpoint", "messages")["ways"]) == ["online", "packed"]


def test_an_empty_input_and_a_job_with_batches_out_have_plans(server):
    write([])
    assert plan()["ways"]["online"]["cost_usd"] == {"low": 0, "likely": 0, "high": 0}
    cli("plan", "in.jsonl").expect(0)
    write(texts(3))
    batch("--no-wait").expect(3)
    assert "Job 1 has batches" in plan("-o", "out.jsonl")["assumptions"][-1]


def test_a_prompt_stays_text_on_the_terminal():
    prompt = "\x1b[2J\x9b2J\u202e[bold]x[/bold]"
    write([prompt])
    shown = cli("plan", "in.jsonl").expect(0).stdout
    assert "[bold]x[/bold]" in shown and not set(shown) & set("\x1b\x9b\u202e")
    assert json.dumps(prompt) in json.dumps(plan()["first_request"])


def test_memory_does_not_grow_with_the_input():
    def peak(rows):
        write(text + " word" * 20_000 for text in texts(rows))
        tracemalloc.start()
        try:
            plan()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(300) - peak(100) < 5e6  # the input grows by 20 MB
