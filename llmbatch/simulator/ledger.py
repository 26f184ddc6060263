"""What was answered and what it cost."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

DAY = 86_400


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    cached: float
    output: float


# Every model costs what gpt-4.1-mini or text-embedding-3-small does.
PRICES = {"completions": Price(0.40, 0.10, 1.60), "embeddings": Price(0.02, 0.02, 0)}


@dataclass(slots=True)
class Stats:
    requests: int = 0
    answered: int = 0  # Texts: packed items, embedding inputs and batch lines count singly.
    throttled: int = 0
    faults: int = 0
    repeats: int = 0  # Those of `answered` whose text had been answered before.
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    billed_usd: float = 0
    peak_in_flight: int = 0
    seconds: float = 0


@dataclass(slots=True)
class Usage:
    input_tokens: int = 0  # Includes the two below.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    usd: float = 0

    def add(self, other: "Usage") -> None:
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.output_tokens += other.output_tokens
        self.requests += other.requests
        self.usd += other.usd


class Account(NamedTuple):
    product: str
    model: str
    tier: str  # "default", "flex" or "batch"


class Ledger:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.stats = Stats()
        self.requests_billed = 0
        self.days: defaultdict[int, defaultdict[Account, Usage]] = defaultdict(lambda: defaultdict(Usage))
        self._clock = clock
        self._seen: set[int] = set()

    def bill(self, account: Account, usage: Usage, texts: list[str]) -> None:
        """Prices `usage` and records it."""
        price = PRICES[account.product]
        usage.requests = 1
        share = 1 if account.tier == "default" else 0.5
        usage.usd = (
            (usage.input_tokens - usage.cached_tokens) * price.input * share
            + usage.cached_tokens * price.cached * (1 if account.tier == "batch" else share)
            + usage.output_tokens * price.output * share
        ) / 1e6
        self.days[int(self._clock() // DAY)][account].add(usage)
        self.requests_billed += 1
        self._seen.update(map(hash, texts))
        stats = self.stats
        stats.answered += len(texts)
        stats.repeats = stats.answered - len(self._seen)
        stats.input_tokens += usage.input_tokens
        stats.cached_tokens += usage.cached_tokens
        stats.output_tokens += usage.output_tokens
        stats.billed_usd += usage.usd
