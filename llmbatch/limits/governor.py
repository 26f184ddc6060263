"""Decides when the next attempt may go to one model on one server.

Three things must have room: the window of requests in flight, the mirror of each bucket that the
provider announces, and the pace of each unit that has drawn a 429.
"""

import math
from collections import deque
from statistics import median

from llmbatch.limits.concurrency import Concurrency
from llmbatch.limits.leases import (
    NOTHING,
    Amounts,
    Announcement,
    Binds,
    Demand,
    Feedback,
    Lease,
    Outcome,
    Unit,
    Wait,
)
from llmbatch.limits.mirror import Mirror
from llmbatch.limits.pace import Pace
from llmbatch.limits.strays import Strays, Verdict
from llmbatch.limits.tokens import TokenEstimate

PACE_OF_ANNOUNCED = 0.995  # an exact pace would be refused whenever the network delayed a request
BINDS = (Binds.RPM, Binds.TPM, Binds.TPM, Binds.TPM)  # indexed by Unit
WINDOW_IS_FULL = Wait(math.inf, Binds.CONCURRENCY)
ANSWERED, THROTTLED = Outcome.ANSWERED, Outcome.THROTTLED  # an enum is slow to look in for every request


class Governor:
    def __init__(self, *, share: float, max_in_flight: int, timeout: float, few_slots: bool = False) -> None:
        self.day_spent_until: float | None = None
        self._share = share
        self._concurrency = Concurrency(max_in_flight, timeout, few_slots=few_slots)
        self._estimate = TokenEstimate()
        self._mirrors: dict[Unit, Mirror] = {}
        self._paces: dict[Unit, Pace] = {}
        self._strays = Strays()
        self._sent = NOTHING
        self._recent_costs: deque[Amounts] = deque(maxlen=31)

    @property
    def in_flight(self) -> int:
        return self._concurrency.in_flight

    @property
    def window(self) -> int:
        return self._concurrency.window

    @property
    def rpm(self) -> float | None:
        return self._per_minute(Unit.REQUESTS)

    @property
    def tpm(self) -> float | None:
        return self._per_minute(Unit.TOKENS) or self._per_minute(Unit.INPUT_TOKENS)

    def tokens(self, demand: Demand) -> float:
        """What the provider is expected to charge against its token limit."""
        _, reserved, prompt, output = self._estimate.cost(demand)
        if mirror := self._mirrors.get(Unit.TOKENS):
            return reserved * mirror.scale
        return prompt + output if Unit.OUTPUT_TOKENS in self._mirrors else reserved

    def wait(self, demand: Demand, now: float) -> Wait | None:
        """None if there is room now."""
        concurrency = self._concurrency
        if concurrency.in_flight >= concurrency.window:
            return WINDOW_IS_FULL
        until, binds = concurrency.ramp.next_at, WINDOW_IS_FULL.binds
        if self._mirrors or self._paces:
            cost = self._estimate.cost(demand)
            for unit, mirror in self._mirrors.items():
                if (ready_at := mirror.ready_at(cost[unit])) > until:
                    until, binds = ready_at, BINDS[unit]
                    if mirror.daily and ready_at > now and not concurrency.in_flight:
                        self.day_spent_until = max(ready_at, mirror.full_at)
            for unit, pace in self._paces.items():
                if (ready_at := pace.ready_at(cost[unit])) > until:
                    until, binds = ready_at, BINDS[unit]
        return Wait(until, binds) if until > now else None

    def grant(self, demand: Demand, now: float) -> Lease:
        cost, sent = self._estimate.cost(demand), self._sent
        self._sent = sent = sent[0] + 1, sent[1] + cost[1], sent[2] + cost[2], sent[3] + cost[3]
        self._recent_costs.append(cost)
        if self._mirrors or self._paces:
            for unit, mirror in self._mirrors.items():
                mirror.spend(cost[unit], now)
            for unit, pace in self._paces.items():
                pace.spend(cost[unit], now)
        lease = Lease(demand, now, cost, sent)
        self._concurrency.enter(lease)
        return lease

    def settle(self, lease: Lease, feedback: Feedback, now: float) -> None:
        outcome = feedback.outcome
        if outcome is ANSWERED:
            self._estimate.learn(lease.demand, feedback)
        for said in feedback.announcements:
            unit = said.unit
            mirror = self._mirrors.get(unit) or self._new_mirror(said, lease, now)
            mirror.read(said, lease, outcome, self._sent[unit], now)
            if mirror.daily and mirror.read_as_spent(lease.cost[unit]):
                self.day_spent_until = mirror.full_at
            if pace := self._paces.get(unit):
                pace.ceiling = self._ceiling(unit)
        if outcome is THROTTLED:
            self._throttled(lease, feedback, now)
        self._concurrency.leave(lease, outcome, now)

    def restart(self) -> None:
        """Ramp up again after an outage."""
        self._concurrency.restart()

    def _throttled(self, lease: Lease, feedback: Feedback, now: float) -> None:
        verdict, culprit = self._judge(lease, feedback, now), self._culprit(feedback)
        if verdict is Verdict.WALL and culprit not in self._paces:
            self._new_pace(culprit, now)
        for unit, pace in self._paces.items():
            pace.refund(lease.cost[unit])
            if verdict is Verdict.TRIAL:
                pace.sprint(now - lease.granted_at, now)
            elif verdict is Verdict.WALL and unit is culprit:
                pace.typical = self._typical(unit)
                pace.meet_wall(lease.granted_at, feedback.retry_after, now)

    def _judge(self, lease: Lease, feedback: Feedback, now: float) -> Verdict | None:
        """None when a fixed window is spent: its mirror waits that out, and no pace is needed."""
        wait = feedback.retry_after
        spent = [said for said in feedback.announcements if _explains(said, lease)]
        for said in spent:
            if wait and _is_fixed_window(said, lease, wait):
                self._mirrors[said.unit].shut(now + wait)
                return None
        if spent:
            return Verdict.WALL
        return self._strays.judge(lease.sent[Unit.REQUESTS], lease.granted_at, wait, now)

    def _culprit(self, feedback: Feedback) -> Unit:
        """The limit behind a 429: of those its body allows, the one with the emptiest bucket."""
        named = feedback.throttled_by
        suspects = [
            (mirror.remaining / mirror.limit, unit)
            for unit, mirror in self._mirrors.items()
            if named in (None, BINDS[unit]) and not mirror.daily
        ]
        if suspects:
            return min(suspects)[1]
        return Unit.TOKENS if named is Binds.TPM else Unit.REQUESTS

    def _new_mirror(self, said: Announcement, lease: Lease, now: float) -> Mirror:
        unit = said.unit
        self._concurrency.promise(said.limit / 60 / min(said.limit, max(1, lease.cost[unit])))
        if self._share < 1 and unit not in self._paces:
            self._new_pace(unit, now)
        mirror = self._mirrors[unit] = Mirror(unit, self._share)
        return mirror

    def _new_pace(self, unit: Unit, now: float) -> None:
        pace = Pace(
            self._sent[unit], self._typical(unit), self._share, now, of_requests=unit is Unit.REQUESTS
        )
        self._paces[unit] = pace
        pace.ceiling = self._ceiling(unit)

    def _typical(self, unit: Unit) -> float:
        return median(cost[unit] for cost in self._recent_costs) or 1

    def _ceiling(self, unit: Unit) -> float:
        mirror = self._mirrors.get(unit)
        if mirror is None or mirror.daily:
            return math.inf
        return mirror.rate / mirror.scale * min(self._share, PACE_OF_ANNOUNCED)

    def _per_minute(self, unit: Unit) -> float | None:
        mirror, pace = self._mirrors.get(unit), self._paces.get(unit)
        if mirror and not mirror.daily:
            return mirror.rate * 60
        return pace.limit * 60 if pace and pace.limit < math.inf else None


def _explains(said: Announcement, lease: Lease) -> bool:
    """Whether a bucket was too low for a request. The length of an answer is only a guess."""
    return said.remaining < lease.cost[said.unit] * (2 if said.unit is Unit.OUTPUT_TOKENS else 1)


def _is_fixed_window(said: Announcement, lease: Lease, wait: float) -> bool:
    """Room comes only when the whole bucket does, later than a refill would bring it. Times are rounded."""
    refill_seconds = 60 * lease.cost[said.unit] / said.limit
    return wait > refill_seconds + 2 and abs((said.seconds_to_full or 0) - wait) < 1
