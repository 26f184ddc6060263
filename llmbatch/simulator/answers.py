"""The true answer to a text. It depends on the text alone, so a result on the wrong row shows."""

import hashlib
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from llmbatch.jsonio import Json, loads
from llmbatch.simulator.schemas import resolve

LONG_TAIL = " and so on" * 78  # Makes an answer about 200 tokens long.
COORDINATES = [(byte - 128) / 128 for byte in range(256)]  # Exact in float32.
FORMATTED = {
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "date-time": "2000-01-01T00:00:00Z",
    "duration": "P1D",
    "email": "simulated@example.invalid",
    "hostname": "simulated.invalid",
    "uri": "https://simulated.invalid/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def answer(text: str) -> str:
    return _label(_seed(text), "[[long]]" in text)


def vector(text: str, dimensions: int = 8) -> list[float]:
    return [COORDINATES[byte] for byte in _digest(text, dimensions)]


def structured(text: str, schema: Json, root: Json | None = None) -> Any:
    """A value that conforms to `schema`, whose references point into `root` (by default, itself).

    A leaf does not depend on where it stands, so a text has the same answer alone and in a pack.
    """
    return _Sketch(root or schema, _seed(text), "[[long]]" in text).value(schema)


def _digest(text: str, size: int) -> bytes:
    return hashlib.shake_128(text.encode(errors="surrogatepass")).digest(size)


def _seed(text: str) -> int:
    return int.from_bytes(_digest(text, 6))


def _label(seed: int, long: bool) -> str:
    return f"simulated-{seed:012x}{LONG_TAIL if long else ''}"


def _with_described_limits(schema: Json) -> Json:
    """Like a real model, it heeds limits that a description ends in, such as {"minimum": 1}."""
    last_line = str(schema.get("description", "")).rpartition("\n")[2]
    if last_line.startswith('{"'):
        with suppress(ValueError):
            return schema | dict(loads(last_line))
    return schema


@dataclass(slots=True)
class _Sketch:
    root: Json
    seed: int
    long: bool
    within: tuple[int, ...] = ()
    least: bool = False  # Set once a schema recurs: from there on, whatever may be left out is.

    def value(self, schema: Json | bool) -> Any:
        if isinstance(schema, bool):
            return self._string({})
        if "$ref" in schema:
            return self.value(resolve(schema, self.root))
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return self._pick([option for option in schema["enum"] if option is not None] or [None])
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return self._inside(schema)._any_of(options)
        if "allOf" in schema:
            return self.value(self._merged(schema))
        schema = _with_described_limits(schema)
        match schema.get("type") or ("object" if "properties" in schema else "string"):
            case list(kinds):
                return self._inside(schema)._any_of([schema | {"type": kind} for kind in kinds])
            case "object":
                return self._inside(schema)._object(schema)
            case "array":
                return self._inside(schema)._array(schema)
            case "integer":
                return int(self._number(schema, 1))
            case "number":
                return self._number(schema, 1 / 64)
            case "boolean":
                return self._pick([False, True])
            case "null":
                return None
        return self._string(schema)

    def _inside(self, schema: Json) -> "_Sketch":
        recurs = self.least or id(schema) in self.within
        return _Sketch(self.root, self.seed, self.long, (*self.within, id(schema)), recurs)

    def _pick(self, options: list[Any]) -> Any:
        return options[self.seed % len(options)]

    def _any_of(self, options: list[Json]) -> Any:
        values = [option for option in options if option.get("type") != "null"]
        if not values or (self.least and len(values) < len(options)):
            return None
        if self.least:
            values = [each for each in values if id(resolve(each, self.root)) not in self.within] or values
        return self.value(self._pick(values))

    def _merged(self, schema: Json) -> Json:
        parts = [schema, *(resolve(part, self.root) for part in schema["allOf"])]
        merged = {key: value for part in parts for key, value in part.items() if key != "allOf"}
        properties = {name: each for part in parts for name, each in part.get("properties", {}).items()}
        return merged | {"properties": properties} if properties else merged

    def _object(self, schema: Json) -> Json:
        properties = schema.get("properties", {})
        required = schema.get("required", [])
        names = required if self.least else dict.fromkeys([*properties, *required])
        return {name: self.value(properties.get(name, True)) for name in names}

    def _array(self, schema: Json) -> list[Any]:
        leading = schema.get("prefixItems", [])
        wanted = len(leading) or (0 if self.least else self._pick([1, 2]))
        size = min(max(wanted, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
        items = leading[:size] + [schema.get("items", True)] * (size - len(leading))
        return [replace(self, seed=self.seed + place).value(item) for place, item in enumerate(items)]

    def _number(self, schema: Json, step: float) -> float:
        unit: float = schema.get("multipleOf", step)
        lows: list[int] = []
        highs: list[int] = []
        if "minimum" in schema:
            lows.append(math.ceil(schema["minimum"] / unit))
        if "exclusiveMinimum" in schema:
            lows.append(math.floor(schema["exclusiveMinimum"] / unit) + 1)
        if "maximum" in schema:
            highs.append(math.floor(schema["maximum"] / unit))
        if "exclusiveMaximum" in schema:
            highs.append(math.ceil(schema["exclusiveMaximum"] / unit) - 1)
        low = max(lows, default=min(0, min(highs, default=100) - 100))
        high = min(highs, default=low + 100)
        if low > high and step > 1e-12 and "multipleOf" not in schema:
            return self._number(schema, step / 64)
        return (low + self.seed % max(1, high - low + 1)) * unit

    def _string(self, schema: Json) -> str:
        if schema.get("format") in FORMATTED:
            return FORMATTED[schema["format"]]
        label = _label(self.seed, self.long).ljust(schema.get("minLength", 0), ".")
        return label[max(0, len(label) - schema.get("maxLength", len(label))) :]
