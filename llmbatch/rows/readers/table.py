"""CSV and TSV: a record for each row below the header."""

from collections.abc import Iterator

import orjson

from llmbatch.errors import UsageError
from llmbatch.rows.readers.cells import QUOTING_RULE, LostTrack, split_rows
from llmbatch.rows.readers.header import Header
from llmbatch.rows.readers.textfile import TextFile
from llmbatch.rows.records import Fault, Record


def read_table(file: TextFile, header: Header, columns: list[str]) -> Iterator[Record | Fault]:
    delimiter = header.dialect.delimiter
    width = len(columns)
    # A row may end in empty cells if the header or most rows do. Otherwise its cells have shifted.
    widths = {width, len(header.cells), max(width, header.usual_width)}
    has_one_column = len(header.cells) == 1
    try:
        for line, text, cells in split_rows(file.lines(), header.dialect):
            if line <= header.line or (cells is not None and not any(map(str.strip, cells))):
                continue
            if has_one_column:
                if cells is None or len(cells) > 1:
                    cells = [text.rstrip("\n")]
            elif cells == header.cells:  # Files that were joined end to end.
                continue
            elif cells is None:
                if delimiter != "\t":
                    yield Fault(line, f"text follows a closing quote. {QUOTING_RULE}")
                    continue
                cells = text.rstrip("\n").split(delimiter)  # Many TSV files use no quoting at all.
            if len(cells) == width or (len(cells) in widths and not any(map(str.strip, cells[width:]))):
                fields = dict(zip(columns, cells, strict=False))
                yield Record(line, fields, orjson.dumps(fields))
            else:
                yield Fault(line, _ragged(len(cells), width, header))
    except LostTrack as error:
        raise UsageError(f"{file.path}, {error}.") from None


def _ragged(count: int, width: int, header: Header) -> str:
    return (
        f"it has {count} cell{'s' * (count != 1)} where the header on line {header.line} names {width}. "
        f"Put quotes around a cell that holds {header.dialect.delimiter!r} or a line break, "
        "or name another separator with --delimiter"
    )
