"""Copies what can still be read of a damaged database into a new one."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from llmbatch.errors import UsageError
from llmbatch.store.state import DATABASE, VERSION, explained, is_held, open_state

# The index of answers is left out: it is rebuilt from them.
TABLES = """SELECT name FROM sqlite_master
            WHERE type = 'table' AND name NOT IN ('answer_index', 'indexed') AND name NOT LIKE '%sqlite%'"""
LAST_ROWID = 1 << 62


def repair(folder: Path) -> tuple[int, Path]:
    """Returns how many answers were saved, and where the old database now is."""
    path, aside = folder / DATABASE, folder / f"damaged-{time.time_ns()}.db"
    if not path.exists():
        raise UsageError(f"There is no database in {folder}. --state-dir looks elsewhere.")
    if any(map(is_held, folder.glob("work/*.lock"))):
        raise UsageError("A job is running. Try again when it has ended.")
    with explained(folder), TemporaryDirectory(dir=folder) as draft:
        with closing(sqlite3.connect(path)) as old, open_state(Path(draft)) as new, new.transaction() as db:
            _require_readable(old, path)
            answers = _copy(old, db)
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
        new.path.rename(path)
    return answers, aside


def _require_readable(old: sqlite3.Connection, path: Path) -> None:
    with suppress(sqlite3.DatabaseError):
        old.execute("PRAGMA writable_schema = ON")  # so that SQLite reads a file that was cut short
        old.execute("EXPLAIN SELECT * FROM answers")
        if old.execute("PRAGMA user_version").fetchone() == (VERSION,):
            return
    raise UsageError(f"Nothing in {path} can be read. Move it away to start afresh, or restore a copy.")


def _copy(old: sqlite3.Connection, db: sqlite3.Connection) -> int:
    for (table,) in db.execute(TABLES).fetchall():
        blanks = ", ".join("?" for _ in db.execute(f"PRAGMA table_info({table})"))
        db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({blanks})", _readable(old, table))
    db.execute("DELETE FROM answers WHERE NOT json_valid(CAST(result AS TEXT))")
    # A new job must not take the number, and so the spend, of one whose record is lost.
    db.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
    db.execute("INSERT INTO sqlite_sequence SELECT 'jobs', coalesce(max(job), 0) FROM attempts")
    return int(db.execute("SELECT count(*) FROM answers").fetchone()[0])


def _readable(old: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    """Leaps over damage in growing steps, and reads back from each landing for what it overshot."""
    last, leap = 0, 0
    while (landing := last + leap) < LAST_ROWID:
        for _, *row in _until_damage(old, table, last, landing, "DESC"):
            yield row
        leap = 2 * leap or 1
        for rowid, *row in _until_damage(old, table, landing, LAST_ROWID, "ASC"):
            yield row
            last, leap = rowid, 1


def _until_damage(old: sqlite3.Connection, table: str, after: int, upto: int, order: str) -> Iterator[Any]:
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? AND rowid <= ? ORDER BY rowid {order}"
    with suppress(sqlite3.DatabaseError):
        yield from (row for row in old.execute(query, (after, upto)) if after < row[0] <= upto)
