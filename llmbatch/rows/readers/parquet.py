"""Parquet, a few rows at a time. Imported only when needed, because pyarrow is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from llmbatch.errors import UsageError
from llmbatch.rows.records import Fault, Record, record_from

_BATCH_ROWS = 256


def parquet_columns(path: Path) -> list[str]:
    with _open(path) as file:
        return list(file.schema_arrow.names)


def read_parquet(path: Path, columns: list[str]) -> Iterator[Record | Fault]:
    number = 0
    with _open(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            for values in zip(*map(_python_values, batch.columns), strict=True):
                number += 1
                yield record_from(number, dict(zip(columns, values, strict=True)))


def _python_values(column: Any) -> Any:
    if pa.types.is_float32(column.type):  # So that 0.1 does not become 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # Python's datetime has no nanoseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist()


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UsageError(f"Cannot read {path} as Parquet: {error}") from None
