"""Figures and foreign text, as they are shown to people."""

import re
import shlex
from collections.abc import Collection, Sequence
from itertools import starmap
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console

from llmbatch.phrases import shown
from llmbatch.settings import Settings
from llmbatch.store.state import is_kept_input

# Control codes, lone surrogates, and marks that reorder a line.
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def plain_console(*, stderr: bool) -> Console:
    """It reads nothing as markup. Without a terminal it never wraps a line."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def printable(text: object) -> str:
    return UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", str(text))


def dollars(amount: float | None) -> str:
    """Small amounts keep three figures, so that none looks like nothing."""
    if amount is None:
        return "unknown"
    size, decimals = abs(amount), 2
    while 1e-10 < size < 10 ** (2 - decimals):
        decimals += 1
    return f"{'-' if amount < -1e-10 else ''}${size:,.{decimals}f}"


def span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.{1 if seconds < 10 * length else 0}f} {unit}"
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """A table as lines that end with their last word. The columns numbered in `right` are flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in right else cell + space

    return ["  ".join(starmap(padded, enumerate(row))).rstrip() for row in rows]


def short_path(name: str | Path) -> str:
    return printable(shown(Path(name)))


def source_name(path: str, state_folder: str | Path) -> str:
    """A job's input. What was piped in is kept in the state folder, under a name that says nothing."""
    return "stdin" if is_kept_input(Path(path), Path(state_folder)) else short_path(path)


def command(settings: Settings, words: str) -> str:
    """A command that works on the same state folder."""
    folder = short_path(settings.state_dir)
    elsewhere = "" if folder == Settings.state_dir else f" --state-dir {shlex.quote(folder)}"
    return f"llmbatch {words.strip()}{elsewhere}"
