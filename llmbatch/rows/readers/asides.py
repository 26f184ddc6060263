"""Rows of a table that may not be data. They are pointed out, never dropped, because the guess can be wrong."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"\W*+\d[\d\W]*+")
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average)[\s:]*", re.IGNORECASE)
_LEAST_ROWS = 3


def is_units(first: list[str], others: list[list[str]]) -> bool:
    """Whether the first row holds no number, and has words above a column that is otherwise all numbers."""
    if len(others) < _LEAST_ROWS or any(map(_NUMBER.fullmatch, first)):
        return False
    columns = zip(first, *others, strict=False)
    return any(top.strip() and all(map(_NUMBER.fullmatch, below)) for top, *below in columns)


def is_totals(cells: Iterable[str]) -> bool:
    words = [cell for cell in cells if cell.strip() and not _NUMBER.fullmatch(cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def doubt(line: int, kind: str) -> str:
    return f"Line {line} looks like a row of {kind}. It is read as data; delete it if it is not."
