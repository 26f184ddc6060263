"""The record of each batch, written before the provider hears of it, so that none is bought twice."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal, NamedTuple

from llmbatch.store.jobs import Job
from llmbatch.store.state import State

PAGE = 200

# Only from `ordered` on can the provider have a batch. Once `collected`, only its files are left to delete.
Stage = Literal["drafted", "ordered", "collected"]


@dataclass
class Batch:
    job: int
    token: str  # marks its file, its lines and the batch itself at the provider
    server: str
    endpoint: str
    model: str
    schema: str | None
    created_at: float
    state: Stage = "drafted"
    tokens: int = 0
    queue_room: float | None = None  # the tokens that the model's queue was thought to take
    input_file: str | None = None
    remote_id: str | None = None
    id: int = 0


class BatchCall(NamedTuple):
    """A line of a batch. It is deleted in the transaction that stores its answers."""

    batch: int
    line: int
    tenant: str
    reserved_usd: float
    rows: bytes


COLUMNS = [column.name for column in fields(Batch)]


def has_open_batches(state: State, job: Job) -> bool:
    return state.db.execute("SELECT 1 FROM batches WHERE job = ?", (job.id,)).fetchone() is not None


def of_job(state: State, job: int) -> list[Batch]:
    query = f"SELECT {', '.join(COLUMNS)} FROM batches WHERE job = ? ORDER BY id"
    return [Batch(*row) for row in state.db.execute(query, (job,))]


def save(state: State, batch: Batch) -> None:
    """Synced to the disk, because a record lost to a power cut would mean a second batch."""
    statement = f"INSERT OR REPLACE INTO batches ({', '.join(COLUMNS)}) VALUES (:{', :'.join(COLUMNS)})"
    state.db.execute("PRAGMA synchronous = FULL")
    batch.id = state.db.execute(statement, asdict(batch) | {"id": batch.id or None}).lastrowid or 0
    state.db.execute("PRAGMA synchronous = NORMAL")


def request_file(state: State, batch: Batch) -> Path:
    return state.subfolder("work") / f"{batch.token}.requests"


def result_files(state: State, batch: Batch) -> list[Path]:
    """For its output file and its error file."""
    return [state.subfolder("work") / f"{batch.token}.results-{number}" for number in (1, 2)]


def delete(state: State, batch: Batch) -> None:
    for path in (request_file(state, batch), *result_files(state, batch)):
        path.unlink(missing_ok=True)
    with state.transaction() as db:
        db.execute("DELETE FROM batch_calls WHERE batch = ?", (batch.id,))
        db.execute("DELETE FROM batches WHERE id = ?", (batch.id,))


def save_calls(state: State, calls: Sequence[BatchCall]) -> None:
    with state.transaction() as db:
        db.executemany("INSERT OR REPLACE INTO batch_calls VALUES (?, ?, ?, ?, ?)", calls)


def has_calls(state: State, batch: Batch) -> bool:
    return state.db.execute("SELECT 1 FROM batch_calls WHERE batch = ?", (batch.id,)).fetchone() is not None


def call(state: State, batch: Batch, line: int) -> BatchCall | None:
    found = state.db.execute(
        "SELECT * FROM batch_calls WHERE batch = ? AND line = ?", (batch.id, line)
    ).fetchone()
    return BatchCall._make(found) if found else None


def pages_of_calls(state: State, batch: Batch) -> Iterator[list[BatchCall]]:
    query, after = f"SELECT * FROM batch_calls WHERE batch = ? AND line > ? ORDER BY line LIMIT {PAGE}", 0
    while page := list(map(BatchCall._make, state.db.execute(query, (batch.id, after)))):
        yield page
        after = page[-1].line
