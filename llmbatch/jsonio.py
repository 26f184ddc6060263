"""JSON at orjson's speed, without losing the legal values that it refuses."""

import json
from typing import Any

import orjson

Json = dict[str, Any]


def loads(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return loads_exactly(text)


def loads_exactly(text: bytes | str) -> Any:
    """Keeps lone surrogates and integers beyond 64 bits. NaN and Infinity become null."""
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dumps(value: Any) -> bytes:
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()
    # orjson leaves its result in a buffer some ten times as large. A copy holds only what it needs.
    return text if len(text) < 1000 else bytes(memoryview(text))


def canonical(value: Any) -> bytes:
    """The same bytes for the same value, whatever the order of its keys."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()
