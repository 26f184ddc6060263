"""Inserts many rows with few statements.

`executemany` gives up the interpreter lock for every row, and with the HTTP client's thread always
wanting it, each of those costs two context switches.
"""

import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

MOST_ROWS = 64


def insert(db: sqlite3.Connection, into: str, rows: Sequence[Sequence[Any]]) -> None:
    """`into` is the statement up to its VALUES."""
    start = 0
    while left := len(rows) - start:
        count = min(1 << (left.bit_length() - 1), MOST_ROWS)  # few sizes, so that statements stay prepared
        db.execute(
            _statement(into, len(rows[0]), count), list(chain.from_iterable(rows[start : start + count]))
        )
        start += count


@cache
def _statement(into: str, width: int, count: int) -> str:
    row = f"({', '.join('?' * width)})"
    return f"{into} VALUES {', '.join([row] * count)}"
