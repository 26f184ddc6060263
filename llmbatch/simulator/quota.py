"""Rate limits: buckets that refill continuously, shared by all models."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.exchange import Rejection
from llmbatch.simulator.ledger import DAY


class Reading(NamedTuple):
    """What the headers tell of one limit."""

    unit: str
    limit: int
    remaining: int
    seconds_to_refill: float

    @property
    def reset(self) -> str:
        return _duration(self.seconds_to_refill)


@dataclass(slots=True)
class _Bucket:
    unit: str
    title: str
    period: int
    limit: float = 0
    size: float = 0
    used: float = 0  # Kept in place of what remains, so that the limit can change at any time.

    def refill(self, seconds: float, limit: float | None, burst: float) -> None:
        self.used = max(0, self.used - seconds * self.limit / self.period) if limit else 0
        self.limit = limit or 0
        self.size = self.limit * burst / self.period

    def wait(self, amount: int) -> float:
        """An amount that no burst could hold has to wait for an untouched bucket."""
        return (self.used + min(amount, self.size) - self.size) * self.period / self.limit

    def reading(self) -> Reading:
        remaining = max(0, int(self.limit - self.used))
        return Reading(self.unit, math.ceil(self.limit), remaining, self.used * self.period / self.limit)


class Quota:
    def __init__(self, behaviour: Behaviour) -> None:
        self._behaviour = behaviour
        self._minute = _Bucket("requests", "requests per min (RPM)", 60)
        self._day = _Bucket("requests", "requests per day (RPD)", DAY)
        self._tokens = _Bucket("tokens", "tokens per min (TPM)", 60)
        self._at = 0.0

    def admit(self, tokens: int, now: float) -> None:
        """Charges one request, or raises its 429 and charges nothing."""
        behaviour = self._behaviour
        elapsed, self._at = max(0, now - self._at), now
        self._minute.refill(elapsed, behaviour.rpm, behaviour.burst)
        self._day.refill(elapsed, behaviour.rpd, DAY)
        self._tokens.refill(elapsed, behaviour.tpm, behaviour.burst)
        if 0 < self._tokens.limit < tokens:
            message = (
                f"Request too large on {self._tokens.title}: Limit {self._tokens.limit:.0f}, "
                f"Requested {tokens}. The input or output tokens must be reduced."
            )
            raise Rejection(429, "rate_limit_exceeded", message, "tokens")
        charges = ((self._minute, 1), (self._day, 1), (self._tokens, tokens))
        waits = [(bucket.wait(amount), bucket, amount) for bucket, amount in charges if bucket.limit]
        if waits and (longest := max(waits, key=lambda each: each[0]))[0] > 1e-6:
            raise self._throttled(*longest)
        for _, bucket, amount in waits:
            bucket.used += amount

    def charge(self, tokens: int) -> None:
        """For output that is counted once it is known."""
        if self._tokens.limit:
            self._tokens.used += tokens

    def readings(self) -> list[Reading]:
        """As at OpenAI, a daily limit takes over the requests headers, and the burst is never told."""
        requests = self._day if self._day.limit else self._minute
        return [each.reading() for each in (requests, self._tokens) if each.limit and self._behaviour.headers]

    def _throttled(self, wait: float, bucket: _Bucket, amount: int) -> Rejection:
        message, headers = f"Rate limit reached on {bucket.title}", {}
        if self._behaviour.headers:
            message += (
                f": Limit {bucket.limit:.0f}, Used {bucket.used:.0f}, Requested {amount}. "
                f"Please try again in {_duration(wait)}"
            )
            headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(math.ceil(wait * 1000))}
        return Rejection(429, "rate_limit_exceeded", f"{message}.", bucket.unit, headers)


def _duration(seconds: float) -> str:
    """As in OpenAI's headers: 0s, 120ms, 8.64s, 6m0s, 1h0m0s."""
    milliseconds = math.ceil(round(seconds * 1000, 3))
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return f"{hours}{minutes % 60}m{rest / 1000:g}s" if minutes else f"{rest / 1000:g}s"
