"""Splits delimited lines into rows of cells."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llmbatch.rows.records import MAX_RECORD_BYTES, TOO_LARGE

QUOTING_RULE = 'A cell that holds a quote must be in quotes, with its own doubled: "a ""b"" c"'

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False  # Whether a space follows each delimiter, as in `id, text`.


class LostTrack(Exception):
    """From this line on, there is no telling where rows begin."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def split_rows(lines: Iterable[str | None], dialect: Dialect) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yields each row's line number, text and cells. The cells are None if a quote is misplaced.

    Rows are gathered here, not by one long-lived csv.reader, which would lose their text, and
    would take four times the size limit in memory to find that a quote is never closed.
    """
    delimiter, spaced = dialect
    quoting = csv.reader((), delimiter=delimiter, skipinitialspace=spaced, strict=True).dialect
    numbered = enumerate(lines, 1)

    def split(text: str) -> list[str] | None:
        """None if the text ends inside quotes."""
        try:
            return next(csv.reader((text,), quoting))
        except csv.Error as error:
            if "end of data" in str(error):
                return None
            raise

    def gather(start: int, first: str) -> str:
        row = bytearray(first.encode())
        for number, line in numbered:
            if line is None or len(row) + len(line) > MAX_RECORD_BYTES:
                raise LostTrack(start, f"{TOO_LARGE}, or a quote is never closed")
            row += line.encode()
            try:
                if '"' in line and split('"' + line) is not None:
                    return row.decode()
            except csv.Error:
                cause = f"a quote opens here and is not properly closed (see line {number})"
                raise LostTrack(start, f"{cause}. {QUOTING_RULE}") from None
        raise LostTrack(start, f"a quote opens here and is never closed. {QUOTING_RULE}")

    for number, text in numbered:
        if text is None:
            raise LostTrack(number, TOO_LARGE)
        if '"' not in text and not spaced:
            yield number, text, text.rstrip("\n").split(delimiter)
            continue
        try:
            cells = split(text)
            if cells is None:
                text = gather(number, text)
                cells = split(text)
        except csv.Error:
            cells = None
        yield number, text, cells
