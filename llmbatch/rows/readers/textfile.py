"""A file as lines: gzip, the encoding and the limit on a line's length are dealt with here."""

import codecs
import gzip
import io
import json
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import AnyStr, BinaryIO

from llmbatch.errors import UsageError
from llmbatch.rows.records import MAX_RECORD_BYTES

_PIECE = 1 << 20
_BLOCK = 1 << 18
_HEAD = 1 << 16


class TextFile:
    """Each way of reading opens the file anew, and closes it when the reading ends."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. To read a pipe, give - as the input.")
        self.path = path
        with self._open() as file:
            self.start = file.read(8)
        self.encoding = _checked(encoding) if encoding else json.detect_encoding(self.start)

    def head(self, errors: str = "replace") -> list[str]:
        """The first lines, to tell the file's layout by. The last may be cut short."""
        lines, size = [], 0
        for piece in self.pieces(errors):
            lines.append(piece)
            if (size := size + len(piece)) >= _HEAD:
                break
        return lines

    def pieces(self, errors: str = "strict") -> Generator[str, None, None]:
        """The text line by line, a long line in several pieces. Every line break is a line feed."""
        with self._open() as file, io.TextIOWrapper(file, self.encoding, errors) as text:
            line = 1
            try:
                piece = text.readline(_PIECE).removeprefix("\ufeff")
                while piece:
                    yield piece
                    line += piece[-1] == "\n"
                    piece = text.readline(_PIECE)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):  # The decoder reads ahead of the lines.
                    line += error.object.count(b"\n", 0, error.start)
                raise UsageError(f"{self.path}, line {line}: {self.undecodable}.") from None

    def blocks(self) -> Iterator[str]:
        """Like `pieces`, but cut anywhere, which is faster."""
        with self._open() as file, io.TextIOWrapper(file, self.encoding) as text:
            try:
                block = text.read(_BLOCK).removeprefix("\ufeff")
                while block:
                    yield block
                    block = text.read(_BLOCK)
            except UnicodeError:
                deque(self.pieces(), 0)  # Meets the same fault, and names its line.
                raise

    def lines(self) -> Iterator[str | None]:
        """None stands for a line that is too long."""
        return _whole_lines(self.pieces(), "\n")

    def utf8_lines(self) -> Iterator[bytes | None]:
        """Like `lines`, but a file that is UTF-8 already is neither decoded nor checked."""
        with self._open() as file:
            head = file.read(_HEAD)
            if self.encoding in ("utf-8", "utf-8-sig") and (b"\n" in head or b"\r" not in head):
                file.seek(0)
                yield from _whole_lines(iter(partial(file.readline, _PIECE), b""), b"\n")
            else:
                yield from _whole_lines(map(str.encode, self.pieces()), b"\n")

    @property
    def undecodable(self) -> str:
        return (
            f"it is not {self.encoding.removesuffix('-sig').upper()} text. Name the file's encoding "
            "with --encoding (cp1252 is usual for Excel on Windows)"
        )

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with io.BufferedReader(io.FileIO(self.path), _PIECE) as file:
                if file.peek(2).startswith(b"\x1f\x8b"):
                    with io.BufferedReader(gzip.GzipFile(fileobj=file), _HEAD) as unzipped:
                        yield unzipped
                else:
                    yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UsageError(f"{self.path} is a gzip file that is cut short or damaged: {error}.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror or error}.") from None


def take(pieces: Iterator[str], length: int) -> str:
    """The next piece, and as many more as make up this length. Empty at the end."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (length := length - len(piece)) <= 0:
            break
    return "".join(taken)


def _checked(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(f"--encoding {encoding} is unknown. Try utf-8, utf-16, cp1252 or latin-1.") from None
    return codecs.lookup(encoding).name


def _whole_lines(pieces: Iterator[AnyStr], newline: AnyStr) -> Iterator[AnyStr | None]:
    for piece in pieces:
        yield piece if piece.endswith(newline) else _join_line(chain([piece], pieces), newline)


def _join_line(pieces: Iterator[AnyStr], newline: AnyStr) -> AnyStr | None:
    kept, size = [], 0
    for piece in pieces:
        size += len(piece)
        if size <= MAX_RECORD_BYTES:
            kept.append(piece)
        if piece.endswith(newline):
            break
    return newline[:0].join(kept) if size <= MAX_RECORD_BYTES else None
