"""Turn what a user typed, in a flag, a variable, TOML or Python, into a plain JSON value.

Each raises ValueError with what it expected.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson

Parser = Callable[[Any], Any]

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*")


def text(value: Any) -> str:
    if isinstance(value, Path):
        content = value.expanduser().read_bytes()
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").removesuffix("\n")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("expected text")
    return str(value)


def path(value: Any) -> str:
    return "-" if str(value) == "-" else str(Path(value).expanduser().absolute())


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def amount(value: Any) -> float:
    try:
        number = float(str(value).removeprefix("$"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError("expected a number, 0 or more")
    return number


def positive(value: Any) -> float:
    if number := amount(value):
        return number
    raise ValueError("expected a number above 0")


def count(value: Any) -> int:
    number = positive(value)
    if not number.is_integer() or number > 2**53:
        raise ValueError("expected a whole number")
    return int(number)


def share(value: Any) -> float:
    typed = str(value).strip()
    number = amount(typed[:-1]) / 100 if typed.endswith("%") else amount(typed)
    if number > 1:
        raise ValueError("expected a share, such as 70% or 0.7")
    return number


def positive_share(value: Any) -> float:
    return positive(share(value))


def duration(value: Any) -> float:
    typed = str(value).strip()
    if typed and not SPAN.sub("", typed):
        return positive(sum(float(number) * SECONDS[unit] for number, unit in SPAN.findall(typed)))
    try:
        return positive(typed)
    except ValueError:
        raise ValueError("expected a time above 0, such as 90s, 2h or 7d") from None


def names(value: Any) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value
    return list(dict.fromkeys(name for part in parts if (name := text(part).strip())))


def several(parse: Parser) -> Parser:
    return lambda value: [parse(item) for item in (value if isinstance(value, list | tuple) else [value])]


def one_of(*options: str) -> Parser:
    def parse(value: Any) -> str:
        if (word := str(value).lower()) not in options:
            raise ValueError(f"expected one of {', '.join(options)}")
        return word

    return parse


def url(*schemes: str) -> Parser:
    def parse(value: Any) -> str:
        parts = urlsplit(str(value).strip())
        try:
            sound = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise ValueError(f"expected a URL that starts with {' or '.join(f'{s}://' for s in schemes)}")
        return parts._replace(path=parts.path.rstrip("/")).geturl()

    return parse


def variable_name(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", str(value)):
        raise ValueError("expected the name of an environment variable, not the key itself")
    return str(value)


def price(value: Any) -> list[float]:
    prices = [amount(part) for part in (value.split(",") if isinstance(value, str) else value)]
    if len(prices) not in (2, 3):
        raise ValueError("expected IN,OUT or IN,OUT,CACHED, in dollars a million tokens")
    return prices


def parameters(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(json.loads(json.dumps(dict(value))))
    return dict(several(_parameter)(value))


def _parameter(pair: str) -> tuple[str, Any]:
    name, equals, value = pair.partition("=")
    if not (name and equals):
        raise ValueError("expected NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def schema(value: Any) -> dict[str, Any]:
    if hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    elif isinstance(value, str | Path):
        try:
            value = orjson.loads(text(Path(value)))
        except orjson.JSONDecodeError as error:
            raise ValueError(f"{value} is not valid JSON ({error})") from error
    if not isinstance(value, Mapping):
        raise ValueError("expected a JSON Schema object")
    return dict(value)


def table(**columns: Parser) -> Parser:
    """A TOML table with only these keys."""

    def parse(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a table of {', '.join(columns)}")
        if unknown := value.keys() - columns.keys():
            raise ValueError(f"{min(unknown)} is not one of {', '.join(columns)}")
        return {name: _entry(name, columns[name], item) for name, item in value.items()}

    return parse


def by_name(parse: Parser) -> Parser:
    return lambda value: {str(name): _entry(name, parse, item) for name, item in dict(value).items()}


def _entry(name: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
