"""The limits that a user states. They hold in every minute, so there is next to no burst."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from aiolimiter import AsyncLimiter

from llmbatch.limits.leases import Binds, Wait

SLACK = 0.05  # seconds of quota that may be spent at once, to make up for a late timer
TICK = 0.002
DEPTH = 1e6  # deeper than any one request, so that `acquire` never has to wait


class Pacer(Protocol):
    def delay(self, amount: float, now: float) -> float:
        """0 if there is room now, else at least half of the time until there is."""

    async def spend(self, amount: float) -> None: ...


class LeakyBucket:
    """It counts in seconds of quota. A request goes once those before it have drained."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each = (60 + SLACK) / per_minute
        self._bucket = AsyncLimiter(DEPTH, DEPTH)

    def delay(self, amount: float, now: float) -> float:
        room = DEPTH - max(SLACK - amount * self._seconds_each, 2 * TICK)
        if self._bucket.has_capacity(room):
            return 0
        delay = TICK
        while not self._bucket.has_capacity(room - 2 * delay):
            delay *= 2
        return delay

    async def spend(self, amount: float) -> None:
        await self._bucket.acquire(min(amount * self._seconds_each, DEPTH - 1))


@dataclass(frozen=True)
class Ceiling:
    tpm: float | None
    paces: Mapping[Binds, Pacer]

    def charges(self, tokens: float) -> Iterator[tuple[Binds, Pacer, float]]:
        return ((binds, pace, tokens if binds is Binds.TPM else 1) for binds, pace in self.paces.items())

    def wait(self, tokens: float, now: float) -> Wait | None:
        for binds, pace, amount in self.charges(tokens):
            if delay := pace.delay(amount, now):
                return Wait(now + delay, binds)
        return None

    async def spend(self, tokens: float) -> None:
        for _, pace, amount in self.charges(tokens):
            await pace.spend(amount)


def ceiling(rpm: float | None, tpm: float | None) -> Ceiling:
    limits = ((Binds.RPM, rpm), (Binds.TPM, tpm))
    return Ceiling(tpm, {binds: LeakyBucket(limit) for binds, limit in limits if limit})
