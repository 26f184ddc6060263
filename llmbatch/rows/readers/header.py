"""Finds a table's header and delimiter from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from llmbatch.errors import UsageError
from llmbatch.rows.readers.cells import Dialect, LostTrack, split_rows
from llmbatch.rows.records import folded, unused_name

_DELIMITERS = ",;\t|"
_ROWS_SEEN = 100
_MOST_TITLE_ROWS = 20
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\W*', re.IGNORECASE)


class Header(NamedTuple):
    dialect: Dialect
    line: int
    cells: list[str]
    below: list[list[str]]  # The first rows of data.

    def mentions(self, names: Collection[str]) -> int:
        return len(set(map(folded, names)) & set(map(folded, self.cells)))

    @property
    def usual_width(self) -> int:
        widths = Counter(map(len, self.below))
        return max(widths, key=widths.__getitem__, default=len(self.cells))

    @property
    def regular_width(self) -> int:
        """The number of columns, if there are several and nearly all rows agree. Otherwise 0."""
        width = len(self.cells)
        agreeing = sum(_filled_width(row) <= width <= len(row) for row in self.below)
        return width if _filled_width(self.cells) > 1 and agreeing >= max(1, 0.8 * len(self.below)) else 0


def find_header(head: list[str], delimiter: str | None, usual: str, wanted: Collection[str]) -> Header | None:
    """The row that names most of the wanted fields, then the one that heads the widest regular table.

    Ties go to the usual delimiter and the earliest row. None if the lines hold no row.
    """
    hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
    if hint:
        head = ["\n", *head[1:]]
    delimiters = delimiter or (hint[1] if hint else usual + _DELIMITERS.replace(usual, ""))
    candidates = [header for each in delimiters for header in _candidates(head, Dialect(each))]
    if not candidates:
        return None
    best = max(candidates, key=lambda header: (header.mentions(wanted), header.regular_width))
    if len(best.cells) > 1 and best.cells[0][:1] != " " and all(cell[:1] == " " for cell in best.cells[1:]):
        spaced = _candidates(head, best.dialect._replace(spaced=True))
        return next((header for header in spaced if header.line == best.line), best)
    return best


def _candidates(head: list[str], dialect: Dialect) -> Iterator[Header]:
    """The rows that have nothing above them but what could be a title."""
    rows: list[tuple[int, list[str]]] = []
    with suppress(LostTrack):
        for line, text, cells in islice(split_rows(head, dialect), _ROWS_SEEN):
            rows.append((line, cells or text.rstrip("\n").split(dialect.delimiter)))
    widest_above, after_gap = 0, False
    for index, (line, cells) in enumerate(rows):
        filled = _filled_count(cells)
        if filled and (widest_above < max(filled, 2) or after_gap):
            yield Header(dialect, line, cells, [row for _, row in rows[index + 1 :] if _filled_count(row)])
        if widest_above and index >= _MOST_TITLE_ROWS:
            return
        if not cells[0].startswith("#"):
            widest_above = max(widest_above, filled)
        after_gap = not filled


def _filled_count(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _filled_width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def header_columns(header: Header, wanted: Collection[str]) -> list[str]:
    """The columns' names, without the empty columns that spreadsheets leave at the right."""
    rows = [header.cells, *(row for row in header.below if len(row) == len(header.cells))]
    return distinct_names(header.cells[: max(map(_filled_width, rows))], wanted)


def distinct_names(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Gives a name of its own to each column that has none, or repeats an earlier one."""
    used = set(map(folded, wanted))
    taken = set(names)
    columns: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        if not name.strip():
            name = unused_name(f"column_{number}", taken)
        elif name in columns:
            if folded(name) in used:
                raise UsageError(f"Two columns are called {name!r}, and the job uses it. Rename one.")
            name = unused_name(name, taken)
        columns[name] = None
    return list(columns)
