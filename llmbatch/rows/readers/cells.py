"""Splits delimited text into rows of cells.

The csv module takes one character at a time, which is slow for long cells. It also loses a row's text,
and takes four times the size limit in memory to find that a quote is never closed.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from llmbatch.rows.readers.textfile import take
from llmbatch.rows.records import MAX_RECORD_BYTES, TOO_LARGE

QUOTING_RULE = 'A cell that holds a quote must be in quotes, with its own doubled: "a ""b"" c"'
_QUOTED = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"')


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False  # Whether a space follows each delimiter, as in `id, text`.


class LostTrack(Exception):
    """From this line on, there is no telling where rows begin."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def split_rows(pieces: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yields each row's line number, text and cells. The cells are None if a quote is misplaced."""
    pieces = chain(pieces, ["\n"])
    line, rest = 1, ""
    # Doubling keeps the repeated parsing of a long row linear.
    while more := take(pieces, min(len(rest), MAX_RECORD_BYTES - len(rest))):
        text, start = rest + more, 0
        while row := _next_row(text, start, dialect):
            end, cells = row
            whole = text[start:end]
            lines = whole.count("\n", whole.find("\n"))  # Finding is the faster, and mostly leaves nothing.
            if cells is None and lines > 1:
                cause = f"a quote opens here and is not properly closed (see line {line + lines - 1})"
                raise LostTrack(line, f"{cause}. {QUOTING_RULE}")
            yield line, whole, cells
            line, start = line + lines, end
        rest = text[start:]
        if len(rest) > MAX_RECORD_BYTES:
            raise LostTrack(line, f"{TOO_LARGE}, or a quote is never closed")
    if rest:
        raise LostTrack(line, f"a quote opens here and is never closed. {QUOTING_RULE}")


def _next_row(text: str, at: int, dialect: Dialect) -> tuple[int, list[str] | None] | None:
    """Where the row that starts here ends, and its cells. None if the text ends first."""
    delimiter, spaced = dialect
    cells: list[str] = []
    line_end = -1
    while True:
        if line_end < at and (line_end := text.find("\n", at)) < 0:
            return None
        while spaced and text[at] == " ":
            at += 1
        if text[at] != '"':
            stop = _end_of_bare_cells(text, at, line_end, delimiter)
            bare = text[at:stop].split(delimiter)
            cells += [cell.lstrip(" ") for cell in bare] if spaced else bare
        elif quoted := _QUOTED.match(text, at):
            stop = quoted.end()
            cells.append('"'.join(quoted[1].split('"')[::2]))  # Several times as fast as replace('""', '"').
        else:
            return None
        follower, at = text[stop : stop + 1], stop + 1
        if follower == "\n":
            return at, cells
        if follower != delimiter:
            return (end, None) if (end := text.find("\n", stop) + 1) else None


def _end_of_bare_cells(text: str, at: int, line_end: int, delimiter: str) -> int:
    """The cells end before the next one that holds a quote, unless that is the first of them."""
    if (quote := text.find('"', at, line_end)) < 0:
        return line_end
    if (stop := text.rfind(delimiter, at, quote)) < 0:
        stop = text.find(delimiter, quote, line_end)
    return line_end if stop < 0 else stop
