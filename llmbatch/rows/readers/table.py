"""CSV and TSV: a record for each row below the header."""

from collections.abc import Iterator

import orjson

from llmbatch.errors import UsageError
from llmbatch.rows.readers.asides import doubt, is_totals, is_units
from llmbatch.rows.readers.cells import QUOTING_RULE, LostTrack, split_rows
from llmbatch.rows.readers.header import Header
from llmbatch.rows.readers.textfile import TextFile
from llmbatch.rows.records import Fault, Record

_MARKDOWN_FENCE = "```\n"


def read_table(
    file: TextFile, header: Header, columns: list[str], doubts: list[str]
) -> Iterator[Record | Fault]:
    width = len(columns)
    last: Record | None = None
    # A row may end in empty cells if the header or most rows do. Otherwise its cells have shifted.
    padded_widths = {len(header.cells), header.usual_width}
    try:
        for line, text, cells in split_rows(file.blocks(), header.dialect):
            if line <= header.line or text == _MARKDOWN_FENCE or (cells and _are_blank(cells)):
                continue
            if len(header.cells) == 1:
                if cells is None or len(cells) > 1:
                    cells = [text.rstrip("\n")]
            elif cells == header.cells:  # Files that were joined end to end.
                continue
            elif header.dialect.delimiter == "\t" and '"' in text:
                cells = _allowing_bare_quotes(text, cells)
            if cells is None:
                yield Fault(line, f"a quote is out of place. {QUOTING_RULE}")
            elif len(cells) == width or (
                len(cells) > width and len(cells) in padded_widths and _are_blank(cells[width:])
            ):
                fields = dict(zip(columns, cells, strict=False))
                if last is None and is_units(cells, header.below[1:]):
                    doubts.append(doubt(line, "units"))
                yield (last := Record(line, fields, orjson.dumps(fields)))
            else:
                yield Fault(line, _ragged(len(cells), width, header))
    except LostTrack as error:
        raise UsageError(f"{file.path}, {error}.") from None
    if last and width > 1 and is_totals(last.fields.values()):
        doubts.append(doubt(last.line, "totals"))


def _are_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _allowing_bare_quotes(text: str, cells: list[str] | None) -> list[str] | None:
    """Many TSV files use no quoting. None if two such quotes seem to have joined whole rows into one."""
    lines = text.rstrip("\n").split("\n")
    if cells is None:
        return lines[0].split("\t") if len(lines) == 1 else None
    joined = len(lines) > 1 and all(line.count("\t") == len(cells) - 1 for line in lines)
    return None if joined else cells


def _ragged(count: int, width: int, header: Header) -> str:
    return (
        f"it has {count} cell{'s' * (count != 1)} where the header on line {header.line} names {width}. "
        f"Put quotes around a cell that holds {header.dialect.delimiter!r} or a line break, "
        "or name another separator with --delimiter"
    )
