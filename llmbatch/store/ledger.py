"""What the ledger of attempts adds up to."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from llmbatch.store.state import State

GROUPINGS = {"job": "job", "model": "model", "tenant": "tenant", "day": "CAST(at / 86400 AS INTEGER)"}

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
        return float(sum(value for name, value in asdict(self).items() if name.endswith("_saved_usd")))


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

    def where(self) -> str:
        if self.job is not None:
            return f"job = {self.job:d} AND at >= {self.since!r}"
        # The plus keeps SQLite from walking the index when it needs nearly every row.
        return f"+job IN (SELECT id FROM jobs WHERE simulated = {self.simulated:d}) AND at >= {self.since!r}"


def spend_by(state: State, grouping: str | None, scope: Scope) -> dict[Any, Spend]:
    groups: dict[Any, Spend] = {}
    key, group_by = (GROUPINGS[grouping], "GROUP BY 1") if grouping else ("NULL", "")
    for table, sums in (("attempts", ATTEMPT_SUMS), ("reuse", REUSE_SUMS)):
        query = f"SELECT {key}, {', '.join(sums.values())} FROM {table} WHERE {scope.where()} {group_by}"
        for name, *values in state.db.execute(query):
            spend = groups.setdefault(name, Spend())
            for column, value in zip(sums, values, strict=True):
                setattr(spend, column, value or getattr(spend, column))
    return dict(sorted(groups.items()))


def spend_in(state: State, scope: Scope) -> Spend:
    return spend_by(state, None, scope)[None]


def total(parts: Iterable[Spend]) -> Spend:
    whole = Spend()
    for part in parts:
        for column in fields(Spend):
            setattr(whole, column.name, getattr(whole, column.name) + getattr(part, column.name))
    return whole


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
