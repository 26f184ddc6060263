"""One spend cap for all the parts of a job."""

from llmbatch.limits.spend import Budget
from llmbatch.sharing.link import JOB_SECONDS, PREFIX, Link

# Enters what was settled, then reserves more if it fits. Returns whether, the spend, and the seconds of calm.
# A spend below the last one seen means that Redis came back empty, or from a snapshot.
UPDATE = """
if tonumber(redis.call('HGET', KEYS[1], 'spent') or -1) < ARGV[5] - 1e-9 then
    redis.call('DEL', KEYS[1])
    return nil
end
local cap, cost, released, wanted = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local now = tonumber(redis.call('TIME')[1])
local spent = redis.call('HINCRBYFLOAT', KEYS[1], 'spent', cost)
local reserved = redis.call('HINCRBYFLOAT', KEYS[1], 'reserved', -released)
local fits = wanted > 0 and spent + reserved + wanted <= cap
if fits then redis.call('HINCRBYFLOAT', KEYS[1], 'reserved', wanted) end
if fits or released > 0 then redis.call('HSET', KEYS[1], 'changed', now) end
return {fits and 1 or 0, spent, now - (redis.call('HGET', KEYS[1], 'changed') or now)}
"""


class SharedBudget(Budget):
    """What a dead worker had reserved stays reserved, since it may have been billed."""

    def __init__(self, link: Link, name: str, own: Budget, longest_attempt: float) -> None:
        super().__init__(own.cap, own.spent)
        self._link, self._key = link, f"{PREFIX}spend:{name}"
        self._script = link.redis.register_script(UPDATE)
        self._longest_attempt = longest_attempt
        self._seen = self._in_hand = self._unsent_cost = self._unsent_release = 0.0
        self._calm_seconds = 0
        self.is_lost = False  # Redis has forgotten it, and nothing more fits

    def open(self) -> None:
        with self._link.needed(), self._link.redis.pipeline() as commands:
            commands.hset(self._key, mapping={"spent": self.spent, "reserved": 0})
            commands.expire(self._key, JOB_SECONDS)
            commands.execute()

    def could_afford(self, worst_case: float) -> bool:
        """After a calm longer than any attempt, no reservation will ever be released."""
        return super().could_afford(worst_case) and self._calm_seconds <= self._longest_attempt

    def has_room(self, worst_case: float) -> bool:
        if self._in_hand < worst_case:
            self._update(worst_case)
        return self._in_hand >= worst_case

    def reserve(self, worst_case: float) -> None:
        self._in_hand -= worst_case

    def settle(self, worst_case: float, cost: float) -> None:
        self._unsent_cost += cost
        self._unsent_release += worst_case

    def flush(self) -> None:
        if self._unsent_cost or self._unsent_release or self._in_hand:
            self._update(0.0)

    def _update(self, wanted: float) -> None:
        # A release is never repeated: if its reply is lost, the cap errs on the safe side.
        release, self._unsent_release, self._in_hand = self._unsent_release + self._in_hand, 0.0, 0.0
        with self._link.trying():
            reply = self._script([self._key], [self.cap, self._unsent_cost, release, wanted, self._seen])
            if reply is None:
                self.is_lost = True
                return
            fits, spent, self._calm_seconds = reply
            self.spent = self._seen = float(spent)
            self._unsent_cost, self._in_hand = 0.0, wanted * fits
