"""Times consecutive requests together, so that the quick ones do not speak for the slow."""

import math
from statistics import correlation, fmean, linear_regression
from typing import NamedTuple

from llmbatch.limits.leases import Lease, Outcome

LARGEST = 512  # enough to average out the lengths of answers
BLUR_SECONDS = 0.6  # enough to average out the stalls of a busy client
TICK = 1e-4  # a coarse clock may time a reply at zero


class Reading(NamedTuple):
    """How one window did."""

    window: int
    crowd: float  # the mean number in flight when a member left
    latency: float
    quick_latency: float  # of the quickest few
    served_in_turn: bool  # the more requests a member found ahead of it, the longer it took

    def gain_over(self, smaller: "Reading") -> float:
        """Throughput as a power of the crowd: 0 if the newcomers only queued, 1 if all were served."""
        growth = max(0.1, math.log(self.crowd / smaller.crowd))
        # A queue delays every request. If the quick ones are still quick, longer answers are to blame.
        slowdown = min(self.latency / smaller.latency, self.quick_latency / smaller.quick_latency)
        return 1 - math.log(slowdown) / growth


class Cohort:
    """A hasty cohort is enough to judge a long stride by; a short one needs a careful cohort."""

    def __init__(self, window: int, *, hasty: bool, least_crowd: float, busy_rate: float = 0) -> None:
        self.window = window
        size = min(LARGEST, max(10, window // 2) if hasty else max(24, 3 * window))
        self.vacancies = max(size, round(busy_rate * BLUR_SECONDS))
        self._quorum = self.vacancies * (0.66 if hasty else 0.95)
        self._least_crowd = least_crowd
        self._out: dict[float, Lease] = {}  # by number
        self._landed: list[tuple[int, float]] = []  # its crowd, and how long it took

    def offer(self, lease: Lease) -> None:
        """Enrolment starts once the window is really in use."""
        if lease.crowd >= self._least_crowd:
            self._least_crowd = 0
            self.vacancies -= 1
            self._out[lease.sent[0]] = lease

    def land(self, lease: Lease, outcome: Outcome, now: float) -> Reading | None:
        if self._out.pop(lease.sent[0], None) is None:
            return None
        if outcome is not Outcome.ANSWERED:
            self.vacancies += 1
            return None
        self._landed.append((lease.crowd, now - lease.granted_at))
        return self._read(now) if len(self._landed) >= self._quorum else None

    def _read(self, now: float) -> Reading:
        """Stragglers count for as long as they have been out, so a very slow row has little say."""
        members = self._landed + [(out.crowd, now - out.granted_at) for out in self._out.values()]
        crowds, latencies = zip(*members, strict=True)
        crowd, latency = fmean(crowds), fmean(latencies) + TICK
        quick_latency = sorted(seconds for _, seconds in self._landed)[len(members) // 5] + TICK
        in_turn = (
            min(crowds) < crowd / 2
            and linear_regression(crowds, latencies).slope > 0.2 * latency / crowd
            and correlation(crowds, latencies) > 0.55
        )
        return Reading(self.window, crowd, latency, quick_latency, in_turn)
