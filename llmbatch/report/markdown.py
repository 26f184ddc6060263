"""Markdown in which any text stays text."""

import re
from collections.abc import Iterable, Sequence

from llmbatch.report.words import printable

# Markup, and what GitHub would turn into a link, a mention, an emoji or mathematics.
MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@]|:(?=\S)|(?<=www)\.|\$(?![\d,.]+(?:[ )]|$))")


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))


def escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", one_line(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns are set left and the others, which hold figures, right."""
    rule = ["---" if column < labels else "--:" for column in range(len(header))]
    lines = [map(escaped, header), rule, *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
