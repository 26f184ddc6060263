"""The formats that hold a record on each line: JSON Lines and plain text."""

from collections.abc import Iterator
from json import JSONDecodeError, loads

from llmbatch.rows.readers.textfile import TextFile
from llmbatch.rows.records import (
    TOO_DEEP,
    TOO_LARGE,
    Fault,
    Record,
    not_an_object,
    parse_ordinary,
    record_from,
)

TOO_MANY_DIGITS = "it holds a number with too many digits"


def read_prompts(file: TextFile) -> Iterator[Record | Fault]:
    for number, line in enumerate(file.lines(), 1):
        if line is None:
            yield Fault(number, TOO_LARGE)
        elif prompt := line.strip():
            yield record_from(number, prompt)


def read_json_lines(file: TextFile) -> Iterator[Record | Fault]:
    for number, line in enumerate(file.utf8_lines(), 1):
        if line is None:
            yield Fault(number, TOO_LARGE)
            continue
        line = line.strip()
        fields = parse_ordinary(line)
        if fields is not None and b"\r" not in line:
            yield Record(number, fields, line)
        elif record := _read_unusual(file, number, line):
            yield record


def _read_unusual(file: TextFile, number: int, line: bytes) -> Record | Fault | None:
    """Reads what orjson cannot, or says what is wrong with it. None for a blank line."""
    try:
        text = line.decode("utf-8-sig").strip()
        if not text:
            return None
        value = loads(text)
    except UnicodeDecodeError:
        return Fault(number, file.undecodable)
    except JSONDecodeError as error:
        return Fault(number, not_json(error, f" at column {error.colno}"))
    except RecursionError:
        return Fault(number, TOO_DEEP)
    except ValueError:
        return Fault(number, TOO_MANY_DIGITS)
    return record_from(number, value) if isinstance(value, dict) else not_an_object(number, value)


def not_json(error: JSONDecodeError, place: str = "") -> str:
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    hint = "; name a file of another kind with --input-format" if error.pos == 0 else ""
    return f"it is not valid JSON ({cause}{place}){hint}"
