"""The mean of a score for each row, with its uncertainty.

The interval is Wilson's, extended to scores between any two bounds: a mean is plausible if the sample is
within chance of it, at the variance that the scores would have if enough extreme ones were added to move
them there. So a sample in which nothing changed still leaves room for changes that it missed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

Z = NormalDist().inv_cdf(0.975)
Z_TO_SETTLE = Z + NormalDist().inv_cdf(0.8)  # enough to decide four times in five


@dataclass(frozen=True)
class Estimate:
    mean: float
    variance: float
    rows: int
    inflation: float  # how many rows it takes to learn as much as from one independent row
    bounds: tuple[float, float]

    @property
    def low(self) -> float:
        return self._furthest_towards(self.bounds[0])

    @property
    def high(self) -> float:
        return self._furthest_towards(self.bounds[1])

    def rows_to_tell_from(self, level: float) -> float:
        """The sample whose interval would leave `level` out, if the scores went on as they are."""
        if math.isclose(level, self.mean):
            return math.inf
        reach = self.bounds[level > self.mean] - self.mean
        added = (level - self.mean) / reach
        variance = (1 - added) * (self.variance + added * reach**2)
        return self.inflation * variance * (Z_TO_SETTLE / (level - self.mean)) ** 2

    def _furthest_towards(self, bound: float) -> float:
        """Solves (added * reach)² = chance * (1 - added) * (variance + added * reach²) for the share added."""
        if not (reach := bound - self.mean):
            return bound
        chance, spread = Z**2 * self.inflation / self.rows, self.variance / reach**2
        linear = chance * (1 - spread)
        added = (linear + math.sqrt(linear**2 + 4 * (1 + chance) * chance * spread)) / (2 * (1 + chance))
        return self.mean + added * reach


def estimate(packs: Sequence[Sequence[float]], bounds: tuple[float, float] = (0, 1)) -> Estimate:
    """Rows of one pack can go wrong together, and then they count for fewer."""
    scores = [score for pack in packs for score in pack]
    mean = fmean(scores)
    by_row = sum((score - mean) ** 2 for score in scores)
    by_pack = sum((sum(pack) - mean * len(pack)) ** 2 for pack in packs)
    if len(packs) == 1:
        inflation = float(len(scores))
    else:
        inflation = max(1, by_pack / by_row * len(packs) / (len(packs) - 1)) if by_row else 1
    return Estimate(mean, by_row / len(scores), len(scores), inflation, bounds)
