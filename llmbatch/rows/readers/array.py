"""JSON that is not a record a line: an array, or indented objects one after another."""

import re
from collections.abc import Iterator
from contextlib import closing
from json import JSONDecodeError, JSONDecoder
from pathlib import Path

from llmbatch.errors import UsageError
from llmbatch.rows.readers.lines import TOO_MANY_DIGITS, not_json
from llmbatch.rows.readers.textfile import TextFile, take
from llmbatch.rows.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, Fault, Record, record_from

_CHUNK = 1 << 16
_LONGEST_TOKEN = 32
_NOT_SPACE = re.compile(r"\S")
_decode = JSONDecoder().raw_decode


def read_json(file: TextFile) -> Iterator[Record | Fault]:
    with closing(file.pieces()) as pieces:
        text = _Window(file.path, pieces)
        while text.peek():
            if text.take("["):
                yield from _read_items(text)
            else:
                yield record_from(text.line, text.value())


def _read_items(text: "_Window") -> Iterator[Record | Fault]:
    while not text.take("]"):
        if not text.peek():
            raise text.refusal("the file ends before the array's closing ]")
        yield record_from(text.line, text.value())
        if not text.take(",") and text.peek() not in ("]", ""):
            raise text.refusal("it is not valid JSON (Expecting ',' or ']')")


class _Window:
    """The part of a text that is being parsed. It grows to hold one value and no more."""

    def __init__(self, path: Path, pieces: Iterator[str]) -> None:
        self.line = 1
        self._path = path
        self._pieces = pieces
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """Moves to the next character that is not a space and returns it, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._grow():
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> object:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except JSONDecodeError as error:
                cut_short = self._near_end(error.pos) or error.msg.startswith("Unterminated")
                if not (cut_short and self._grow()):
                    self._move_to(error.pos)
                    raise self.refusal(not_json(error)) from None
            except RecursionError:
                raise self.refusal(TOO_DEEP) from None
            except ValueError:
                raise self.refusal(TOO_MANY_DIGITS) from None
            else:
                if not (self._near_end(end) and self._grow()):  # A number may go on.
                    self._move_to(end)
                    return value

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self._path}, line {self.line}: {cause}.")

    def _near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _grow(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise self.refusal(TOO_LARGE)
        # Doubling keeps the repeated parsing of a long value linear.
        if more := take(self._pieces, max(_CHUNK, min(held, MAX_RECORD_BYTES + 1 - held))):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
