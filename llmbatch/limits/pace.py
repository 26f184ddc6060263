"""An even rate of sending, learned from 429s, for the limits that headers do not show.

A run of accepted requests ends at a wall of 429s. Whatever the provider's algorithm, what it
accepted from the start of one run to the start of the next is its rate. The pace drops to just
under that, then creeps up, slowly at first, until it meets the next wall.
"""

import math

from llmbatch.limits.leases import Lease

CATCH_UP_SECONDS = 0.02  # a sender that wakes late may make up this much
UNDERSHOOT = 0.97
TRUST = 0.75  # how far the pace moves from the rate that was refused to the rate that was accepted
CREEP_REQUESTS, CREEP_SECONDS = 50, 4.0  # one step of creeping takes at least this many of both


class Pace:
    def __init__(self, started_at: float) -> None:
        self.ceiling = math.inf
        self.ready_at = -math.inf
        self._base = math.inf
        self._creep = 0.0
        self._run_began: float | None = started_at
        self._run_sent = 0.0
        # The last run that had something accepted, and the wall that ended it.
        self._measured_from = self._wall_began = self._refused_at = -math.inf
        self._accepted = 0.0
        self._refused_rate = math.inf
        self._probe_seconds = 0.0

    @property
    def rate(self) -> float:
        creep = self._creep
        return min(self.ceiling, self._base * (1 + 0.03 * creep + 0.005 * creep**3))

    def spend(self, cost: float, now: float) -> None:
        seconds = cost / self.rate
        if self.ready_at >= now - CATCH_UP_SECONDS:  # only a pace that is being used is put to the test
            self._creep += min(1 / CREEP_REQUESTS, seconds / CREEP_SECONDS)
        if self._run_began is None:
            self._run_began = self.ready_at = now
            seconds = max(seconds, self._probe_seconds)
        self.ready_at = max(self.ready_at, now - CATCH_UP_SECONDS) + seconds
        self._run_sent += cost

    def refund(self, cost: float) -> None:
        self.ready_at -= cost / self.rate
        self._run_sent -= cost

    def refused(self, lease: Lease, cost: float, retry_after: float | None, now: float) -> None:
        if lease.granted_at >= self._refused_at and self._run_began is not None:
            if lease.granted_at > self._run_began or self._wall_began == -math.inf:
                self._measured_from, self._accepted = self._run_began, 0.0
                self._wall_began, self._refused_rate = now, self.rate
                self._probe_seconds = 0.0
            else:  # the same wall: from here on, one request at a time tries it
                self._probe_seconds = min(1.0, 1.5 * (now - lease.granted_at))
            self._accepted += self._run_sent
            self._run_began, self._run_sent, self._refused_at = None, 0.0, now
            self._creep = 0.0
            self.ready_at = now
        self._accepted -= cost
        accepted = max(self._accepted, cost)
        if not retry_after:
            spacing = cost * (now - self._measured_from) / accepted
            retry_after = min(60.0, max(0.1, spacing, 0.5 * math.sqrt(now - self._wall_began)))
        self.ready_at = max(self.ready_at, now + retry_after)
        measured = accepted / (self.ready_at - self._measured_from)
        if self._refused_rate == math.inf:
            self._base = measured
        else:
            self._base = UNDERSHOOT * min(
                self._refused_rate, measured**TRUST * self._refused_rate ** (1 - TRUST)
            )
