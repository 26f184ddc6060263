"""An even rate of sending, learned from 429s, for the limits that headers do not show.

A wall of 429s pauses everyone. The limit then lies between the rate that was accepted and the rate that
was refused. The pace resumes between the two, climbs back to the refused rate in one step, and
from there climbs ever faster until it meets the next wall.
"""

import math

from llmbatch.limits.climbs import Climb, Sprint
from llmbatch.limits.runs import Runs

CATCH_UP_SECONDS = 0.05  # a sender that wakes late may make up this much
IDLE_SECONDS = 1.0  # one later than this had nothing to send, or no room in the window

# Pausing. A refused request may have been counted, while its tokens were not.
PAUSE_TURNS = {"requests": 2.0, "tokens": 0.7}
SHORTEST_PAUSE, LONGEST_FIRST_PAUSE, LONGEST_PAUSE = 0.1, 12.0, 60.0

# Resuming.
UNDERSHOOT = 0.98
NARROWEST, WIDEST = 1.01, 10.0  # the gap: the refused rate over the accepted one
HEAD_START = 0.4  # the share of that gap that is made up at once
ANNOUNCED_TURNS = 30  # a smaller sample is made up to this many at the announced rate
SHARE_SECONDS = 600  # a share of a probed limit is kept to for this long, then the limit is probed again

# Climbing. A step takes at least this many turns and seconds, but less while the pace is a young guess.
STEP_TURNS = {"requests": 120, "tokens": 48}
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
        self._counts = "requests" if of_requests else "tokens"
        self._runs = Runs(sent, now)
        self._born_at = now
        self._rate = self._refused_rate = math.inf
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
        runs = self._runs
        if runs.end(sent_at, now):
            if not runs.wall_stands:
                self._refused = 0.0
                if not sprint:
                    self._refused_rate = self.rate
            # A run that may well be refused starts slowly enough for a 429 to come back first.
            doubtful = runs.wall_stands or runs.only_a_burst
            self._wary_seconds = min(1.0, 1.2 * (now - sent_at)) if doubtful else 0.0
        self._refused += self.typical
        if runs.only_a_burst or runs.wall_stands:  # the pace tells little; the refused may have counted
            accepted, seconds = runs.sample(self.typical, now)
            self._refused_rate = (accepted + self._refused / 2) / seconds
        self._paused_until = max(self._paused_until, now + self._pause(retry_after, now))
        self._slow_down(now)

    def _payable(self, cost: float) -> float:
        """An outsize request of over a minute's quota is for the provider to judge, and leaves no debt."""
        return cost if cost < 20 * self.typical or cost < 60 * self.rate else self.typical

    def _pause(self, retry_after: float | None, now: float) -> float:
        """Long enough for the next request to fit, and ever longer while the wall stands."""
        runs, age = self._runs, now - self._runs.wall_began
        accepted, seconds = runs.sample(self.typical, now)
        slowest = self.ceiling
        if slowest == math.inf:  # a burst is at most a minute's quota
            slowest = accepted / (60 if runs.only_a_burst else max(0.001, seconds - age))
        pause = self.typical / slowest * PAUSE_TURNS[self._counts]
        if runs.only_a_burst and self.ceiling == math.inf:  # and it may be a second's
            pause = min(pause, pause / 30 + 1.5 * age)
        pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, min(pause, LONGEST_FIRST_PAUSE), age / 3))
        if not retry_after:
            return pause
        if self._counts == "requests":
            retry_after += 1 / self.ceiling
        return max(retry_after, pause) if runs.wall_stands else retry_after

    def _slow_down(self, now: float) -> None:
        runs, announced = self._runs, self.ceiling < math.inf
        accepted, seconds = runs.sample(self.typical, self._paused_until, generous=announced)
        if announced:
            weight = max(0, ANNOUNCED_TURNS * self.typical - accepted)
            accepted, seconds = accepted + weight, seconds + weight / self.ceiling
        self.limit = limit = accepted / seconds
        gap = min(WIDEST, max(NARROWEST, self._refused_rate / limit))
        base, begins_at = limit * UNDERSHOOT * gap**HEAD_START, now
        if announced and runs.only_a_burst:
            base = math.inf
        elif self._share < 1 and not announced and not runs.only_a_burst and gap < 1.25:
            base, begins_at = limit * self._share, now + SHARE_SECONDS
        self._rate, self._rise = base, Climb(base, gap ** (1 - HEAD_START), *self._step(now), begins_at)

    def _step(self, now: float) -> tuple[float, float]:
        """The turns and the seconds that a step of the climb takes."""
        runs, turns_a_second = self._runs, self.limit / self.typical
        youth = 3 * (SHORTEST_PAUSE if runs.only_a_burst else self._paused_until - self._born_at)
        turns = min(STEP_TURNS[self._counts], FIRST_STEP_TURNS + youth * turns_a_second)
        wall_turns = 2 * (now - runs.wall_began) * turns_a_second  # a window shows only once it is full
        return max(turns, wall_turns), min(STEP_SECONDS, youth)
