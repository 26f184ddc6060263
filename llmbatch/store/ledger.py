"""What the ledger of attempts adds up to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from llmbatch.store import totals
from llmbatch.store.journal import ANSWERED, Attempt
from llmbatch.store.state import State

HOUR, DAY = 3600, 86_400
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
    "unbounded_requests": "count(*) FILTER (WHERE unconfirmed_usd = 0)",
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
    unbounded_requests: int = 0  # unconfirmed, with no price or output cap to bound their cost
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
        others = "(SELECT id FROM jobs WHERE simulated != :simulated)"
        of_kind = f"(NOT EXISTS {others} OR +job NOT IN {others})"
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
        reuse = totals.Question("reuse", key, list(REUSE_SUMS.values()), scope.where(), vars(scope))
        _add(groups, REUSE_SUMS, reuse.ask(state.db))
    return dict(sorted(groups.items()))


def spend_in(state: State, scope: Scope) -> Spend:
    return spend_by(state, None, scope)[None]


def cost_over_time(state: State, seconds: int, scope: Scope) -> dict[int, Spend]:
    """The cost alone, which is quicker to add up, by the Unix time at which each period starts."""
    return _sum_attempts(state, _period(seconds), _sums("known_cost_usd", "unpriced_requests"), scope)


def answered_by_day(state: State, scope: Scope) -> dict[int, int]:
    """The requests that a provider counts."""
    days = _sum_attempts(state, _period(DAY), _sums("requests"), scope, f"status = '{ANSWERED}'")
    return {day: spend.requests for day, spend in days.items()}


def total(parts: Iterable[Spend]) -> Spend:
    whole = Spend()
    for part in parts:
        whole.add(vars(part), vars(part).values())
    return whole


def traffic(state: State, seconds: int, scope: Scope) -> dict[int, Spend]:
    """Each period's answered requests and their tokens. Batches are left out: they have their own limits."""
    only = f"status = '{ANSWERED}' AND mode != 'batch'"
    return _sum_attempts(
        state, _period(seconds), _sums("requests", "input_tokens", "output_tokens"), scope, only
    )


def duration(state: State, job: int) -> float:
    """From a job's first attempt to its last."""
    first, last = totals.ends(state, "at", job)
    return float(last - first)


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


def record_reuse(state: State, job: int, reuse: Iterable[Reused]) -> None:
    """A resumed job counts its reuse again, so this replaces what it said before."""
    with state.transaction() as db:
        db.execute("DELETE FROM reuse WHERE job = ?", (job,))
        db.executemany("INSERT INTO reuse VALUES (?, ?, ?, ?, ?, ?, ?, ?)", reuse)


def _sums(*names: str) -> dict[str, str]:
    return {name: ATTEMPT_SUMS[name] for name in names}


def _period(seconds: int) -> str:
    return f"CAST(at / {seconds:d} AS INTEGER) * {seconds:d}"


def _add(groups: dict[Any, Spend], sums: dict[str, str], rows: Iterable[Any]) -> dict[Any, Spend]:
    for name, *amounts in rows:
        groups.setdefault(name, Spend()).add(sums, amounts)
    return groups


def _sum_attempts(
    state: State, key: str | None, sums: dict[str, str], scope: Scope, only: str = "TRUE"
) -> dict[Any, Spend]:
    question = totals.Question(
        "attempts", key, list(sums.values()), f"{scope.where()} AND {only}", vars(scope)
    )
    return _add({}, sums, totals.in_parts(state, question, scope.job))
