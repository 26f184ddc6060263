"""An even rate of sending, learned from 429s, for the limits that headers do not show.

A run of accepted requests ends at a wall of 429s. Whatever the provider's algorithm, what it
accepts from the start of one run to the start of a later one is its rate. The pace drops towards
that, then creeps up, slowly at first, until it meets the next wall.
"""

import math
from collections import deque
from typing import NamedTuple

CATCH_UP_SECONDS = 0.02  # a sender that wakes late may make up this much
SAMPLE_REQUESTS = 20  # a rate is measured over at least this many, where there are that many
TRUST = 0.67  # how far a wall moves the pace from the rate that was refused to the one measured
UNDERSHOOT = 0.97
CREEP_REQUESTS, CREEP_SECONDS = 50, 4.0  # one step of creeping takes at least this many of both
SHARE_SECONDS = 600  # a share of a probed limit is kept to for this long, then the limit is probed again


class Run(NamedTuple):
    began_at: float
    accepted_before: float


class Pace:
    def __init__(self, sent: float, share: float, now: float) -> None:
        self.ready_at = -math.inf
        self.ceiling = math.inf  # the most that the announced limit allows
        self.limit = math.inf  # the provider's rate, as probed
        self._share = share
        self._born_at = self._creeps_from = now
        self._base, self._creep = math.inf, 0.0
        self._accepted = sent  # what was sent, less what was refused
        # As if all had gone in the last second: too fast a first guess is corrected sooner than too slow.
        self._runs = deque([Run(now - 1, 0.0)], maxlen=64)
        self._run_length = 1  # 0 during a pause
        self._wall_began = self._paused_at = -math.inf
        self._wall_stands = False  # the request that ended the last pause was refused too
        self._refused_rate = math.inf
        self._wary_seconds = 0.0
        self._measured = self._best_measured = self._fresh_start = 0.0

    @property
    def rate(self) -> float:
        creep = self._creep
        return min(self.ceiling, self._base * (1 + 0.03 * creep + 0.005 * creep**3))

    def spend(self, cost: float, now: float) -> None:
        """A request goes first and is paid for after, so a large one waits no longer than a small one."""
        if not self._run_length:
            self._runs.append(Run(now, self._accepted))
            self.ready_at = now
        self._run_length += 1
        self._accepted += cost
        seconds = cost / self.rate
        if seconds and self._creeps_from <= now <= self.ready_at + CATCH_UP_SECONDS:  # idling proves nothing
            # While the pace is young its rate is a rough guess, and a step takes a third of its age.
            youth = seconds / ((now - self._born_at) / 3 + seconds)
            self._creep += min(seconds / CREEP_SECONDS, max(1 / CREEP_REQUESTS, youth))
        seconds = max(seconds, self._wary_seconds / self._run_length)
        self.ready_at = max(self.ready_at, now - CATCH_UP_SECONDS) + seconds

    def correct(self, cost: float, charged: float, sent_at: float) -> None:
        """An estimate of more than a minute's quota holds everyone up, so it gives way to the facts."""
        if cost > max(charged, self.rate * 60):
            self._accepted -= cost - charged
            if self._run_length:
                self.ready_at = min(self.ready_at, sent_at + charged / self.rate)

    def refused(self, cost: float, sent_at: float, retry_after: float | None, now: float) -> None:
        """Pauses everyone. The 429s of requests that left before the pause belong to the same wall."""
        self._accepted -= cost
        if self._run_length and sent_at >= self._paused_at:
            self._meet_wall(sent_at, now)
        pause = retry_after or 0.0
        if self._wall_stands or not retry_after:
            accepted, seconds = self._sample(cost, now)
            one_turn, patience = seconds * cost / accepted, math.sqrt(now - self._wall_began)
            pause = max(pause, min(60.0, max(0.1, one_turn, patience)))
        self.ready_at = max(self.ready_at, now + pause)
        self._slow_down(cost, now)

    def _meet_wall(self, sent_at: float, now: float) -> None:
        self._wall_stands = len(self._runs) > 1 and sent_at == self._runs[-1].began_at
        if self._wall_stands:
            self._runs.pop()
        else:
            self._wall_began, self._refused_rate = now, self.rate
            self._check_for_a_slide()
        # A run that may well be refused starts slowly enough for a 429 to come back first.
        doubtful = self._wall_stands or self._refused_rate == math.inf
        self._wary_seconds = min(1.0, 1.2 * (now - sent_at)) if doubtful else 0.0
        self._run_length = 0
        self.ready_at = self._paused_at = now

    def _check_for_a_slide(self) -> None:
        """Some providers refuse a share of requests at any rate, so each cut leads to another.

        Once the rate has halved, it starts again from above. If the limit really fell, that costs a few 429s.
        """
        best = max(self._best_measured, self._measured)
        slid = 0 < self._measured < best / 2
        self._fresh_start, self._best_measured = (4 * best, 0.0) if slid else (0.0, best)

    def _slow_down(self, cost: float, now: float) -> None:
        accepted, seconds = self._sample(cost, self.ready_at)
        measured, refused = accepted / seconds, self._refused_rate
        self._creep, self._creeps_from = 0.0, now
        if refused == math.inf:
            self._base = self.limit = measured
            return
        cut = UNDERSHOOT * min(1.0, measured / refused) ** TRUST
        if self.ceiling < math.inf:  # a small sample does not outweigh an announced limit
            cut = max(0.5, cut) ** (accepted / (accepted + cost * SAMPLE_REQUESTS / 2))
        self._base = self._fresh_start or refused * cut
        self.limit = refused * cut / UNDERSHOOT
        sound = accepted >= SAMPLE_REQUESTS * cost and seconds < self.ready_at - self._born_at
        self._measured = measured if sound else 0.0
        if self._share < 1 and self.ceiling == math.inf and measured > 0.8 * refused:
            self._base, self._creeps_from = measured * self._share, now + SHARE_SECONDS

    def _sample(self, cost: float, until: float) -> tuple[float, float]:
        """What was accepted since a recent run began, and in how many seconds."""
        latest = self._wall_began - (until - self._wall_began)  # a long wall is earned over a long time
        for index in reversed(range(len(self._runs))):
            began_at, accepted_before = self._runs[index]
            accepted = self._accepted - accepted_before
            # The very first run spent the provider's burst, so it overstates the rate.
            if began_at <= latest and (accepted >= SAMPLE_REQUESTS * cost or index == 1):
                break
        return max(accepted, cost), until - began_at
