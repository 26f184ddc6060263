"""Inserts many rows with few statements.

`executemany` gives up the interpreter lock for every row, and with the HTTP client's thread always
wanting it, each of those costs two context switches.
"""

import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any

MOST_ROWS = 64

# sqlite3 takes five times as long to bind a value of these types if it finds no adapter. These change nothing.
SAME_VALUE: dict[type, Callable[[Any], Any]] = {bytes: bytes.__bytes__, bool: int, NoneType: {None: None}.get}
for kind, adapter in SAME_VALUE.items():
    sqlite3.adapters.setdefault((kind, sqlite3.PrepareProtocol), adapter)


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
