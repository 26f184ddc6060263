"""Measures a hidden limit from the runs of requests that the provider accepts between walls of 429s.

Whatever its algorithm, what it accepts from the start of one run to the start of a later one is its rate.
"""

import math
from collections import deque
from typing import NamedTuple

SAMPLE_REQUESTS = 60  # a rate is measured over at least this many, where there are that many
GENEROUS_SECONDS = 6


class Run(NamedTuple):
    began_at: float
    accepted_before: float
    idle_before: float


class Runs:
    def __init__(self, sent: float, now: float) -> None:
        self.accepted = sent  # what was sent, less what was refused
        self.burst = math.inf  # what the first run took
        self._idle = 0.0
        self.length = 1  # of the present run; 0 during a pause
        self.wall_began = self._paused_at = -math.inf
        self.wall_stands = False  # the request that ended the last pause was refused too
        # As if all had gone in the last second: too fast a first guess is corrected sooner than too slow.
        self._runs = deque([Run(now - 1, 0.0, 0.0)], maxlen=64)

    @property
    def only_a_burst(self) -> bool:
        """Nothing has been accepted since the first wall, so little is known of the rate."""
        return len(self._runs) == 1

    def extend(self, cost: float, now: float) -> None:
        if not self.length:
            if self.only_a_burst:
                self.burst = self.accepted
            self._runs.append(Run(now, self.accepted, self._idle))
        self.length += 1
        self.accepted += cost

    def skip(self, seconds: float) -> None:
        """Time in which the provider was not asked says nothing of its limit."""
        self._idle += seconds

    def end(self, sent_at: float, now: float) -> bool:
        """Returns whether a 429 is news. Those of requests that left before the pause are not."""
        if not self.length or sent_at < self._paused_at:
            return False
        self.wall_stands = not self.only_a_burst and sent_at == self._runs[-1].began_at
        if self.wall_stands:
            self._runs.pop()
        else:
            self.wall_began = now
        self.length, self._paused_at = 0, now
        return True

    def sample(self, typical: float, until: float, *, generous: bool = False) -> tuple[float, float]:
        """What was accepted since a recent run began, and in how many seconds.

        The very first run spent the provider's burst, so it overstates the rate. A `generous` sample takes
        it in rather than be short, which suits a rate that an announced limit will cap.
        """
        latest = self.wall_began - (until - self.wall_began)  # a long wall is earned over a long time
        if generous:
            latest = min(latest, until - GENEROUS_SECONDS)
        for index in reversed(range(len(self._runs))):
            began_at, accepted_before, idle_before = self._runs[index]
            accepted = self.accepted - accepted_before
            if began_at <= latest and (
                accepted >= SAMPLE_REQUESTS * typical or (index == 1 and not generous)
            ):
                break
        return max(accepted, typical), max(until - began_at - (self._idle - idle_before), 0.001)
