"""Results as files. A writer takes results as JSON lines, in order."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, Protocol

from llmbatch.errors import UsageError
from llmbatch.extras import needing_extra
from llmbatch.rows.records import MAX_RECORD_BYTES
from llmbatch.rows.writers.columns import Columns
from llmbatch.rows.writers.lines import BatchOutputWriter, JsonLinesWriter, is_result_line
from llmbatch.rows.writers.table import TableWriter, is_results_table

OUTPUT_FORMATS = ("jsonl", "csv", "tsv", "parquet", "openai")

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}
_MISLEADING_SUFFIXES = {
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "Write a .csv file, which spreadsheets open"),
    **dict.fromkeys([".gz", ".zip", ".zst", ".bz2", ".xz"], "Compress the results afterwards"),
    **dict.fromkeys([".db", ".sqlite", ".arrow", ".feather"], "Write .jsonl, .csv, .tsv or .parquet"),
}


class Writer(Protocol):
    def write(self, lines: Sequence[bytes]) -> None: ...

    def close(self) -> None:
        """Completes and flushes the file, and leaves it open."""


def output_format(path: Path | None, named: str | None) -> str:
    if named not in (None, *OUTPUT_FORMATS):
        raise UsageError(f"--output-format {named} is unknown. Choose from {', '.join(OUTPUT_FORMATS)}.")
    suffix = path.suffix.lower() if path else ""
    if advice := _MISLEADING_SUFFIXES.get(suffix):
        raise UsageError(f"llmbatch does not write {suffix} files. {advice}.")
    format = named or _BY_SUFFIX.get(suffix, "jsonl")
    if format == "parquet":
        with needing_extra("parquet", "Writing Parquet"):
            import_module("pyarrow")  # Now, before anything is bought.
    return format


def open_writer(
    format: str, file: BinaryIO, *, columns: Sequence[str], answer_fields: Sequence[str], sampled: bool
) -> Writer:
    if format == "jsonl":
        return JsonLinesWriter(file)
    if format == "openai":
        return BatchOutputWriter(file)
    layout = Columns(columns, answer_fields, sampled)
    if format == "parquet":
        from llmbatch.rows.writers.parquet import ParquetWriter

        return ParquetWriter(file, layout)
    return TableWriter(file, layout, "," if format == "csv" else "\t")


def holds_results(path: Path) -> bool:
    """Whether a file is empty or was written by llmbatch, so that replacing it loses no other data."""
    try:
        if path.stat().st_size == 0:
            return not path.is_dir()
        with path.open("rb") as file:
            head = file.read(1 << 20)
            if head.startswith(b"{"):
                file.seek(0)
                return is_result_line(file.readline(2 * MAX_RECORD_BYTES))
        if head.startswith(b"PAR1") and find_spec("pyarrow"):
            from llmbatch.rows.writers.parquet import is_results_parquet

            return is_results_parquet(path)
    except OSError:
        return False
    return is_results_table(head)
