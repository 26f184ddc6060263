"""Adds up a long ledger quickly without an index, which would slow every job's commits."""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from llmbatch.store.state import BUSY_SECONDS, State

ATTEMPTS_A_PART, MOST_THREADS = 50_000, 4


class Question(NamedTuple):
    """Each row of its answer is a value of the key, then the sums for that value."""

    table: str
    key: str | None
    sums: Sequence[str]
    where: str
    parameters: Mapping[str, Any]

    def ask(self, db: sqlite3.Connection) -> list[Any]:
        group_by = "GROUP BY 1" if self.key else ""
        columns = ", ".join([self.key or "NULL", *self.sums])
        query = f"SELECT {columns} FROM {self.table} WHERE {self.where} {group_by}"
        return db.execute(query, self.parameters).fetchall()


def in_parts(state: State, question: Question, job: int | None) -> list[Any]:
    """Sums stretches of the attempts side by side, so a key may come up once for each."""
    first, last = ends(state, "id", job)
    if last - first < ATTEMPTS_A_PART:
        return question.ask(state.db)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        parts = pool.map(partial(_part, state, question, last), range(first, last + 1, ATTEMPTS_A_PART))
        return [row for part in parts for row in part]


def ends(state: State, column: str, job: int | None) -> tuple[Any, Any]:
    """Its value in the first attempt and in the last, or 0 if there is none."""
    attempts = "attempts" if job is None else f"attempts WHERE job = {job:d}"
    query = f"SELECT {column} FROM {attempts} ORDER BY id {{}} LIMIT 1"
    first, last = (state.db.execute(query.format(way)).fetchone() or [0] for way in ("ASC", "DESC"))
    return first[0], last[0]


def _part(state: State, question: Question, last: int, start: int) -> list[Any]:
    """Grouping sorts, which doubles the work, so it is skipped where a stretch turns out to have one key."""
    key, end = question.key, min(start + ATTEMPTS_A_PART - 1, last)
    part = question._replace(where=f"id BETWEEN {start} AND {end} AND {question.where}")
    with closing(sqlite3.connect(state.path, timeout=BUSY_SECONDS)) as db:
        probe = f"SELECT DISTINCT {key} FROM attempts WHERE id BETWEEN {start} AND {start} + 20 OR id = {end}"
        if key and len(seen := db.execute(probe).fetchall()) == 1:
            counts = ("count(*)", f"total({key} != :seen)")
            whole = part._replace(
                key=None, sums=[*counts, *part.sums], parameters={**part.parameters, "seen": seen[0][0]}
            )
            [(_, attempts, others, *sums)] = whole.ask(db)
            if not others:
                return [(seen[0][0], *sums)] if attempts else []
        return part.ask(db)
