"""The limits that a user states. They hold in every minute, so there is next to no burst."""

from aiolimiter import AsyncLimiter

from llmbatch.limits.leases import Binds, Wait

SLACK = 0.05  # seconds of quota that may be spent at once, to make up for a late timer
TICK = 0.002
DEPTH = 1e6  # deeper than any one request, so that `acquire` never has to wait


class Pace:
    """A leaky bucket that counts in seconds of quota. A request goes once those before it have drained."""

    def __init__(self, per_minute: float) -> None:
        self.per_minute = per_minute
        self._seconds_each = (60 + SLACK) / per_minute
        self._bucket = AsyncLimiter(DEPTH, DEPTH)

    def delay(self, amount: float) -> float:
        """0 if there is room now, else at least half of the time until there is."""
        room = DEPTH - max(SLACK - amount * self._seconds_each, 2 * TICK)
        if self._bucket.has_capacity(room):
            return 0
        delay = TICK
        while not self._bucket.has_capacity(room - 2 * delay):
            delay *= 2
        return delay

    async def spend(self, amount: float) -> None:
        await self._bucket.acquire(min(amount * self._seconds_each, DEPTH - 1))


class Ceiling:
    def __init__(self, rpm: float | None, tpm: float | None) -> None:
        self.rpm, self.tpm = rpm, tpm
        self._requests = Pace(rpm) if rpm else None
        self._tokens = Pace(tpm) if tpm else None

    def wait(self, tokens: float, now: float) -> Wait | None:
        if self._requests and (delay := self._requests.delay(1)):
            return Wait(now + delay, Binds.RPM)
        if self._tokens and (delay := self._tokens.delay(tokens)):
            return Wait(now + delay, Binds.TPM)
        return None

    async def spend(self, tokens: float) -> None:
        if self._requests:
            await self._requests.spend(1)
        if self._tokens:
            await self._tokens.spend(tokens)


def ceiling(rpm: float | None, tpm: float | None) -> Ceiling | None:
    return Ceiling(rpm, tpm) if rpm or tpm else None
