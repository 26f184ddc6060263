"""How large a benchmark is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    divisor: int
    repeats: int  # The runs behind each median.
    seconds: float  # How long a job that is bound by a limit has to take.

    def rows(self, at_full_size: int) -> int:
        return at_full_size // self.divisor


FULL = Scale(divisor=1, repeats=3, seconds=20)
QUICK = Scale(divisor=100, repeats=1, seconds=2)
