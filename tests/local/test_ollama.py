"""The command line against a real model. It is tiny, so it is asked only what it cannot get wrong."""

import math
import signal
from pathlib import Path

import pytest
from support import RUN, cli, column, finish, query, results, run, start, wait_until, write

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin", "Spain": "Madrid"}
REVIEWS = ["I love it!", "It arrived broken.", "Works perfectly.", "Awful, a waste of money."]
STEADY = ("--temperature", 0, "--max-tokens", 40)
ENDPOINTS = ["chat", "responses", "messages"]
HOLD_TO_SCHEMAS = ["chat", "responses"]
LABELS = {"positive", "negative"}
CLASSIFY = ("--system", "Is this review positive or negative?", "--choices", ",".join(sorted(LABELS)))


def ask_for_capitals(copies=1):
    """Copies differ only in `user`, since the model gets some wordings wrong."""
    question = "Question {}. What is the capital of {}? Answer in a word."
    write(
        {"id": country, "prompt": question.format(number, country), "user": str(copy)}
        for copy in range(copies)
        for number, country in enumerate(CAPITALS)
    )
    return list(CAPITALS) * copies


def assert_capitals_of(countries):
    assert column("id") == countries
    for result in results():
        assert CAPITALS[result["id"]] in result["output"]


def count(table):
    return query(f"SELECT count(*) FROM {table}")[0][0]


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_each_row_gets_its_own_answer(endpoint):
    countries = ask_for_capitals()
    run("--endpoint", endpoint, *STEADY).expect(0)
    assert_capitals_of(countries)
    assert all(usage["input_tokens"] > usage["output_tokens"] > 0 for usage in column("usage"))
    assert set(column("cost_usd")) == {None}


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_an_answer_cut_short_is_marked(endpoint):
    write(["Tell me a long story about a dragon."])
    run("--endpoint", endpoint, "--temperature", 0, "--max-tokens", 4).expect(1)
    assert column("status") == ["truncated"]


def test_a_cap_holds_under_the_name_that_the_server_ignores():
    write([{"prompt": "Tell me a long story about a dragon.", "max_completion_tokens": 4}])
    run("--temperature", 0).expect(1)
    assert column("usage")[0]["output_tokens"] == 4


@pytest.mark.parametrize("endpoint", HOLD_TO_SCHEMAS)
def test_choices_hold_the_model_to_the_labels(endpoint):
    write(REVIEWS)
    run("--endpoint", endpoint, *CLASSIFY, *STEADY).expect(0)
    assert set(column("output")) <= LABELS


def test_only_a_label_is_ok_where_the_server_ignores_the_schema():
    write(REVIEWS[:1])
    run("--endpoint", "messages", *CLASSIFY, *STEADY).expect(0, 1)
    [result] = results()
    assert result["status"] in ("invalid", "truncated") or result["output"] in LABELS


def test_a_second_run_sends_nothing():
    ask_for_capitals()
    run(*STEADY).expect(0)
    answers, attempts = column("output"), count("attempts")
    cli("run", "in.jsonl", "-o", "again.jsonl", *STEADY).expect(0)
    assert column("output", "again.jsonl") == answers
    assert all(column("cached", "again.jsonl"))
    assert count("attempts") == attempts


def test_a_killed_job_resumes_without_asking_again():
    countries = ask_for_capitals(copies=4)
    partial = Path("out.jsonl.partial")
    job = start(*RUN, *STEADY, "--concurrency", 2)
    try:
        wait_until(lambda: partial.exists() and partial.stat().st_size)
    finally:
        job.kill()
    finish(job).expect(-signal.SIGKILL)
    assert 0 < count("answers") < len(countries)

    cli("resume").expect(0)
    assert_capitals_of(countries)
    assert count("answers") == len(countries)
    assert count("attempts") <= len(countries) + 2  # Those in flight at the kill.


@pytest.mark.parametrize("endpoint", HOLD_TO_SCHEMAS)
def test_a_pack_answers_several_rows_with_one_request(endpoint):
    reviews = write(f"Review {number}: {review}" for number, review in enumerate(REVIEWS * 2))
    run("--endpoint", endpoint, "--pack", 4, *CLASSIFY, *STEADY).expect(0)
    assert [row["prompt"] for row in column("input")] == reviews
    assert set(column("output")) <= LABELS
    assert count("attempts") == 2


def test_embeddings_of_like_texts_lie_close():
    texts = ["A cat sleeps on the sofa.", "Interest rates rose again.", "The kitten naps on the couch."]
    write({"input": text} for text in texts)
    run("--model", "minilm-embed").expect(0)
    cat, rates, kitten = column("output")
    assert len(cat) == 384
    assert math.dist(cat, kitten) < min(math.dist(cat, rates), math.dist(kitten, rates))
    assert count("attempts") == 1


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_wrong_model_stops_the_job_and_is_named(endpoint):
    ask_for_capitals()
    assert "no-such-model" in run("--endpoint", endpoint, "--model", "no-such-model").expect(3).stderr
    assert not Path("out.jsonl").exists()
