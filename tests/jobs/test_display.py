"""What a job says on stderr."""

import os
import pty
import re
from contextlib import suppress

from support import RUN, assert_answered, cli, finish, run, start, texts, write

from llmbatch.simulator import error_reply


def on_a_terminal(*args):
    ours, theirs = pty.openpty()
    process = start(*args, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while block := os.read(ours, 65536):
            shown += block
    os.close(ours)
    return finish(process).code, shown.decode()


def test_a_run_says_what_it_does_and_what_to_type_next(server):
    write(["Hello"])
    assert re.sub(r"in \S+ s", "in 1 s", run().expect(0).stderr).splitlines() == [
        f"Job 1: 1 row from in.jsonl, 1 to send to gpt-4.1-mini at {server.url}.",
        "Job 1 finished in 1 s: 1 row, 1 ok.",
        "  Requests       1",
        "  Input tokens   2",
        "  Output tokens  6",
        "  Cost           $0.0000104",
        "Results: out.jsonl",
        "Next: llmbatch cost-report",
    ]
    heading, job = cli("jobs").expect(0).stdout.splitlines()
    assert heading.endswith("Input")
    assert re.fullmatch(r"1 +finished +1/1 +0 +\$0.0000104 +\S+ s ago +in.jsonl", job)


def test_failures_are_grouped_by_cause(server):
    write(["fine", *texts(3, "[[too-long]]"), "[[refuse]]", ""])
    stderr = run("--skip-invalid").expect(1).stderr
    assert "3 rows with status error (context_length_exceeded), the first on line 2: " in stderr
    assert "1 row with status refused" in stderr
    assert "(invalid_row), on line 6: the prompt is empty" in stderr


def test_quiet_prints_only_what_went_wrong(server):
    write(["Hello"])
    assert run("--quiet").expect(0).stderr == ""
    write(["[[too-long]]"])
    assert "context_length_exceeded" in run("--quiet").expect(1).stderr


def test_without_a_terminal_progress_is_a_plain_line(server, monkeypatch):
    monkeypatch.setattr("llmbatch.report.console.PLAIN_LINE_SECONDS", 0)
    write(texts(3))
    stderr = run("--rpm", 6000).expect(0).stderr
    assert re.search(
        r"^3/3 rows \| .* of 6,000 RPM.* \| 0 cached, 0 retries, 0 not ok \| \$\S+ spent$", stderr, re.M
    )
    assert not {"\x1b", "\r"} & set(stderr)


def test_a_terminal_gets_a_live_display_in_which_foreign_text_stays_text(server):
    odd = "[/bold] [link=x]\x1b]0;title\x07"
    write([{"prompt": "a", odd: 1}, "bad"])
    server.script = lambda request: error_reply(400, odd, odd) if request.text == "bad" else None
    code, shown = on_a_terminal(*RUN)
    assert code == 1
    assert "2/2 rows" in shown
    assert shown.count("[/bold] [link=x]") == 3
    assert "\x1b]" not in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l"), "the cursor is back"


def test_a_closed_stderr_does_not_stop_the_job(server):
    prompts = write(texts(3))
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*RUN, stderr=writer)
    os.close(writer)
    assert finish(process).code == 0
    assert_answered(prompts)
