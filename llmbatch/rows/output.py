"""The output file: never half written, never written twice at once, never over something else."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from llmbatch.errors import UsageError
from llmbatch.rows.writers import holds_results

STANDARD_STREAM = "-"


def default_output(source: Path, format: str | None) -> Path:
    name = Path(source.name.removesuffix(".gz")).stem
    return source.with_name(f"{name}.results.{format if format in ('csv', 'tsv', 'parquet') else 'jsonl'}")


class Output:
    """A regular file, or else a stream such as stdout, which is written as it is."""

    def __init__(self, name: str) -> None:
        given = Path(name)
        if given.is_dir():
            raise UsageError(f"The output {name} is a folder. Name a file with -o.")
        self.is_stream = name in (STANDARD_STREAM, "/dev/stdout") or (given.exists() and not given.is_file())
        self.name = name if self.is_stream else str(given.resolve())
        self.path = Path(self.name)
        self.partial = Path(f"{self.name}.partial")
        self.previous = Path(f"{self.name}.previous")
        self.lock = Path(f"{self.name}.lock")

    def check(self, source: Path, force: bool) -> None:
        if self.is_stream:
            return
        for path in (self.path, self.partial, self.previous, self.lock):
            if path.exists() and path.samefile(source):
                raise UsageError(f"Writing {self.name} would overwrite the input. Name another file with -o.")
        for path in (self.path, self.previous) if self.path.exists() and not force else ():
            if path.exists() and not holds_results(path):
                raise UsageError(f"{path} does not hold results. Name another file with -o, or add --force.")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write {self.name}: {error.strerror}.") from error

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self.name in (STANDARD_STREAM, "/dev/stdout"):
            yield sys.stdout.buffer
            return
        if not self.is_stream:
            self.partial.unlink(missing_ok=True)  # it may be a link to something else
        file = (self.path if self.is_stream else self.partial).open("wb")
        try:
            if not self.is_stream and self.path.exists():
                self.path.replace(self.previous)
            yield file
        finally:
            with suppress(OSError):  # a write that failed has been reported, and closing repeats it
                file.close()

    def publish(self, file: BinaryIO) -> None:
        if not self.is_stream:
            os.fsync(file.fileno())
            file.close()
            self.partial.replace(self.path)
