"""The rows of a running job, on disk, so that memory stays flat whatever their number and order.

It is scratch: a resumed job builds it again from the input and the stored answers.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from llmbatch.store.bulk import insert
from llmbatch.store.state import BUSY_SECONDS

RENUMBERED_AT_ONCE = 1000

SCHEMA = """
PRAGMA page_size = 8192;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA secure_delete = OFF;
PRAGMA main.locking_mode = EXCLUSIVE;
PRAGMA cache_size = -16000;
CREATE TABLE rows (
    number INTEGER PRIMARY KEY, line, lane, rank, key, cap, copy, sample, leader, shares, label, shown, record
);
CREATE INDEX rows_by_identity ON rows (key, cap, sample, lane, rank);
CREATE TABLE outcomes (number INTEGER PRIMARY KEY, status, code, bought, cost, at, result, reply, vector);
CREATE TABLE queue (lane, rank, number, history, PRIMARY KEY (lane, rank, number)) WITHOUT ROWID;
"""

# A row that may share follows the first row like it. Any other is the next sample of its kind.
ADD = """
INSERT OR FAIL INTO rows VALUES (
    ?1, ?2, ?3, ?4, ?5, ?6, ?7,
    CASE WHEN ?8 THEN ?7 ELSE 1 + coalesce((SELECT max(sample) FROM rows WHERE key = ?5 AND cap = ?6), 0) END,
    CASE WHEN ?8 THEN (
        SELECT min(number) FROM rows WHERE key = ?5 AND cap = ?6 AND sample = ?7 AND lane = ?3 AND rank = ?4
    ) END,
    ?8, ?9, nullif(?10, x''), ?11
)
"""

# The job's own answer is best, then one with the same cap, then the newest: high bits on the id rank them so.
LOOK_UP = """
INSERT OR IGNORE INTO outcomes
SELECT r.number, a.status, NULL, a.job = :job, a.cost_usd, a.at, a.result,
       CASE WHEN :raw THEN a.reply END, a.vector
FROM rows r CROSS JOIN state.answers a ON a.id = (
    SELECT max(c.id + ((c.job = :job) << 62) + ((c.cap = r.cap) << 61)) % (1 << 61)
    FROM state.answer_index i CROSS JOIN state.answers c ON c.id = i.answer
    WHERE i.prefix = substr(r.key, 1, 8) AND i.sample = r.sample AND c.key = r.key
      AND (c.job = :job OR (c.reusable AND c.at >= :oldest))
      AND (c.status != 'invalid' OR NOT :retry_invalid)
      AND (c.cap = r.cap OR (
          c.status != 'truncated' AND c.cap > 0 AND (r.cap = 0 OR r.cap > c.cap)
          AND (c.job = :job OR c.cap IN (SELECT value FROM json_each(:earlier_caps)))))
)
WHERE r.number BETWEEN :first AND :last AND r.leader IS NULL
"""

UNANSWERED = """
FROM rows r WHERE number BETWEEN ? AND ? AND leader IS NULL
AND NOT EXISTS (SELECT 1 FROM outcomes o WHERE o.number = r.number)
"""

FINISHED = """
SELECT r.label, r.copy, coalesce(r.shown, r.record), o.bought AND (r.leader IS NULL OR o.status = 'error'),
       CASE WHEN r.leader IS NULL THEN o.cost ELSE 0.0 END, o.result, o.reply, o.vector
FROM rows r LEFT JOIN outcomes o ON o.number = coalesce(r.leader, r.number)
WHERE r.number > ? ORDER BY r.number
"""

TALLY = """
SELECT r.lane, o.status, o.code, o.bought, r.leader IS NOT NULL, r.sample > r.copy,
       count(*), sum(o.cost), min(o.at), min(r.number)
FROM rows r CROSS JOIN outcomes o ON o.number = coalesce(r.leader, r.number) GROUP BY 1, 2, 3, 4, 5, 6
"""

# number, line, lane, rank, key, cap, copy, may share, label, input to show (empty: the record), record
NewRow = tuple[int, int, int, float, bytes | None, int, int, bool, bytes, bytes, bytes]
# label, copy, input to show, bought by this row, cost, result, reply, vector
Finished = tuple[bytes, int, bytes, bool, float | None, bytes, bytes | None, bytes | None]
# rank, number, key, sample, history, record
Queued = tuple[float, int, bytes, int, bytes | None, bytes]
# number, status, error code, bought by this job, cost, time, result, reply, vector
Outcome = tuple[int, str, str | None, bool, float | None, float, bytes, bytes | None, bytes | None]
# key, sample, cap
Identity = tuple[bytes, int, int]
# Turns keys with their sample numbers here into sample numbers within a larger job.
Numbering = Callable[[Sequence[tuple[bytes, int]]], Sequence[int]]


@dataclass(frozen=True)
class Reuse:
    """Which stored answers a job may take."""

    job: int
    oldest: float
    earlier_caps: str  # a JSON list
    retry_invalid: bool
    raw: bool


class Tally(NamedTuple):
    lane: int
    status: str
    code: str | None
    bought: bool
    follows: bool
    repeats: bool  # an identical row was asked before it
    rows: int
    worth: float | None
    oldest_at: float
    first: int


class Worklist:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, rows: Sequence[NewRow]) -> None:
        self._db.executemany(ADD, rows)

    def renumber(self, first: int, last: int, numbering: Numbering) -> None:
        query = (
            "SELECT key, sample, number FROM rows WHERE number BETWEEN ? AND ? AND key NOTNULL AND NOT shares"
        )
        for start in range(first, last + 1, RENUMBERED_AT_ONCE):
            rows = self._db.execute(query, (start, min(start + RENUMBERED_AT_ONCE - 1, last))).fetchall()
            numbered = zip(numbering([row[:2] for row in rows]), rows, strict=True)
            changes = [(sample, row[2]) for sample, row in numbered if sample != row[1]]
            self._db.executemany("UPDATE rows SET sample = ? WHERE number = ?", changes)

    def look_up(self, first: int, last: int, reuse: Reuse) -> None:
        self._db.execute(LOOK_UP, asdict(reuse) | {"first": first, "last": last})
        self._db.execute("COMMIT")  # lets go of the state database
        self._db.execute("BEGIN")

    def unanswered(self, first: int, last: int) -> list[Identity]:
        return self._db.execute(f"SELECT key, sample, cap {UNANSWERED}", (first, last)).fetchall()

    def enqueue(self, first: int, last: int) -> dict[int, int]:
        """Queues the rows that need a request, and counts them by lane."""
        if not self._db.execute(
            f"INSERT INTO queue SELECT lane, rank, number, NULL {UNANSWERED}", (first, last)
        ).rowcount:
            return {}
        return dict(self._db.execute(f"SELECT lane, count(*) {UNANSWERED} GROUP BY lane", (first, last)))

    def found(self, first: int, last: int) -> list[tuple[str, bool, int]]:
        """Counts outcomes by status, and by whether this job bought them."""
        query = "SELECT status, bought, count(*) FROM outcomes WHERE number BETWEEN ? AND ? GROUP BY 1, 2"
        return self._db.execute(query, (first, last)).fetchall()

    def take(self, lane: int, most_bytes: int) -> list[Queued]:
        """Removes the lane's most urgent rows from the queue: at least one, if it has any."""
        taken = []
        query = """SELECT q.rank, q.number, key, sample, history, record FROM queue q CROSS JOIN rows USING (number)
                   WHERE q.lane = ? ORDER BY q.rank, q.number"""
        with closing(self._db.execute(query, (lane,))) as rows:
            for row in rows:
                taken.append(row)
                if (most_bytes := most_bytes - len(row[-1]) - 300) <= 0:
                    break
        if taken:
            self._db.execute(
                "DELETE FROM queue WHERE lane = ? AND (rank, number) <= (?, ?)", (lane, *taken[-1][:2])
            )
        return taken

    def put_back(self, lane: int, rank: float, number: int, history: bytes) -> None:
        self._db.execute("INSERT INTO queue VALUES (?, ?, ?, ?)", (lane, rank, number, history))

    def withdraw(self, lane: int, rank: float, number: int) -> bool:
        query = "DELETE FROM queue WHERE lane = ? AND rank = ? AND number = ?"
        return bool(self._db.execute(query, (lane, rank, number)).rowcount)

    def unanswered_like(self, identity: Identity) -> list[tuple[int, float, int]]:
        """The lane, rank and number of the rows that still want this answer."""
        query = """SELECT lane, rank, number FROM rows r WHERE key = ? AND sample = ? AND cap = ? AND leader IS NULL
                   AND NOT EXISTS (SELECT 1 FROM outcomes o WHERE o.number = r.number)"""
        return self._db.execute(query, identity).fetchall()

    def finish(self, outcomes: Sequence[Outcome]) -> None:
        insert(self._db, "INSERT OR FAIL INTO outcomes", outcomes)

    def finished(self, after: int, most_bytes: int, skip_gaps: bool) -> tuple[list[Finished], int]:
        """The results that follow row `after`, up to the first gap, and the last row that was passed."""
        ready = []
        with closing(self._db.execute(FINISHED, (after,))) as rows:
            for row in rows:
                if row[5] is not None:
                    ready.append(row)
                    most_bytes -= len(row[2]) + len(row[5]) + len(row[6] or b"") + 5 * len(row[7] or b"")
                elif not skip_gaps:
                    break
                after += 1
                if most_bytes <= 0:
                    break
        return ready, after

    def tally(self) -> list[Tally]:
        return list(map(Tally._make, self._db.execute(TALLY)))

    def example(self, number: int) -> tuple[int, bytes]:
        """A finished row's line in the input, and its result."""
        query = """SELECT line, result FROM rows r JOIN outcomes o ON o.number = coalesce(r.leader, r.number)
                   WHERE r.number = ?"""
        line, result = self._db.execute(query, (number,)).fetchone()
        return line, result

    def lines(self, *, answered: bool) -> Iterator[int]:
        """In order, the input lines of rows that have a complete answer, or of rows that would be sent."""
        test = "o.status IN ('ok', 'refused')" if answered else "o.number IS NULL AND r.leader IS NULL"
        query = f"""SELECT line FROM rows r LEFT JOIN outcomes o ON o.number = coalesce(r.leader, r.number)
                    WHERE {test} ORDER BY r.number"""
        return (line for (line,) in self._db.execute(query))


@contextmanager
def open_worklist(path: Path, state_database: Path) -> Iterator[Worklist]:
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            db.executescript(SCHEMA)
            db.execute("ATTACH ? AS state", (str(state_database),))
            db.execute("PRAGMA state.cache_size = -8000")
            db.execute("BEGIN")
            yield Worklist(db)
    finally:
        path.unlink(missing_ok=True)
