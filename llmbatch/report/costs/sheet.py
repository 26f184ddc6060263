"""A report's content, whatever it is drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from llmbatch.jsonio import Json


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    total: Sequence[str] = ()

    @property
    def body(self) -> list[Sequence[str]]:
        return [*self.rows, self.total] if self.total else list(self.rows)


class Bar(NamedTuple):
    label: str
    size: float
    text: str


@dataclass(frozen=True)
class Bars:
    title: str
    bars: Sequence[Bar]
    caption: str = ""

    def shares(self) -> list[tuple[Bar, float]]:
        """Each bar with its length, from 0 to 1."""
        longest = max((bar.size for bar in self.bars), default=0)
        return [(bar, bar.size / longest if bar.size > 0 else 0) for bar in self.bars]


@dataclass(frozen=True)
class Curve:
    title: str
    rates: Sequence[float]
    began: str
    seconds: float
    limit: float | None


@dataclass
class Sheet:
    title: str
    data: Json  # for JSON
    columns: Sequence[str]  # for CSV, with `records`
    records: Sequence[Json]
    figures: list[tuple[str, str]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    bars: list[Bars] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
