"""An even rate of sending, learned from 429s, for the limits that headers do not show.

A wall of 429s pauses everyone. The limit then lies between the rate that was accepted and the rate that
was refused. The pace resumes between the two, climbs back to the refused rate in one step of time, and
from there climbs ever faster until it meets the next wall.
"""

import math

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
SPRINT, SPRINT_DOUBLING_SECONDS = 4, 0.25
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
        self._born_at = self._climbs_from = now
        self._rate = self._base = self._refused_rate = math.inf
        self._refused = 0.0
        self._gap, self._steps = 1.0, 0.0
        self._step_turns = self._step_seconds = 1.0
        self._paid_at = self._paused_until = -math.inf
        self._wary_seconds = 0.0
        self._sprint_began: float | None = None
        self._before_sprint = 0.0

    @property
    def rate(self) -> float:
        unbound = self._sprint_began is not None and self._share == 1
        return self._rate if unbound or self._rate < self.ceiling else self.ceiling

    def ready_at(self, cost: float) -> float:
        """A request pays up to a turn before it goes and the rest after, so a large one does not starve."""
        if not self._runs.length:
            return self._paused_until
        return self._paid_at + max(
            min(cost, self.typical) / self.rate, self._wary_seconds / self._runs.length
        )

    def spend(self, cost: float, now: float) -> None:
        due = self.ready_at(cost) if self._runs.length else now
        cost = self._payable(cost)
        self._runs.extend(cost, now)
        on_time = now <= due + CATCH_UP_SECONDS
        if now > due + IDLE_SECONDS:
            self._runs.skip(now - due)
        self._paid_at = (due if on_time else now) + max(0, cost - self.typical) / self.rate
        if self._sprint_began is not None:
            self._rate = self._base * 2 ** min(40, (now - self._sprint_began) / SPRINT_DOUBLING_SECONDS)
        elif on_time and self._rate < self.ceiling and now >= self._climbs_from:  # idling proves nothing
            self._steps += min(1 / self._step_turns, cost / self._rate / self._step_seconds)
            steps = self._steps
            self._rate = self._base * self._gap ** min(steps, 3) * (1 + 0.02 * steps**3)

    def refund(self, cost: float) -> None:
        cost = self._payable(cost)
        self._runs.accepted -= cost
        self._paid_at -= cost / self.rate

    def sprint(self, round_trip: float, now: float) -> None:
        """Goes so fast that a limit, if there is one, refuses the next few requests."""
        self._rate = self._base = max(SPRINT * self.rate, self.typical / (1.2 * round_trip + 0.001))
        self._sprint_began, self._wary_seconds, self.limit = now, 0.0, math.inf
        self._paid_at = now - self.typical / self._rate
        self._before_sprint = self._runs.accepted

    def meet_wall(self, sent_at: float, retry_after: float | None, now: float) -> None:
        sprinted = self._runs.accepted - self._before_sprint
        if self._sprint_began is not None and sprinted > CLEAR_TURNS * self.typical:
            self._runs, self._born_at = Runs(sprinted, now), now  # what was measured before was not the limit
        runs = self._runs
        if runs.end(sent_at, now):
            if not runs.wall_stands:
                self._refused = 0.0
                if self._sprint_began is None:
                    self._refused_rate = self.rate
            self._sprint_began = None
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
        accepted, seconds = runs.sample(self.typical, self._paused_until)
        if announced:
            weight = max(0, ANNOUNCED_TURNS * self.typical - accepted)
            accepted, seconds = accepted + weight, seconds + weight / self.ceiling
        self.limit = limit = accepted / seconds
        gap = min(WIDEST, max(NARROWEST, self._refused_rate / limit))
        self._base, self._gap = limit * UNDERSHOOT * gap**HEAD_START, gap ** (1 - HEAD_START)
        self._steps, self._climbs_from = 0.0, now
        youth = 3 * (SHORTEST_PAUSE if runs.only_a_burst else self._paused_until - self._born_at)
        wall_turns = 2 * (now - runs.wall_began) * limit / self.typical  # a window shows only once it is full
        young_turns = FIRST_STEP_TURNS + youth * limit / self.typical
        self._step_turns = max(wall_turns, min(STEP_TURNS[self._counts], young_turns))
        self._step_seconds = min(STEP_SECONDS, youth)
        if announced and runs.only_a_burst:
            self._base = math.inf
        elif self._share < 1 and not announced and not runs.only_a_burst and gap < 1.25:
            self._base, self._climbs_from = limit * self._share, now + SHARE_SECONDS
        self._rate = self._base
