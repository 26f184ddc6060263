"""What the tests share: input files, the command line, and checks of its results."""

import contextlib
import io
import json
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from llmbatch.cli import main
from llmbatch.simulator import answer

KEY = "sk-test-0123456789abcdefghij"
SAMPLES = Path(__file__).parent.parent / "samples"
RUN = ("run", "in.jsonl", "-o", "out.jsonl")


@dataclass
class Ended:
    code: int
    stdout: str
    stderr: str

    def expect(self, *codes):
        assert self.code in codes, self.stderr
        assert "Traceback" not in self.stderr
        return self

    def json(self):
        return json.loads(self.expect(0).stdout)


def cli(*args):
    """Runs a command in this process, which is quick and lets a test shorten its waits."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(arg) for arg in args])
        except SystemExit as ending:
            return Ended(ending.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    raise AssertionError("the command did not exit")


def run(*flags):
    return cli(*RUN, *flags)


def start(*args, **options):
    """Starts a command as a process of its own, for signals, pipes and limits."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "llmbatch", *map(str, args)], text=True, **pipes | options)


def finish(process, stdin=None):
    try:
        stdout, stderr = process.communicate(stdin, timeout=120)
    finally:
        process.kill()
    return Ended(process.returncode, stdout, stderr)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def texts(count, kind="Review"):
    return [f"{kind} {number}: naïve 배송" for number in range(count)]


def write(rows, name="in.jsonl"):
    """Writes rows, each an object or a bare prompt, and returns them."""
    rows = list(rows)
    objects = ({"prompt": row} if isinstance(row, str) else row for row in rows)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in objects))
    return rows


def results(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def column(field, name="out.jsonl"):
    return [result[field] for result in results(name)]


def assert_answered(prompts, name="out.jsonl"):
    """One result for each prompt, in order, each with its own answer."""
    assert [(r["status"], r["output"]) for r in results(name)] == [("ok", answer(text)) for text in prompts]


def query(sql, *values):
    with contextlib.closing(sqlite3.connect(".llmbatch/state.db")) as db, db:
        return db.execute(sql, values).fetchall()
