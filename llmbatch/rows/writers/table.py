"""CSV and TSV that a spreadsheet opens safely."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from llmbatch.rows.records import as_text
from llmbatch.rows.writers.columns import Columns

_HEADER_END = re.compile(rb"(llm\d*_)cost_usd[,\t]\1cached[,\t]\1extra\r?\n")
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?([eE][-+]?\d+)?\Z)(\s*[-=+@＝＋－＠]|[\t\r])")


class TableWriter:
    def __init__(self, file: BinaryIO, columns: Columns, delimiter: str) -> None:
        self._file = file
        self._columns = columns
        self._delimiter = delimiter
        file.write(codecs.BOM_UTF8)  # Without it Excel takes the file for a legacy code page.
        self._write_rows([columns.names])

    def write(self, lines: Sequence[bytes]) -> None:
        rows = map(self._columns.values, lines)
        self._write_rows([*map(as_text, inputs), *map(never_a_formula, own)] for inputs, own in rows)

    def close(self) -> None:
        self._file.flush()

    def _write_rows(self, rows: Iterable[list[str]]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerows(rows)
        self._file.write(text.getvalue().encode(errors="backslashreplace"))


def never_a_formula(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return as_text(value)


def is_results_table(head: bytes) -> bool:
    return _HEADER_END.search(head) is not None
