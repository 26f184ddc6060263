"""Taking a job up again."""

from pathlib import Path

import pytest
from support import RUN, assert_answered, cli, column, run, texts, write

from llmbatch.simulator import error_reply


def stop_after(server, answers, *flags):
    server.behaviour.credit = server.stats.answered + answers
    run(*flags).expect(3)
    server.behaviour.credit = None


def jobs():
    return cli("jobs", "--format", "json").json()


@pytest.mark.parametrize("again", [RUN, ["resume"], ["resume", 1]], ids=str)
def test_a_stopped_job_goes_on(server, again):
    prompts = write(texts(10))
    stop_after(server, 4)
    assert [(job["state"], job["done"], job["rows"]) for job in jobs()] == [("stopped", 4, 10)]
    assert "Job 1 continues: 10 rows from in.jsonl, 6 to send" in cli(*again).expect(0).stderr
    assert_answered(prompts)
    assert server.stats.repeats == 0
    assert column("cached") == [False] * 10
    (job,) = jobs()
    assert (job["state"], job["done"], job["cost_usd"]) == (
        "finished",
        10,
        pytest.approx(server.stats.billed_usd),
    )


def test_resume_uses_the_stored_settings_from_any_folder(server, monkeypatch, tmp_path):
    Path("rules.txt").write_text("Be brief.")
    Path("llmbatch.toml").write_text("model = 'gpt-4o'")
    prompts = write(texts(4))
    stop_after(server, 2, "--system", "@rules.txt")
    Path("rules.txt").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("LLMBATCH_TEMPERATURE", "2")
    cli("resume", "--state-dir", tmp_path / ".llmbatch").expect(0)
    assert_answered(prompts, tmp_path / "out.jsonl")
    last = server.requests[-1].body
    assert (last["model"], last["messages"][0]["content"], last.get("temperature")) == (
        "gpt-4o",
        "Be brief.",
        None,
    )
    assert server.stats.repeats == 0


def test_an_input_edited_in_between_is_safe(server):
    prompts = write(texts(8))
    stop_after(server, 5)
    edited = write(["new", *reversed(prompts[2:]), "changed"])
    cli("resume").expect(0)
    assert_answered(edited)
    assert server.stats.repeats == 0


def test_resume_tries_only_the_failed_rows_of_a_finished_job(server):
    prompts = write(["a", "b", "c"])
    server.script = lambda request: error_reply(400, "nope", "Not now.") if request.text == "b" else None
    assert run().expect(1).stderr.endswith("Next: llmbatch resume 1\n")
    server.script = None
    cli("resume").expect(0)
    assert_answered(prompts)
    assert server.stats.requests == 4


def test_a_raised_cap_sends_only_the_truncated_and_unanswered_rows(server):
    write([f"{text} [[long]]" if n % 2 else text for n, text in enumerate(texts(10))])
    stop_after(server, 8, "--max-tokens", 20, "--concurrency", 1)
    cli("resume", "--max-tokens", 2000).expect(0)
    assert column("status") == ["ok"] * 10
    assert (server.stats.answered, server.stats.repeats) == (14, 4)


def test_the_command_that_is_offered_for_truncated_rows_works_on_reused_answers_too(server):
    write(["short", "[[long]]"])
    run("--max-tokens", 20).expect(1)
    offered = run("--max-tokens", 20).expect(1).stderr.rpartition("Next: llmbatch ")[2]
    cli(*offered.split()).expect(0)
    assert [request.text for request in server.requests[2:]] == ["[[long]]"]


@pytest.mark.parametrize(
    "flags",
    [("--model", "gpt-4o"), ("--system", "New"), ("--max-tokens", 10), ("--prompt-version", 2)],
    ids=str,
)
def test_a_flag_that_would_buy_answers_again_needs_force(server, flags):
    write(texts(5))
    stop_after(server, 3, "--max-tokens", 20)
    before = Path("out.jsonl.partial").read_bytes()
    refusal = cli("resume", *flags).expect(2).stderr
    assert "3 answered rows" in refusal
    assert "--force" in refusal
    assert (server.stats.answered, Path("out.jsonl.partial").read_bytes()) == (3, before)
    cli("resume", *flags, "--force").expect(0)
    assert server.stats.answered == 8
    cli("resume").expect(0)
    assert server.stats.answered == 8


def test_resume_can_lift_the_limit(server):
    prompts = write(texts(5))
    run("--limit", 2).expect(0)
    cli("resume", "--limit", 100).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_resume_takes_the_newest_job_or_the_one_named(server):
    for name in "ab":
        write([name], f"{name}.jsonl")
        cli("run", f"{name}.jsonl").expect(0)
    assert "from b.jsonl" in cli("resume").expect(0).stderr
    assert "from a.jsonl" in cli("resume", 1).expect(0).stderr
    assert "no job 3" in cli("resume", 3).expect(2).stderr


def test_resume_with_no_job():
    assert "no job" in cli("resume").expect(2).stderr


def test_resume_with_its_input_gone_leaves_the_results(server):
    prompts = write(["Hello"])
    run().expect(0)
    Path("in.jsonl").unlink()
    assert "in.jsonl" in cli("resume").expect(2).stderr
    assert_answered(prompts)
