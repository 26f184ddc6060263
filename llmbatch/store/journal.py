"""Commits what was paid for: answers, and the attempts that bought them."""

import base64
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from llmbatch import jsonio
from llmbatch.store.bulk import insert
from llmbatch.store.state import State

SPARE_BYTES_A_ROW = 16_384
MOST_SPARE_BYTES = 16 << 20


class Answer(NamedTuple):
    key: bytes
    sample: int
    cap: int
    job: int
    at: float
    reusable: bool  # by other jobs
    status: str
    cost_usd: float | None
    result: bytes
    reply: bytes | None
    vector: bytes | None


class Attempt(NamedTuple):
    id: int | None  # set when it replaces the reservation made for it
    job: int
    at: float
    server: str
    model: str
    tenant: str
    mode: str
    rows: int
    status: str
    code: str | None = None
    latency: float | None = None
    cost_usd: float | None = 0.0  # None: billed, at a price that is not known
    unconfirmed_usd: float | None = None  # the most that an attempt with no reply may have cost
    answers: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    packing_saved_usd: float = 0.0
    prompt_cache_saved_usd: float = 0.0
    discount_saved_usd: float = 0.0


ANSWERED, SENT = "answered", "sent"


# OR ROLLBACK spares SQLite a journal for each statement.
ADD_ANSWERS = f"INSERT OR ROLLBACK INTO answers ({', '.join(Answer._fields)})"
ADD_ATTEMPTS = f"INSERT OR ROLLBACK INTO attempts ({', '.join(Attempt._fields)})"


class Journal:
    def __init__(
        self, state: State, scratch: Path, publish: Callable[[Sequence[Answer]], None] | None = None
    ) -> None:
        self._state = state
        self._publish = publish
        self._spare = scratch.with_suffix(".spare")

    @contextmanager
    def spare_room(self, rows: int) -> Iterator[None]:
        """Holds some disk back, so that answers in flight can be saved when the rest fills up."""
        try:
            self._spare.write_bytes(bytes(min(rows * SPARE_BYTES_A_ROW, MOST_SPARE_BYTES)))
            yield
        finally:
            self._spare.unlink(missing_ok=True)

    def reserve(self, attempts: Sequence[Attempt]) -> range:
        """Returns the ids that they were given."""
        with self._state.transaction() as db:
            insert(db, ADD_ATTEMPTS, attempts)
            (last,) = db.execute("SELECT last_insert_rowid()").fetchone()
        return range(last - len(attempts) + 1, last + 1)

    def commit(
        self,
        answers: Sequence[Answer],
        attempts: Sequence[Attempt],
        batch_lines: Sequence[tuple[int, int]] = (),
    ) -> None:
        """If the database fails, the records go to a file that `recover` reads, and the error is raised."""
        try:
            with self._state.transaction() as db:
                _write(db, answers, attempts, batch_lines)
        except sqlite3.Error:
            if not batch_lines:  # those can be downloaded again
                self._rescue(answers, attempts)
            raise
        if self._publish:
            self._publish(answers)

    def _rescue(self, answers: Sequence[Answer], attempts: Sequence[Attempt]) -> None:
        self._spare.unlink(missing_ok=True)
        encoded = [
            [[base64.b64encode(v).decode()] if type(v) is bytes else v for v in row] for row in answers
        ]
        draft = self._state.folder / f"unsaved-{uuid.uuid4().hex}"
        draft.touch(mode=0o600)
        draft.write_bytes(jsonio.dumps([encoded, [list(attempt) for attempt in attempts]]))
        draft.replace(draft.with_suffix(".json"))


def adopt(state: State, answers: Sequence[Answer]) -> None:
    """Stores answers that were paid for elsewhere."""
    with state.transaction() as db:
        insert(db, ADD_ANSWERS, answers)


def recover(state: State) -> None:
    """Moves what a failing database could not take into it, once."""
    for path in state.folder.glob("unsaved-*.json"):
        with state.transaction() as db:
            if db.execute("INSERT OR IGNORE INTO rescues VALUES (?)", [path.name]).rowcount:
                encoded, attempts = jsonio.loads(path.read_bytes())
                answers = [[base64.b64decode(v[0]) if type(v) is list else v for v in row] for row in encoded]
                _write(db, list(map(Answer._make, answers)), attempts, ())
        path.unlink(missing_ok=True)


def _write(
    db: sqlite3.Connection,
    answers: Sequence[Answer],
    attempts: Sequence[Attempt],
    batch_lines: Sequence[tuple[int, int]],
) -> None:
    if reservations := [attempt[0] for attempt in attempts if attempt[0]]:
        db.execute("DELETE FROM attempts WHERE id IN (SELECT value FROM json_each(?))", (str(reservations),))
    insert(db, ADD_ANSWERS, answers)
    insert(db, ADD_ATTEMPTS, attempts)
    if batch_lines:
        db.executemany("DELETE FROM batch_calls WHERE batch = ? AND line = ?", batch_lines)
