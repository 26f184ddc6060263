"""A record is one item of input, whatever it came from: its fields, and the same as JSON."""

import base64
import math
import unicodedata
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from functools import lru_cache
from itertools import islice
from json import dumps as dumps_readably
from typing import Any, NamedTuple

import orjson

from llmbatch.errors import RowError
from llmbatch.jsonio import Json, dumps, loads_exactly

MAX_RECORD_BYTES = 64 << 20
MAX_DEPTH = 200
TOO_LARGE = f"it is larger than the limit of {MAX_RECORD_BYTES >> 20} MB"
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

FIELDS_NAMED, NAME_SHOWN = 30, 80

_INT64 = 2.0**63


class Record(NamedTuple):
    line: int
    fields: Json
    json: bytes


class Fault(NamedTuple):
    """One record that cannot be read. Those after it can."""

    line: int
    message: str


def parse_fields(json: bytes) -> Json:
    """Parses a JSON object, keeping long integers and lone surrogates."""
    fields = parse_ordinary(json)
    return loads_exactly(json) if fields is None else fields


def parse_ordinary(json: bytes) -> Json | None:
    """The fields of an object that orjson reads exactly and that is within the depth limit, else None."""
    try:
        fields = orjson.loads(json)
    except orjson.JSONDecodeError:
        return None
    return fields if type(fields) is dict and _is_ordinary(fields, MAX_DEPTH) else None


def _is_ordinary(container: Any, levels_left: int) -> bool:
    for value in container.values() if type(container) is dict else container:
        kind = type(value)
        if kind is str:
            continue
        if kind is float:
            if abs(value) >= _INT64:  # It may be a long integer that orjson rounded.
                return False
        elif (kind is dict or kind is list) and (
            levels_left == 1 or not _is_ordinary(value, levels_left - 1)
        ):
            return False
    return True


def record_from(line: int, value: object) -> Record | Fault:
    """Makes a record of a mapping, or of a string that is the prompt."""
    if isinstance(value, str):
        value = {"prompt": value}
    if not isinstance(value, Mapping):
        return not_an_object(line, value)
    try:
        fields = _as_json_value(value, MAX_DEPTH)
        json = dumps(fields)
    except ValueError as error:
        return Fault(line, str(error))
    return Record(line, fields, json) if len(json) <= MAX_RECORD_BYTES else Fault(line, TOO_LARGE)


def not_an_object(line: int, value: object) -> Fault:
    kind = "null" if value is None else f"of type {type(value).__name__}"
    return Fault(line, f'it is {kind}, not an object such as {{"prompt": "..."}}')


def _as_json_value(value: Any, levels_left: int) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict | list | tuple | Mapping):
        if not levels_left:
            raise ValueError(TOO_DEEP)
        if isinstance(value, list | tuple):
            return [_as_json_value(item, levels_left - 1) for item in value]
        return {str(key): _as_json_value(item, levels_left - 1) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat() if value == value else None  # pandas' NaT is unequal to itself.
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Enum):
        return _as_json_value(value.value, levels_left)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return _as_json_value(value.tolist(), levels_left)
    return str(value)


def as_text(value: Any) -> str:
    """A value as it appears in a prompt or a cell: text as it is, null as nothing, the rest as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    return repr(value) if type(value) in (int, float) else dumps_readably(value, ensure_ascii=False)


def find_field(fields: Json, name: str) -> str | None:
    """The key that a name means: the name itself, or else the one key that is spelled like it."""
    return name if name in fields else _find_alike(tuple(fields), name)


@lru_cache(maxsize=1024)
def _find_alike(keys: tuple[str, ...], name: str) -> str | None:
    wanted = folded(name)
    alike = [key for key in keys if folded(key) == wanted]
    if len(alike) > 1:
        raise RowError(f"{name!r} could mean {' or '.join(map(repr, alike))}: spell it as one of them")
    return alike[0] if alike else None


def no_such_field(fields: Json, name: str) -> str:
    return f"there is no field {name!r}; the fields are {field_names(fields) or 'none'}"


def field_names(fields: Json) -> str:
    names = [repr(name[:NAME_SHOWN]) for name in islice(fields, FIELDS_NAMED)]
    return ", ".join(names) + (", …" if len(fields) > FIELDS_NAMED else "")


def folded(name: str) -> str:
    """One spelling for "Review Text", " review-text" and "review_text"."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().replace("-", " ").split())


def unused_name(name: str, taken: set[str]) -> str:
    """Takes `name`, or the first of `name_2`, `name_3`… that is free."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate
