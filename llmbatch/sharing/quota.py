"""Stated limits, and the pause after a 429, for all runners together.

Redis keeps one time for each limit: when the requests granted so far will have drained.
"""

import math
import time
from collections.abc import Sequence

from llmbatch.limits.ceilings import SLACK, Ceiling
from llmbatch.limits.leases import Binds
from llmbatch.sharing.link import PREFIX, Link

ROUND_TRIPS_AHEAD, MOST_AHEAD = 4, 0.25  # quota taken early, so that a distant Redis does not set the pace
LOOK_SECONDS = 0.05  # another runner's pause is noticed this soon
RETRY_SECONDS = 0.5

CLOCK = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function busy_until(key) return math.max(tonumber(redis.call('GET', key) or 0), now) end
local function occupy(key, till)
    redis.call('SET', key, string.format('%.6f', till), 'PX', math.ceil((till - now) * 1000) + 1)
end
"""
# Charges every key its seconds if all have room, else none. Returns which, then each backlog in microseconds.
CLAIM = f"""{CLOCK}
local reply = {{1}}
for _, key in ipairs(KEYS) do
    if busy_until(key) - now > {SLACK} then reply[1] = 0 end
end
for i, key in ipairs(KEYS) do
    local seconds = reply[1] * ARGV[i]
    local till = busy_until(key) + seconds
    if seconds > 0 then occupy(key, till) end
    reply[i + 1] = math.ceil((till - now) * 1e6)
end
return reply
"""
PAUSE = f"{CLOCK} occupy(KEYS[1], math.max(busy_until(KEYS[1]), now + ARGV[1] + {SLACK}))"


class SharedPace:
    """What this runner knows of one limit: the seconds of it in hand, and when to ask for more."""

    def __init__(self, key: str, seconds_each: float) -> None:
        self.key = PREFIX + key
        self.seconds_each = seconds_each  # 0: it is only ever paused
        self.in_hand = 0.0
        self.busy_until = self.asked_at = -math.inf

    def shortfall(self, amount: float) -> float:
        return amount * self.seconds_each - self.in_hand

    def must_ask(self, amount: float, now: float) -> bool:
        return self.shortfall(amount) > 0 if self.seconds_each else now - self.asked_at > LOOK_SECONDS

    def delay(self, amount: float, now: float) -> float:
        return 0 if self.shortfall(amount) <= 0 < self.seconds_each else max(0, self.busy_until - now)

    async def spend(self, amount: float) -> None:
        self.in_hand -= amount * self.seconds_each


class SharedQuota:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._claim = link.redis.register_script(CLAIM)
        self._pause = link.redis.register_script(PAUSE)
        self._round_trip = 0.0

    def ceiling(self, name: str, rpm: float | None, tpm: float | None) -> Ceiling:
        paces = {
            binds: SharedPace(f"{binds}:{name}", (60 + 2 * SLACK) / limit)
            for binds, limit in ((Binds.RPM, rpm), (Binds.TPM, tpm))
            if limit
        }
        return Ceiling(tpm, paces)

    def pausable(self, name: str, ceiling: Ceiling) -> Ceiling:
        return Ceiling(ceiling.tpm, {**ceiling.paces, Binds.SERVER: SharedPace(f"pause:{name}", 0)})

    def pause(self, ceiling: Ceiling, seconds: float) -> None:
        pace = ceiling.paces[Binds.SERVER]
        assert isinstance(pace, SharedPace)
        if not self._link.down_since:
            with self._link.trying():
                self._pause([pace.key], [seconds])

    def claim(self, ceilings: Sequence[Ceiling], tokens: float, now: float) -> bool:
        """Takes room for one request under all of them, or under none: then one of them says how long to wait."""
        wanted = [
            (pace, amount)
            for ceiling in ceilings
            for _, pace, amount in ceiling.charges(tokens)
            if isinstance(pace, SharedPace) and pace.must_ask(amount, now)
        ]
        if not wanted:
            return True
        ahead = min(ROUND_TRIPS_AHEAD * self._round_trip, MOST_AHEAD)
        seconds = [pace.seconds_each and max(pace.shortfall(amount), ahead) for pace, amount in wanted]
        granted, backlogs = False, [(SLACK + RETRY_SECONDS) * 1e6] * len(wanted)
        began = time.monotonic()
        with self._link.trying():
            granted, *backlogs = self._claim([pace.key for pace, _ in wanted], seconds)
        ended = time.monotonic()
        self._round_trip = min(ended - began, 2 * self._round_trip or math.inf)  # one stall counts for little
        for (pace, _), taken, backlog in zip(wanted, seconds, backlogs, strict=True):
            pace.busy_until = ended + backlog / 1e6 - SLACK
            if granted:
                pace.in_hand += taken
                pace.asked_at = ended
        return bool(granted)
