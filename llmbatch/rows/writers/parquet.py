"""Parquet. Imported only when needed, because pyarrow is an extra.

A file has one schema, and a column's type is known only after its last value. So results wait in a
temporary file, and are converted on closing. A Parquet file cannot be read before then in any case.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from llmbatch.rows.records import as_text
from llmbatch.rows.writers.columns import Columns

_ROW_GROUP_BYTES = 4 << 20
_MARK = "llmbatch"
_VECTOR = pa.list_(pa.float32())
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class ParquetWriter:
    def __init__(self, file: BinaryIO, columns: Columns) -> None:
        self._file = file
        self._columns = columns
        self._kinds: list[set[str]] = [set() for _ in columns.names]
        self._waiting = tempfile.TemporaryFile(dir=_folder_of(file))  # noqa: SIM115

    def write(self, lines: Sequence[bytes]) -> None:
        for line in lines:
            for kinds, value in zip(self._kinds, self._row(line), strict=True):
                if value is not None:
                    kinds.add(_kind_of(value))
        self._waiting.writelines(lines)

    def close(self) -> None:
        if self._waiting.closed:
            return
        types = map(self._type_of, self._columns.names, self._kinds)
        names = map(_storable_text, self._columns.names)
        schema = pa.schema(zip(names, types, strict=True), metadata={_MARK: "results"})
        with self._waiting, pq.ParquetWriter(self._file, schema, compression="zstd") as writer:
            self._waiting.seek(0)
            while lines := self._waiting.readlines(_ROW_GROUP_BYTES):
                columns = zip(*map(self._row, lines), strict=True)
                writer.write_batch(pa.record_batch(list(map(_array, columns, schema.types)), schema=schema))
        self._file.flush()

    def _row(self, line: bytes) -> list[Any]:
        inputs, own = self._columns.values(line)
        return inputs + own

    def _type_of(self, name: str, kinds: set[str]) -> Any:
        if fixed := self._columns.fixed_types.get(name):
            return _ARROW_TYPES[fixed]
        if kinds == {"vector"}:
            return _VECTOR if name == self._columns.output else pa.list_(pa.float64())
        if kinds == {"bool"}:
            return pa.bool_()
        if kinds and kinds <= {"int", "long"}:
            return pa.int64()
        if kinds and kinds <= {"int", "float"}:
            return pa.float64()
        return pa.string()


def _kind_of(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # A float would round it.
        return "long" if abs(value) < 2**63 else "str"
    if type(value) is list:
        kinds = set(map(type, value))
        if kinds == {float} or (kinds == {int, float} and max(map(abs, value)) < 2**24):
            return "vector"
    return type(value).__name__


def _array(values: Sequence[Any], arrow_type: Any) -> Any:
    if arrow_type == pa.string():
        values = [None if value is None else _storable_text(value) for value in values]
    return pa.array(values, arrow_type)


def _storable_text(value: Any) -> bytes:
    return as_text(value).encode(errors="backslashreplace")


def _folder_of(file: BinaryIO) -> Path | None:
    """The output's own disk has room for results; the system's temporary folder may be in memory."""
    name = getattr(file, "name", None)
    return Path(name).parent if isinstance(name, str | Path) and Path(name).is_file() else None


def is_results_parquet(path: Path) -> bool:
    try:
        return _MARK.encode() in (pq.read_schema(path).metadata or {})
    except pa.ArrowException:
        return False
