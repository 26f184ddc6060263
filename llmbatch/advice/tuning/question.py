"""What `tune` is asked to find out."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Question:
    sizes: Sequence[int]
    sample: int
    seed: int
    tolerance: float
    label_field: str | None
    compare: Sequence[str]  # an answer's fields; none: all but free text
