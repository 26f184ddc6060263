"""Which answers are reused, shared or bought anew, and the commands that look after them."""

import time
from pathlib import Path

import pytest
from support import assert_answered, cli, column, query, run, texts, write

from llmbatch.simulator import Simulator

ROW = {"prompt": "Hello", "system": "Be brief.", "temperature": 0.5, "max_tokens": 50}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}
DAY = 86_400


def age_answers(seconds):
    query("UPDATE answers SET at = at - ?", seconds)


def stored():
    return cli("cache", "stats", "--format", "json").json()


def test_a_second_run_is_free_and_needs_no_server_or_key(server, monkeypatch):
    prompts = write(texts(5))
    run().expect(0)
    age_answers(3 * DAY)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "5 answers reused, up to 3.0 days old" in run().expect(0).stderr
    assert_answered(prompts)
    assert (column("cached"), column("cost_usd"), server.stats.requests) == ([True] * 5, [0] * 5, 5)


def test_any_change_to_a_request_makes_a_new_one(server):
    changes = [
        {"prompt": "Hello "},
        {"system": "Be kind."},
        {"model": "gpt-4o"},
        {"temperature": 0.6},
        {"max_tokens": 51},
        {"max_tokens": None},
        {"seed": 1},
        {"stop": ["."]},
        {"reasoning_effort": "low"},
        {"response_format": {"type": "text"}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"params": {"top_k": 5}},
    ]
    write([ROW])
    run().expect(0)
    for flags in (["--prompt-version", "2"], ["--endpoint", "responses"], ["--param", "seed=2"]):
        run(*flags).expect(0)
        assert column("cached") == [False]
    with Simulator() as other:
        run("--base-url", other.url).expect(0)
        assert other.stats.answered == 1
    for change in changes:
        write([ROW | change])
        run().expect(0)
        assert column("cached") == [False], change


@pytest.mark.parametrize(
    "same",
    [
        dict(reversed(ROW.items())),
        ROW | {"id": "other", "tenant": "t", "priority": 5, "note": "mine"},
        ROW | {"service_tier": "flex", "prompt_cache_key": "k"},
        {"messages": [SYSTEM, USER], "temperature": 0.5, "max_completion_tokens": 50},
        {
            "custom_id": "a",
            "body": {
                "model": "gpt-4.1-mini",
                "messages": [SYSTEM, USER],
                "temperature": 0.5,
                "max_tokens": 50,
            },
        },
    ],
)
def test_the_same_request_in_other_words_is_found(server, same):
    write([ROW])
    run().expect(0)
    write([same], "other.jsonl")
    cli("run", "other.jsonl", "--cache-only").expect(0)


def test_no_cache_and_cache_ttl_buy_again(server):
    write(["Hello"])
    run().expect(0)
    age_answers(2 * DAY)
    for flags, cached in (
        (["--cache-ttl", "3d"], True),
        (["--cache-ttl", "1d"], False),
        (["--no-cache"], False),
    ):
        run(*flags).expect(0)
        assert column("cached") == [cached]
    assert server.stats.answered == 3


@pytest.mark.parametrize("flags", [["--no-cache"], ["--cache-ttl", "1s"]])
def test_a_job_keeps_its_own_answers_whatever_the_flags_say(server, flags):
    prompts = write(texts(6))
    server.behaviour.credit = 3
    run(*flags).expect(3)
    age_answers(DAY)
    server.behaviour.credit = None
    run(*flags).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)


@pytest.mark.parametrize(
    ("rows", "flags", "bought"),
    [
        ([{}] * 3, [], 3),
        ([{}] * 3, ["--dedupe"], 1),
        ([{"temperature": 0}, {"temperature": 0.0}], [], 1),
        ([{"model": "text-embedding-3-small"}] * 3, [], 1),
        ([{"tenant": "a"}, {"tenant": "b"}, {"tenant": "a"}], ["--dedupe"], 2),
        ([{}] * 2, ["--samples", 3], 6),
        ([{}] * 2, ["--samples", 3, "--dedupe"], 3),
    ],
)
def test_identical_rows_share_only_when_the_answer_is_meant_to_be_the_same(server, rows, flags, bought):
    write({"prompt": "Hello"} | row for row in rows)
    run(*flags).expect(0)
    assert server.stats.answered == column("cached").count(False) == bought
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)


def test_the_summary_says_what_dedupe_would_save(server):
    write(["Hello"] * 3)
    (line,) = (line for line in run().expect(0).stderr.splitlines() if "--dedupe would save" in line)
    assert "2 identical rows" in line


def test_each_sample_keeps_its_own_answer_and_more_can_be_added(server):
    def numbered(request):
        reply = server.respond(request)
        reply.body["choices"][0]["message"]["content"] = f"Answer {server.stats.answered}"
        return reply

    server.script = numbered
    write(["a", "b"])
    run("--samples", 2).expect(0)
    first = column("output")
    cli("resume", "--samples", 3).expect(0)
    assert list(zip(column("id"), column("sample"), strict=True)) == [
        (i, s) for i in (1, 2) for s in (1, 2, 3)
    ]
    assert column("output")[:2] + column("output")[3:5] == first
    assert len(set(column("output"))) == server.stats.answered == 6


def test_simulated_answers_and_spend_never_mix_with_real_ones(server):
    write(["Hello"])
    assert "Simulated cost" in run("--simulate").expect(0).stderr
    assert (column("simulated"), server.stats.requests) == ([True], 0)
    assert cli("cost-report", "--format", "json").json()["total"]["cost_usd"] == 0
    run().expect(0)
    assert "simulated" not in Path("out.jsonl").read_text().replace("simulated-", "")
    assert (server.stats.answered, stored()["answers"], stored()["simulated_answers"]) == (1, 1, 1)
    assert "real" in cli("resume", "--simulate").expect(2).stderr


def test_stats_tell_what_is_stored(server):
    write(texts(3))
    run().expect(0)
    assert (stored()["answers"], stored()["worth_usd"]) == (3, pytest.approx(server.stats.billed_usd))
    assert stored()["oldest_at"] <= stored()["newest_at"] <= time.time()
    run("--model", "unlisted").expect(0)
    assert cli("cache", "stats").expect(0).stdout.splitlines()[:2] == ["Answers    6", "They cost  unknown"]


def test_prune_removes_old_answers_and_the_spend_history_stays(server):
    write(["old"])
    run().expect(0)
    age_answers(40 * DAY)
    write(["old", "new"])
    run().expect(0)
    assert "--older-than" in cli("cache", "prune").expect(2).stderr
    assert cli("cache", "prune", "--older-than", "30d").expect(0).stderr == "Removed 1 answer.\n"
    spent = cli("cost-report", "--format", "json").json()["total"]["cost_usd"]
    assert spent == pytest.approx(server.stats.billed_usd)
    run().expect(0)
    assert column("cached") == [False, True]


def test_clear_spares_unfinished_jobs_unless_forced(server):
    write(texts(5, "Confidential"))
    server.behaviour.credit = 2
    run("--raw").expect(3)
    assert "Kept 2" in cli("cache", "clear").expect(0).stderr
    cli("cache", "clear", "--force").expect(0)
    assert stored()["answers"] == 0
    assert b"simulated-" not in Path(".llmbatch/state.db").read_bytes()
    server.behaviour.credit = None
    for cached in (False, True):
        run().expect(0)
        assert column("cached") == [cached] * 5


def test_clear_leaves_the_users_files_in_a_shared_state_folder(server):
    own = [Path("inputs/in.jsonl"), Path("work/notes.db")]
    for path in own:
        path.parent.mkdir()
        write(["Hello"], path)
    write(["Hello"])
    run("--state-dir", ".").expect(0)
    cli("cache", "clear", "--state-dir", ".").expect(0)
    assert all(path.exists() for path in own)
    assert not Path(".gitignore").exists()


@pytest.mark.parametrize("command", ["jobs", "cache stats", "cache clear"])
def test_looking_leaves_no_state_folder_behind(command):
    cli(*command.split()).expect(0)
    assert not list(Path().iterdir())
