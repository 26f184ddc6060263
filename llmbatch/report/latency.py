"""Percentiles of latency in constant memory."""

import math
from array import array
from bisect import bisect_left
from itertools import accumulate
from operator import add

# Each bucket is 6% wider than the last, from a millisecond to over an hour.
BOUNDS = [0.001 * 1.06**step for step in range(263)]
PERCENTILES = (50, 90, 99)


class Latencies:
    """A percentile is right to within 3%."""

    __slots__ = ("counts", "longest", "seconds")

    def __init__(self) -> None:
        self.counts = array("I", [0]) * (len(BOUNDS) + 1)
        self.seconds = self.longest = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds
        if seconds > self.longest:
            self.longest = seconds

    def merge(self, other: "Latencies") -> None:
        self.counts = array("I", map(add, self.counts, other.counts))
        self.seconds += other.seconds
        self.longest = max(self.longest, other.longest)

    def percentiles(self) -> dict[int, float]:
        """Empty when nothing was timed."""
        up_to = list(accumulate(self.counts))
        return {
            rank: min(middle(bisect_left(up_to, math.ceil(up_to[-1] * rank / 100))), self.longest)
            for rank in PERCENTILES
            if up_to[-1]
        }


def middle(bucket: int) -> float:
    return BOUNDS[bucket] / 1.03 if bucket < len(BOUNDS) else math.inf
