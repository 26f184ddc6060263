"""The output file: never half written, never written twice at once, never over something else."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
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
        self.lock = self.path.parent / f".{self.path.name}.lock"  # NAME.lock may be the user's own

    def check(self, source: Path, force: bool) -> None:
        if self.is_stream:
            return
        try:
            self._refuse_to_overwrite(source, force)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            cause = f"{self.path.parent} is not a folder" if error.errno == errno.EEXIST else error.strerror
            raise UsageError(f"Cannot write {self.name}: {cause}. Name another file with -o.") from error

    def _refuse_to_overwrite(self, source: Path, force: bool) -> None:
        for path in (self.path, self.partial, self.previous, self.lock):
            if path.exists() and source.exists() and path.samefile(source):
                raise UsageError(f"Writing {self.name} would overwrite the input. Name another file with -o.")
        for path in (self.path, self.previous) if self.path.exists() and not force else ():
            if path.exists() and not holds_results(path):
                raise UsageError(f"{path} does not hold results. Name another file with -o, or add --force.")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self.name in (STANDARD_STREAM, "/dev/stdout"):
            yield sys.stdout.buffer
            return
        if not self.is_stream:
            self.partial.unlink(missing_ok=True)  # it may be a link to something else
        file = (self.path if self.is_stream else self.partial).open("wb")
        try:
            self.set_aside()
            yield file
        finally:
            with suppress(OSError):  # a write that failed has been reported, and closing repeats it
                file.close()

    def set_aside(self) -> None:
        """Earlier results are neither lost nor taken for new ones."""
        if not self.is_stream and self.path.exists():
            self.path.replace(self.previous)

    def publish(self, file: BinaryIO) -> None:
        if not self.is_stream:
            os.fsync(file.fileno())
            file.close()
            self.partial.replace(self.path)
