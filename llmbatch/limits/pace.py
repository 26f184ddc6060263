"""An even rate of sending, learned from 429s, for the limits that headers do not show.

A wall of 429s pauses everyone. The limit then lies between the rate that was accepted and the rate that
was refused. The pace resumes between the two, climbs back to the refused rate in one step, and
from there climbs ever faster until it meets the next wall.
"""

import math

from llmbatch.limits.climbs import Climb, Sprint
from llmbatch.limits.pauses import SHORTEST_PAUSE, Pauses
from llmbatch.limits.runs import Runs

CATCH_UP_SECONDS = 0.05  # a sender that wakes late may make up this much
IDLE_SECONDS = 1.0  # one later than this had nothing to send, or no room in the window

# Resuming.
UNDERSHOOT, BURST_MARGIN = 0.98, 1.2
NARROWEST, WIDEST = 1.01, 10.0  # the gap: the refused rate over the accepted one
HEAD_START = 0.4  # the share of that gap that is made up at once
FAIR_TURNS = 30  # a smaller sample is made up to this many at the announced rate, and fixes no share
SHARE_SECONDS = 600  # a share of a probed limit is kept to for this long, then the limit is probed again

# Climbing. A step takes at least this many turns and seconds, but less while the pace is a young guess.
REQUEST_STEP_TURNS, TOKEN_STEP_TURNS = 120, 48
STEP_SECONDS, FIRST_STEP_TURNS = 6.0, 12
SPRINT = 4  # times the pace
CLEAR_TURNS = 15  # a sprint that gets this far began with room to spare


class Pace:
    """A turn is the time that a typical request's cost takes at the pace."""

    def __init__(self, sent: float, typical: float, share: float, now: float, *, of_requests: bool) -> None:
        self.ceiling = math.inf  # the most that the announced limit allows
        self.limit = math.inf  # the provider's rate, as probed
        self.typical = typical
        self._share = share
        self._step_turns = REQUEST_STEP_TURNS if of_requests else TOKEN_STEP_TURNS
        self._pauses = Pauses(of_requests=of_requests)
        self._runs = Runs(sent, now)
        self._born_at = now
        self._rate = self._refused_rate = math.inf
        self._sustained = 0.0  # by the latest run
        self._refused = 0.0  # by the latest wall
        self._rise: Climb | Sprint | None = None
        self._paid_at = self._paused_until = -math.inf
        self._wary_seconds = 0.0

    @property
    def rate(self) -> float:
        if self._rate < self.ceiling or (self._share == 1 and isinstance(self._rise, Sprint)):
            return self._rate
        return self.ceiling

    def ready_at(self, cost: float) -> float:
        """A request pays up to a turn before it goes and the rest after, so a large one does not starve."""
        if not self._runs.length:
            return self._paused_until
        turn = min(cost, self.typical) / self.rate
        return self._paid_at + max(turn, self._wary_seconds / self._runs.length)

    def spend(self, cost: float, now: float) -> None:
        due = self.ready_at(cost) if self._runs.length else now
        cost = self._payable(cost)
        self._runs.extend(cost, now)
        on_time = now <= due + CATCH_UP_SECONDS
        if now > due + IDLE_SECONDS:
            self._runs.skip(now - due)
        self._paid_at = (due if on_time else now) + max(0, cost - self.typical) / self.rate
        if isinstance(rise := self._rise, Sprint):
            self._rate = rise.rate_at(now)
        elif rise and on_time and self._rate < self.ceiling:  # idling proves nothing
            self._rate = rise.after_turn(cost / self._rate, now)

    def refund(self, cost: float) -> None:
        cost = self._payable(cost)
        self._runs.accepted -= cost
        self._paid_at -= cost / self.rate

    def sprint(self, round_trip: float, now: float) -> None:
        """Goes so fast that a limit, if there is one, refuses the next few requests."""
        self._rate = max(SPRINT * self.rate, self.typical / (1.2 * round_trip + 0.001))
        self._rise = Sprint(self._rate, now, self._runs.accepted)
        self._wary_seconds, self.limit = 0.0, math.inf
        self._paid_at = now - self.typical / self._rate

    def meet_wall(self, sent_at: float, retry_after: float | None, now: float) -> None:
        sprint = self._rise if isinstance(self._rise, Sprint) else None
        if sprint and (sprinted := self._runs.accepted - sprint.accepted_before) > CLEAR_TURNS * self.typical:
            self._runs, self._born_at = Runs(sprinted, now), now  # what was measured before was not the limit
        runs, length = self._runs, self._runs.length
        if runs.end(sent_at, now):
            self._sustained = 0.0
            if not runs.wall_stands:
                self._refused = 0.0
                if not sprint:
                    self._refused_rate = self.rate
                    self._sustained = self._least_limit(length)
            # A run that may well be refused starts slowly enough for a 429 to come back first.
            doubtful = runs.wall_stands or runs.only_a_burst
            self._wary_seconds = min(1.0, 1.2 * (now - sent_at)) if doubtful else 0.0
        self._refused += self.typical
        if runs.only_a_burst or runs.wall_stands:  # the pace tells little; the refused may have counted
            accepted, seconds = runs.sample(self.typical, now)
            self._refused_rate = (accepted + self._refused / 2) / seconds
        pause = self._pauses.seconds(runs, self.typical, self.ceiling, retry_after, now)
        self._paused_until = max(self._paused_until, now + pause)
        self._slow_down(now)

    def _payable(self, cost: float) -> float:
        """An outsize request of over a minute's quota is for the provider to judge, and leaves no debt."""
        return cost if cost < 20 * self.typical or cost < 60 * self.rate else self.typical

    def _least_limit(self, run_length: int) -> float:
        """A run outdoes the limit by no more than a burst, so a long one shows its pace to be nearly right."""
        burst_turns = BURST_MARGIN * max(1, self._runs.burst / self.typical)
        return self.rate * (1 - burst_turns / run_length) if self.rate < math.inf else 0.0

    def _slow_down(self, now: float) -> None:
        runs, announced = self._runs, self.ceiling < math.inf
        accepted, seconds = runs.sample(self.typical, self._paused_until, generous=announced)
        if announced:
            weight = max(0, FAIR_TURNS * self.typical - accepted)
            accepted, seconds = accepted + weight, seconds + weight / self.ceiling
        elif self._pauses.in_debt:
            accepted += self._refused
        self.limit = limit = max(accepted / seconds, self._sustained)
        gap = min(WIDEST, max(NARROWEST, self._refused_rate / limit))
        is_fair = not runs.only_a_burst and (accepted >= FAIR_TURNS * self.typical or seconds > 60)
        base, begins_at = limit * UNDERSHOOT * gap**HEAD_START, now
        if announced and runs.only_a_burst:
            base = math.inf
        elif self._share < 1 and not announced and is_fair and gap < 1.25:
            base, begins_at = limit * self._share, now + SHARE_SECONDS
        self._rate, self._rise = base, Climb(base, gap ** (1 - HEAD_START), *self._step(now), begins_at)

    def _step(self, now: float) -> tuple[float, float]:
        """The turns and the seconds that a step of the climb takes."""
        runs, turns_a_second = self._runs, self.limit / self.typical
        youth = 3 * (SHORTEST_PAUSE if runs.only_a_burst else self._paused_until - self._born_at)
        turns = min(self._step_turns, FIRST_STEP_TURNS + youth * turns_a_second)
        wall_turns = 2 * (now - runs.wall_began) * turns_a_second  # a window shows only once it is full
        return max(turns, wall_turns), min(STEP_SECONDS, youth)
