"""Input files as streams of records."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llmbatch.errors import UsageError
from llmbatch.extras import needing_extra
from llmbatch.rows.readers.array import read_json
from llmbatch.rows.readers.cells import Dialect
from llmbatch.rows.readers.formats import detect_format, refuse_foreign
from llmbatch.rows.readers.header import Header, distinct_names, find_header, header_columns
from llmbatch.rows.readers.lines import read_json_lines, read_prompts
from llmbatch.rows.readers.table import read_table
from llmbatch.rows.readers.textfile import TextFile
from llmbatch.rows.records import Fault, Record

INPUT_FORMATS = ("jsonl", "json", "csv", "tsv", "text", "parquet")

_READERS = {"jsonl": read_json_lines, "json": read_json, "text": read_prompts}


@dataclass(frozen=True)
class Source:
    records: Iterator[Record | Fault]
    tabular: bool = False
    columns: list[str] = field(default_factory=list)
    delimiter: str | None = None
    doubts: list[str] = field(default_factory=list)  # For the user, once the records have been read.


def open_input(
    path: Path,
    *,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    wanted: Collection[str] = (),
) -> Source:
    """`wanted` names the fields that the job uses, which helps to find a table's header.

    A fault of the whole file raises UsageError, here or while the records are read.
    """
    if format not in (None, *INPUT_FORMATS):
        raise UsageError(f"--input-format {format} is unknown. Choose from {', '.join(INPUT_FORMATS)}.")
    if delimiter is not None:
        delimiter = _checked_delimiter(delimiter)
    file = TextFile(path, encoding)
    refuse_foreign(file)
    format = format or detect_format(file, delimiter, wanted)
    if format == "parquet":
        return _open_parquet(path, wanted)
    if format in ("csv", "tsv"):
        return _open_table(file, delimiter, "," if format == "csv" else "\t", wanted)
    return Source(_READERS[format](file))


def _checked_delimiter(typed: str) -> str:
    delimiter = "\t" if typed.lower() in ("tab", r"\t") else typed
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(f"--delimiter takes one character, such as ';', or the word tab, not {typed!r}.")
    return delimiter


def _open_table(file: TextFile, delimiter: str | None, usual: str, wanted: Collection[str]) -> Source:
    header = find_header(file.head(errors="strict"), delimiter, usual, wanted) or Header(
        Dialect(usual), 0, [], []
    )
    columns = header_columns(header, wanted)
    doubts: list[str] = []
    return Source(read_table(file, header, columns, doubts), True, columns, header.dialect.delimiter, doubts)


def _open_parquet(path: Path, wanted: Collection[str]) -> Source:
    with needing_extra("parquet", "Reading Parquet"):
        from llmbatch.rows.readers.parquet import parquet_columns, read_parquet

    columns = distinct_names(parquet_columns(path), wanted)
    return Source(read_parquet(path, columns), True, columns)
