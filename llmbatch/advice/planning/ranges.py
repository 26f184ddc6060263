"""An amount that is not known exactly."""

from typing import NamedTuple


class Range(NamedTuple):
    low: float = 0
    likely: float = 0
    high: float = 0

    def plus(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.likely + other.likely, self.high + other.high)

    def times(self, factor: float) -> "Range":
        return Range(self.low * factor, self.likely * factor, self.high * factor)

    def at_most(self, most: float) -> "Range":
        return Range(min(self.low, most), min(self.likely, most), min(self.high, most))
