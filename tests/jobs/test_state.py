"""The state folder under a full disk, damage, few file handles and several processes."""

import resource
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from jobs.doomed import ending, start_doomed
from support import RUN, assert_answered, cli, finish, query, run, start, texts, wait_until, write

from llmbatch.simulator import answer

DATABASE = Path(".llmbatch/state.db")
PAGE = 4096


def limited(kind, most):
    return finish(start(*RUN, preexec_fn=lambda: resource.setrlimit(kind, (most, most))))


def test_the_folder_is_private_and_ignores_itself(server):
    write(["Hello"])
    run().expect(0)
    assert (DATABASE.parent.stat().st_mode & 0o777, DATABASE.stat().st_mode & 0o777) == (0o700, 0o600)
    assert Path(".llmbatch/.gitignore").read_text() == "*\n"
    assert query("PRAGMA journal_mode") == [("wal",)]
    assert not list(Path(".llmbatch/work").iterdir())


def test_a_moved_folder_still_answers(server):
    write(["Hello"])
    run().expect(0)
    Path(".llmbatch").rename("restored cache")
    ended = run("--state-dir", "restored cache", "--cache-only").expect(0)
    assert ended.stderr.endswith("cost-report --state-dir 'restored cache'\n")


def test_a_state_folder_that_cannot_be_made_is_named():
    write(["Hello"])
    assert "in.jsonl/state" in run("--state-dir", "in.jsonl/state").expect(2).stderr


def test_a_newer_format_is_left_alone(server):
    write(["Hello"])
    run().expect(0)
    query("PRAGMA user_version = 1000")
    assert "newer llmbatch" in run().expect(2).stderr


@pytest.mark.parametrize("kept", [0, 8192], ids=["from the start", "past the schema"])
def test_a_damaged_database_is_named_and_left_as_it_is(server, kept):
    prompts = write(texts(5))
    run().expect(0)
    damaged = DATABASE.read_bytes()[:kept].ljust(DATABASE.stat().st_size, b"\xa5")
    DATABASE.write_bytes(damaged)
    for command in (RUN, ["resume"], ["jobs"], ["cache", "stats"], ["cache", "clear"], ["cost-report"]):
        (message,) = cli(*command).expect(2).stderr.splitlines()
        assert "state.db is damaged" in message
    assert DATABASE.read_bytes() == damaged
    assert_answered(prompts)


@pytest.mark.parametrize("damage", ["none", "pages", "cut short"])
def test_repair_saves_the_answers_that_can_be_read(server, damage):
    prompts = write(texts(400))
    run().expect(0)
    content = bytearray(DATABASE.read_bytes())
    middle, late = (content.index(answer(prompts[row]).encode()) // PAGE * PAGE for row in (200, 380))
    if damage == "pages":
        for page in (middle, late):
            content[page : page + PAGE] = b"\xa5" * PAGE
    elif damage == "cut short":
        del content[late:]
    DATABASE.write_bytes(content)
    surviving = sum(answer(text).encode() in content for text in prompts)
    if damage != "none":
        assert "cache repair" in run().expect(2).stderr

    cli("cache", "repair").expect(0)
    assert [path.read_bytes() for path in DATABASE.parent.glob("damaged-*.db")] == [content]
    run().expect(0)
    assert_answered(prompts)
    # Each side of a damaged stretch may lose a row more, because Python's cursor reads one ahead.
    assert 400 - surviving <= server.stats.repeats <= 400 - surviving + 6
    assert query("PRAGMA integrity_check") == [("ok",)]


def test_repair_leaves_a_file_that_it_cannot_read():
    DATABASE.parent.mkdir()
    DATABASE.write_text("Not a database. " * 1000)
    assert "Nothing in" in cli("cache", "repair").expect(2).stderr
    assert list(DATABASE.parent.iterdir()) == [DATABASE]


@pytest.mark.parametrize(
    ("prompts", "most"),
    [(["a"], 1000), (texts(36), 600_000), (["a"] * 10_000 + texts(5), 2_000_000)],
    ids=["at the start", "the database", "the output"],
)
def test_a_full_disk_stops_the_job_and_loses_nothing(server, monkeypatch, prompts, most):
    monkeypatch.setenv("LLMBATCH_CONCURRENCY", "1")
    monkeypatch.setenv("LLMBATCH_DEDUPE", "1")
    write(prompts)
    assert "disk is full" in limited(resource.RLIMIT_FSIZE, most).expect(3).stderr
    assert bool(server.requests) == (len(prompts) > 1)
    assert not Path("out.jsonl").exists()
    run().expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0
    assert query("SELECT sum(cost_usd) FROM attempts") == [(pytest.approx(server.stats.billed_usd),)]


def test_few_file_handles_are_enough(server):
    prompts = write(texts(400))
    server.behaviour.latency = 0.01
    limited(resource.RLIMIT_NOFILE, 64).expect(0)
    assert_answered(prompts)
    assert query("SELECT count(*) FROM attempts") == [(400,)]


def test_several_processes_share_one_new_database(server):
    inputs = {f"{name}.jsonl": write(texts(100, name), f"{name}.jsonl") for name in "abcde"}
    processes = [start_doomed(None, "run", name, "-o", f"out-{name}") for name in inputs]
    assert [ending(process) for process in processes] == [0] * 5
    for name, prompts in inputs.items():
        assert_answered(prompts, f"out-{name}")
    assert query("SELECT count(*), count(DISTINCT job) FROM answers") == [(500, 5)]


def test_a_running_job_is_listed_and_keeps_its_output_and_its_answers(server):
    prompts, release = write(texts(3)), threading.Event()
    write(["other"], "other.jsonl")
    server.script = lambda _: release.wait(60) and None
    process = start_doomed(None, *RUN)
    try:
        wait_until(lambda: server.requests)
        assert [job["state"] for job in cli("jobs", "--format", "json").json()] == ["running"]
        assert "Another llmbatch process" in cli("resume").expect(2).stderr
        elsewhere = cli("run", "other.jsonl", "-o", "out.jsonl", "--state-dir", "elsewhere")
        assert "Another llmbatch process" in elsewhere.expect(2).stderr
        assert "Job 1 is running" in cli("cache", "clear").expect(2).stderr
    finally:
        release.set()
    assert ending(process) == 0
    assert_answered(prompts)


def test_help_and_a_first_run_load_only_what_they_need(server):
    write(["Hello"])
    for args, unwanted in ((["--help"], {"llmbatch.api", "sqlite3"}), (RUN, {"pandas", "numpy", "openai"})):
        command = [sys.executable, "-v", "-m", "llmbatch", *args]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        loaded = {line.split("'")[1] for line in log.splitlines() if line.startswith("import '")}
        assert "typer" in loaded
        assert not loaded & unwanted
