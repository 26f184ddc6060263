"""A copy of a bucket that the provider announces: what it said remained, less what was sent since."""

import math

from llmbatch.limits.leases import NOTHING, Announcement, Lease, Outcome, Unit

MINUTE, DAY = 60.0, 86_400.0
MARGIN_SECONDS = 0.08  # of refill are left unspent
BELIEF_SECONDS = 1.0  # of readings are needed to believe in more room than was expected
MEMORY = 0.98  # the weight that past readings keep at each new one


class Mirror:
    """Amounts passed in are estimated costs; `scale` turns them into the provider's own count."""

    def __init__(self, unit: Unit, share: float) -> None:
        self._caution = 1.0 if unit is Unit.REQUESTS else 1.1  # token counts are estimates
        self._share = share
        self.limit = self.rate = self._level = self._reserve = self._level_at = 0.0
        self._overflowed_at = self._opens_at = -math.inf
        self.daily = False
        self.scale = 1.0
        self._reserved = self._used = self._charged = 0.0  # fading sums of tokens
        # The newest reading, and the lease that brought it.
        self.remaining = self.full_at = 0.0
        self._read_at, self._read_sent = -math.inf, NOTHING

    def ready_at(self, cost: float) -> float:
        """When the bucket will hold `cost`. One that never can is not waited for: the provider decides."""
        charge = cost * self.scale
        needed = charge * self._caution + self._reserve
        if needed <= self._level or charge > self.limit:
            return self._opens_at
        return max(self._opens_at, self._level_at + (min(needed, self.limit) - self._level) / self.rate)

    def spend(self, cost: float, now: float) -> None:
        charge = cost * self.scale
        if charge <= self.limit:
            level = self._level + (now - self._level_at) * self.rate
            if level > self.limit:
                level, self._overflowed_at = self.limit, now
            self._level, self._level_at = level - charge, now

    def read(self, said: Announcement, lease: Lease, outcome: Outcome, sent: float, now: float) -> None:
        """Headers describe the moment their request arrived, however late the reply."""
        unit, limit, remaining, seconds_to_full = said
        if lease.sent < self._read_sent:
            return
        then = lease.granted_at
        if unit is Unit.TOKENS and outcome is Outcome.ANSWERED:
            self._learn_scale(said, lease)
        period = MINUTE
        if seconds_to_full and seconds_to_full > MINUTE + 5:  # no minute's bucket takes so long to fill
            period = min(DAY, seconds_to_full * limit / max(1.0, limit - remaining))
        self.limit, self.remaining = limit, remaining
        self.rate = rate = limit / period
        self.daily = period > DAY / 12
        self.full_at = then + (seconds_to_full or period)
        self._reserve = (1 - self._share) * limit if self.daily else rate * MARGIN_SECONDS
        level = min(limit, remaining + (now - then) * rate - (sent - lease.sent[unit]) * self.scale)
        expected = self._level + (now - self._level_at) * rate
        if level > expected and not self.daily:  # to doubt a day's would stop the job with quota left
            # Bad news is believed at once, good news slowly: this request may have overtaken others,
            # or the refill since may have overflowed a full bucket.
            belief = 0 if self._overflowed_at > then else (then - self._read_at) / BELIEF_SECONDS
            level = expected + (level - expected) * belief if belief < 1 else level
        self._level = level if level > 0 else 0.0  # what did not fit was refused, and left no debt
        self._level_at, self._read_at, self._read_sent = now, then, lease.sent

    def shut(self, until: float) -> None:
        """A fixed window gives nothing back until it ends, and then everything."""
        self._level, self._level_at, self._opens_at = self.limit, until, until

    def read_as_spent(self, cost: float) -> bool:
        return self.remaining - self._reserve < cost * self.scale <= self.limit

    def _learn_scale(self, said: Announcement, lease: Lease) -> None:
        """Compares the fall between two readings with the estimates for what was sent between them."""
        refilled = self.remaining + (lease.granted_at - self._read_at) * self.rate
        if refilled < said.limit == self.limit:
            sent, before = lease.sent, self._read_sent
            reserved, used = sent[1] - before[1], sent[2] - before[2] + sent[3] - before[3]  # see Unit
            charged = refilled - said.remaining
        else:  # some refill may have overflowed, but the bucket lacks at least this request's charge
            _, reserved, prompt, output = lease.cost
            used, charged = prompt + output, min(reserved, said.limit - said.remaining)
        if 0 < used <= said.limit:
            self._reserved = self._reserved * MEMORY + reserved
            self._used = self._used * MEMORY + used
            self._charged = self._charged * MEMORY + charged
            self.scale = min(1.0, max(self._charged, self._used) / self._reserved)
