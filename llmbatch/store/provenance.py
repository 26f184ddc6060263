"""What it took to get some stored answers, whichever jobs bought them."""

from collections.abc import Iterable
from dataclasses import dataclass

from llmbatch.providers.failures import Kind
from llmbatch.store import ledger
from llmbatch.store.cache import index_answers
from llmbatch.store.limits import limits_of
from llmbatch.store.state import State

NEWEST_BUYER = """
SELECT a.job FROM answer_index i CROSS JOIN answers a ON a.id = i.answer
WHERE i.prefix = substr(:key, 1, 8) AND a.key = :key ORDER BY a.id DESC LIMIT 1
"""
TRAFFIC = """
SELECT count(*), total(latency), coalesce(max(at + coalesce(latency, 0)) - min(at), 0)
FROM attempts WHERE job = ? AND status != ?
"""


@dataclass(frozen=True)
class Effort:
    """For each answer, with its share of the attempts that were wasted."""

    cost_usd: float | None
    requests: float
    input_tokens: float
    output_tokens: float
    seconds_in_flight: float
    seconds: float
    # The limits that applied.
    rpm: float | None
    tpm: float | None


def effort_behind(state: State, keys: Iterable[bytes]) -> Effort | None:
    index_answers(state)
    buyers = sorted({job for key in keys for (job,) in state.db.execute(NEWEST_BUYER, {"key": key})})
    spend = ledger.total(ledger.spend_in(state, ledger.Scope(job)) for job in buyers)
    if not spend.answers:
        return None
    traffic = (state.db.execute(TRAFFIC, (job, Kind.THROTTLED.value)).fetchone() for job in buyers)
    requests, in_flight, seconds = (sum(column) / spend.answers for column in zip(*traffic, strict=True))
    return Effort(
        spend.cost_usd and spend.cost_usd / spend.answers,
        requests,
        spend.input_tokens / spend.answers,
        spend.output_tokens / spend.answers,
        in_flight,
        seconds,
        *limits_of(state, buyers[-1]),
    )
