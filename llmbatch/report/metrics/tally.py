"""Counts attempts by tenant, model and status, in memory that does not grow with the job."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from llmbatch.report.latency import Latencies
from llmbatch.store import ledger
from llmbatch.store.journal import Attempt

MOST_SERIES, MOST_CAUSES = 10_000, 20
OTHER_TENANTS, OTHER_CAUSES = "(other)", "other"
CODE = re.compile(r"[A-Za-z0-9_]{1,48}")


class Labels(NamedTuple):
    tenant: str
    model: str
    status: str


@dataclass(slots=True)
class Figures:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    known_cost_usd: float = 0.0
    unpriced_requests: int = 0
    unconfirmed_usd: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)
    latencies: Latencies = field(default_factory=Latencies)

    def merge(self, other: "Figures") -> None:
        for name in SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.errors.update(dict(other.errors))
        self.latencies.merge(other.latencies)


SUMS = Figures.__slots__[:-2]


class Tally:
    """One thread adds to it, and any may read it."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str, str], Figures] = {}

    def add(self, attempts: Iterable[Attempt]) -> None:
        series = self._series
        for attempt in attempts:
            labels = attempt.tenant, attempt.model, attempt.status
            figures = series.get(labels) or self._begin(*labels)
            figures.requests += 1
            figures.input_tokens += attempt.input_tokens
            figures.cached_tokens += attempt.cached_tokens
            figures.output_tokens += attempt.output_tokens
            if attempt.cost_usd is None:
                figures.unpriced_requests += 1
            else:
                figures.known_cost_usd += attempt.cost_usd
            if attempt.unconfirmed_usd:
                figures.unconfirmed_usd += attempt.unconfirmed_usd
            if attempt.code:
                cause, errors = plain_code(attempt.code), figures.errors
                errors[cause if cause in errors or len(errors) < MOST_CAUSES else OTHER_CAUSES] += 1
            if (seconds := ledger.latency(attempt)) is not None:
                figures.latencies.add(seconds)

    def series(self) -> list[tuple[Labels, Figures]]:
        return [(Labels._make(labels), figures) for labels, figures in sorted(self._series.copy().items())]

    def _begin(self, tenant: str, model: str, status: str) -> Figures:
        tenant = tenant if len(self._series) < MOST_SERIES else OTHER_TENANTS
        return self._series.setdefault((tenant, model, status), Figures())


def plain_code(code: str) -> str:
    """A server chooses its error codes. One that is more than a word may quote a prompt."""
    return code if CODE.fullmatch(code) else OTHER_CAUSES
