"""What the ledger of attempts adds up to."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from llmbatch.store.journal import ANSWERED, Attempt
from llmbatch.store.state import BUSY_SECONDS, State

HOUR, DAY = 3600, 86_400
ATTEMPTS_A_THREAD, MOST_THREADS = 100_000, 4
# A refusal is quick and would flatter the latency. So would leaving out the attempts that timed out.
TIMED_OUT = "timeout"
IS_TIMED = f"latency IS NOT NULL AND (status = '{ANSWERED}' OR code = '{TIMED_OUT}')"

ATTEMPT_SUMS = {
    "requests": "count(*)",
    "answers": "sum(answers)",
    "input_tokens": "sum(input_tokens)",
    "cached_tokens": "sum(cached_tokens)",
    "cache_write_tokens": "sum(cache_write_tokens)",
    "output_tokens": "sum(output_tokens)",
    "reasoning_tokens": "sum(reasoning_tokens)",
    "known_cost_usd": "total(cost_usd)",
    "unpriced_requests": "count(*) - count(cost_usd)",
    "unconfirmed_requests": "count(unconfirmed_usd)",
    "unconfirmed_usd": "total(unconfirmed_usd)",
    "packing_saved_requests": "sum(answers - 1) FILTER (WHERE rows > 1)",
    "packing_saved_usd": "total(packing_saved_usd)",
    "prompt_cache_saved_usd": "total(prompt_cache_saved_usd)",
    "discount_saved_usd": "total(discount_saved_usd)",
}
REUSE_SUMS = {
    name: f"sum({name})" for name in ("cached_rows", "cache_saved_usd", "deduped_rows", "dedupe_saved_usd")
}


@dataclass
class Spend:
    requests: int = 0
    answers: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    known_cost_usd: float = 0.0
    unpriced_requests: int = 0
    unconfirmed_requests: int = 0
    unconfirmed_usd: float = 0.0
    cached_rows: int = 0
    cache_saved_usd: float = 0.0
    deduped_rows: int = 0
    dedupe_saved_usd: float = 0.0
    packing_saved_requests: int = 0
    packing_saved_usd: float = 0.0
    prompt_cache_saved_usd: float = 0.0
    discount_saved_usd: float = 0.0

    @property
    def cost_usd(self) -> float | None:
        """None when any request was billed at an unknown price."""
        return None if self.unpriced_requests else self.known_cost_usd

    @property
    def saved_usd(self) -> float:
        return float(sum(value for name, value in vars(self).items() if name.endswith("_saved_usd")))

    def add(self, names: Iterable[str], amounts: Iterable[float | None]) -> None:
        sums = vars(self)
        for name, amount in zip(names, amounts, strict=True):
            sums[name] += amount or 0


class Reused(NamedTuple):
    job: int
    at: float
    model: str
    tenant: str
    cached_rows: int
    cache_saved_usd: float
    deduped_rows: int
    dedupe_saved_usd: float


@dataclass(frozen=True)
class Scope:
    """A part of the ledger. Simulated and real jobs are never in the same one."""

    job: int | None = None
    since: float = 0
    simulated: bool = False
    server: str | None = None

    def where(self) -> str:
        """The condition. Its parameters are this scope's fields."""
        # The plus keeps SQLite from walking the index when it needs nearly every row.
        of_kind = "+job NOT IN (SELECT id FROM jobs WHERE simulated != :simulated)"
        tests = (
            of_kind if self.job is None else "job = :job",
            self.since and "at >= :since",
            self.server and "server = :server",
        )
        return " AND ".join(test for test in tests if isinstance(test, str))


def utc(at: float, pattern: str = "%F") -> str:
    """The ledger's days are those of UTC, like the providers'."""
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def spend_by(state: State, grouping: str | None, scope: Scope) -> dict[Any, Spend]:
    """By `job`, `model`, `tenant` or `day`, which is the Unix time at which it starts."""
    key = _period(DAY) if grouping == "day" else grouping
    groups = _sum_attempts(state, key, ATTEMPT_SUMS, scope)
    if not scope.server:  # a reused answer came from no server
        _add(
            groups, REUSE_SUMS, state.db.execute(_query("reuse", key, REUSE_SUMS, scope.where()), vars(scope))
        )
    return dict(sorted(groups.items()))


def spend_in(state: State, scope: Scope) -> Spend:
    return spend_by(state, None, scope)[None]


def cost_over_time(state: State, seconds: int, scope: Scope) -> dict[int, Spend]:
    """The cost alone, which is quicker to add up, by the Unix time at which each period starts."""
    sums = {name: ATTEMPT_SUMS[name] for name in ("known_cost_usd", "unpriced_requests")}
    return dict(sorted(_sum_attempts(state, _period(seconds), sums, scope).items()))


def answered_by_day(state: State, scope: Scope) -> dict[int, int]:
    """The requests that a provider counts."""
    where = f"{scope.where()} AND status = '{ANSWERED}'"
    return dict(state.db.execute(_query("attempts", _period(DAY), {"": "count(*)"}, where), vars(scope)))


def total(parts: Iterable[Spend]) -> Spend:
    whole = Spend()
    for part in parts:
        whole.add(vars(part), vars(part).values())
    return whole


def traffic(state: State, seconds: int, scope: Scope) -> list[tuple[int, int, int]]:
    """Each period's start, answered requests and tokens. Batches are left out: they have their own limits."""
    sums = {"requests": "count(*)", "tokens": "sum(input_tokens + output_tokens)"}
    where = f"{scope.where()} AND status = '{ANSWERED}' AND mode != 'batch'"
    return state.db.execute(_query("attempts", _period(seconds), sums, where), vars(scope)).fetchall()


def duration(state: State, job: int) -> float:
    """From a job's first attempt to its last."""
    ends = (
        f"(SELECT at FROM attempts WHERE job = :job ORDER BY id {way} LIMIT 1)" for way in ("DESC", "ASC")
    )
    return float(state.db.execute(f"SELECT {' - '.join(ends)}", {"job": job}).fetchone()[0] or 0)


def latency(attempt: Attempt) -> float | None:
    """The attempt's latency, if it is one that IS_TIMED."""
    return attempt.latency if attempt.status == ANSWERED or attempt.code == TIMED_OUT else None


def latencies(state: State, scope: Scope, every: int = 1) -> Iterator[float]:
    query = f"SELECT latency FROM attempts WHERE id % {every:d} = 0 AND {scope.where()} AND {IS_TIMED}"
    return (seconds for (seconds,) in state.db.execute(query, vars(scope)))


def p99(state: State, job: int) -> float | None:
    timed = f"FROM attempts WHERE job = :job AND {IS_TIMED}"
    query = f"SELECT latency {timed} ORDER BY latency DESC LIMIT 1 OFFSET (SELECT count(*) / 100 {timed})"
    found = state.db.execute(query, {"job": job}).fetchone()
    return found[0] if found else None


def attempts(state: State, job: int) -> Iterator[Attempt]:
    query = f"SELECT {', '.join(Attempt._fields)} FROM attempts WHERE job = ?"
    return map(Attempt._make, state.db.execute(query, (job,)))


def limits(state: State, job: int) -> tuple[float | None, float | None]:
    """The requests and tokens a minute that the job's servers allowed, over all its models."""
    rpm, tpm = state.db.execute("SELECT sum(rpm), sum(tpm) FROM limits WHERE job = ?", (job,)).fetchone()
    return rpm, tpm


def record_reuse(state: State, job: int, reuse: Iterable[Reused]) -> None:
    """A resumed job counts its reuse again, so this replaces what it said before."""
    with state.transaction() as db:
        db.execute("DELETE FROM reuse WHERE job = ?", (job,))
        db.executemany("INSERT INTO reuse VALUES (?, ?, ?, ?, ?, ?, ?, ?)", reuse)


def record_limits(
    state: State, job: int, limits: Iterable[tuple[str, str, float | None, float | None]]
) -> None:
    with state.transaction() as db:
        db.executemany(
            "INSERT OR REPLACE INTO limits VALUES (?, ?, ?, ?, ?)", [(job, *row) for row in limits]
        )


def _period(seconds: int) -> str:
    return f"CAST(at / {seconds:d} AS INTEGER) * {seconds:d}"


def _query(table: str, key: str | None, sums: dict[str, str], where: str) -> str:
    group_by = "GROUP BY 1" if key else ""
    return f"SELECT {key or 'NULL'}, {', '.join(sums.values())} FROM {table} WHERE {where} {group_by}"


def _add(groups: dict[Any, Spend], sums: dict[str, str], rows: Iterable[Any]) -> dict[Any, Spend]:
    for name, *amounts in rows:
        groups.setdefault(name, Spend()).add(sums, amounts)
    return groups


def _sum_attempts(state: State, key: str | None, sums: dict[str, str], scope: Scope) -> dict[Any, Spend]:
    """A long ledger is summed in parts, side by side: an index for it would slow every job's commits."""
    (last,) = state.db.execute("SELECT coalesce(max(id), 0) FROM attempts").fetchone()
    threads = min(last // ATTEMPTS_A_THREAD, os.cpu_count() or 1, MOST_THREADS)
    if threads < 2 or key == "job":  # jobs have an index
        return _add({}, sums, state.db.execute(_query("attempts", key, sums, scope.where()), vars(scope)))

    def part(number: int) -> list[Any]:
        ids = f"id > {last * number // threads} AND id <= {last * (number + 1) // threads}"
        with closing(sqlite3.connect(state.path, timeout=BUSY_SECONDS)) as db:
            return db.execute(
                _query("attempts", key, sums, f"{ids} AND {scope.where()}"), vars(scope)
            ).fetchall()

    with ThreadPoolExecutor(threads) as pool:
        return _add({}, sums, chain.from_iterable(pool.map(part, range(threads))))
