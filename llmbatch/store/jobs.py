"""The record of each job: what it reads and writes, its settings, and how far it has come."""

import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from llmbatch import jsonio
from llmbatch.errors import UsageError
from llmbatch.store.state import State, is_held

FROM_PYTHON, FROM_TUNE = "(python)", "(tune)"
READS_A_FILE = f"input NOT IN ('{FROM_PYTHON}', '{FROM_TUNE}')"  # and so can be resumed


@dataclass
class Job:
    input: str
    output: str
    simulated: bool
    id: int | None = None  # None until its input has passed the checks
    settings: dict[str, Any] = field(default_factory=dict)
    state: str = "running"
    created_at: float = field(default_factory=time.time)
    updated_at: float = 0
    deadline_at: float | None = None
    caps: list[int] = field(default_factory=list)  # the output caps that it has run with
    rows: int = 0
    done: int = 0
    failed: int = 0
    note: str = ""


COLUMNS = [column.name for column in fields(Job)]
JSON_COLUMNS = ("settings", "caps")


def save(state: State, job: Job) -> int:
    job.updated_at = time.time()
    values = asdict(job) | {name: jsonio.dumps(getattr(job, name)).decode() for name in JSON_COLUMNS}
    statement = f"INSERT OR REPLACE INTO jobs ({', '.join(COLUMNS)}) VALUES (:{', :'.join(COLUMNS)})"
    job.id = state.db.execute(statement, values).lastrowid
    assert job.id is not None
    return job.id


def select(state: State, where: str = "1", *values: Any) -> list[Job]:
    """The newest first."""
    found = []
    for row in state.db.execute(
        f"SELECT {', '.join(COLUMNS)} FROM jobs WHERE {where} ORDER BY id DESC", values
    ):
        columns = dict(zip(COLUMNS, row, strict=True))
        found.append(Job(**columns | {name: jsonio.loads(columns[name]) for name in JSON_COLUMNS}))
    return found


def unfinished(state: State, source: str, output: str, simulated: bool) -> Job | None:
    try:
        same = select(state, "input = ? AND output = ? AND simulated = ?", source, output, simulated)
    except UnicodeEncodeError as error:
        raise UsageError(f"The path {error.object} is not valid UTF-8. Rename it.") from None
    return same[0] if same and same[0].state != "finished" else None


def named(state: State, number: int | None) -> Job:
    """That job, or the newest one that read a file."""
    if number is None:
        found = select(state, f"id = (SELECT max(id) FROM jobs WHERE {READS_A_FILE})")
    else:
        found = select(state, "id = ?", max(0, min(number, 2**62)))
    if not found:
        which = "no job" if number is None else f"no job {number}"
        raise UsageError(
            f"There is {which} in {state.folder}. `llmbatch jobs` lists them; --state-dir looks elsewhere."
        )
    return found[0]


def lock_of(state: State, job: Job) -> Path:
    return state.scratch(f"{job.input}\n{job.output}").with_suffix(".lock")


def is_live(state: State, job: Job) -> bool:
    return job.state == "running" and is_held(lock_of(state, job))
