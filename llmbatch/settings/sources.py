"""Where values come from, strongest first: a flag, the stored job, the environment, `llmbatch.toml`."""

import difflib
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from llmbatch.errors import UsageError
from llmbatch.secrets import without_credentials
from llmbatch.settings import parsers
from llmbatch.settings.fields import DECLARATIONS, HTTP_URL, Settings, flag

CONFIG_FILE = Path("llmbatch.toml")
ONE_SERVER = frozenset({"provider", "base_url", "api_key_env"})
URL_SETTINGS = ("base_url", "redis")

Values = dict[str, Any]


class Part(NamedTuple):
    """One worker's piece of a job that runs on a cluster. Its names stay the same when it is tried again."""

    job: str
    name: str
    run: str = ""  # tells the passes apart, if a job goes over the same rows again


@dataclass(frozen=True)
class Choices:
    """A job's settings, split by strength: `flags` override a row's own fields, `defaults` yield to them."""

    flags: Values
    defaults: Values
    part: Part | None = None

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.defaults | self.flags)

    def but(self, **flags: Any) -> "Choices":
        return Choices(self.flags | flags, self.defaults, self.part)

    def to_store(self) -> dict[str, Values]:
        return {"flags": _storable(self.flags), "defaults": _storable(self.defaults)}

    def over(self, stored: Mapping[str, Values]) -> "Choices":
        """These flags on top of a stored job. Passwords are not stored, so today's URLs supply them."""
        # No flag can raise a tenant's cap, so today's file does.
        today = {
            name: v for name, v in self.defaults.items() if name == "tenants" or not DECLARATIONS[name].stored
        }
        flags, defaults = dict(stored["flags"]), stored["defaults"] | today
        for layer in (flags, defaults):
            for name in URL_SETTINGS:
                if name in self.defaults and layer.get(name) == without_credentials(self.defaults[name]):
                    layer[name] = self.defaults[name]
        outdated = _outdated({"provider": "openai"} | defaults | flags, self.flags)
        return Choices(_without(flags, outdated) | self.flags, _without(defaults, outdated))


def resolve(given: Mapping[str, Any]) -> Choices:
    flags = _parsed(given, flag)
    if "pool" in flags and (clash := flags.keys() & ONE_SERVER):
        raise UsageError(f"--pool and {flag(min(clash))} both say where requests go. Choose one.")
    variables = {name: os.environ.get(_variable(name)) or None for name in DECLARATIONS}
    environment = _parsed(as_typed(variables), _variable)
    defaults = _parsed(as_typed(_config()), lambda name: f"{name} in {CONFIG_FILE}")
    defaults = _without(defaults, _outdated(defaults, environment)) | environment
    defaults = _without(defaults, _outdated(defaults, flags))
    if (defaults | flags).get("provider", "openai") == "openai" and "base_url" not in environment:
        defaults |= {"base_url": url} if (url := openai_base_url()) else {}
    return Choices(flags, defaults)


def _outdated(weaker: Values, stronger: Values) -> set[str]:
    """What no longer holds when the stronger layer names a server. Another provider gets no old key."""
    outdated = {"pool"} if stronger.keys() & ONE_SERVER else set()
    provider = weaker.get("provider", None if "base_url" in weaker else "openai")
    if provider and stronger.get("provider", provider) != provider:
        outdated |= {"base_url", "api_key_env"}
    return outdated


def _without(values: Values, names: set[str]) -> Values:
    return {name: value for name, value in values.items() if name not in names}


def as_typed(values: Mapping[str, Any]) -> Values:
    """Outside Python, `@path` stands for a file, and `@@` for a leading `@`."""
    typed = dict(values)
    for name, value in values.items():
        if name in DECLARATIONS and DECLARATIONS[name].at_file and str(value).startswith("@"):
            typed[name] = value[1:] if value.startswith("@@") else Path(value[1:])
    return typed


def openai_base_url() -> str | None:
    value = os.environ.get("OPENAI_BASE_URL")
    return parse(HTTP_URL, value, "OPENAI_BASE_URL") if value else None


def parse(parser: parsers.Parser, value: Any, source: str) -> Any:
    try:
        return parser(value)
    except OSError as error:
        raise UsageError(f"{source}: cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{source}: {error}.") from error


def _variable(name: str) -> str:
    return f"LLMBATCH_{name.upper()}"


def _config() -> Values:
    if not CONFIG_FILE.exists():
        return {}
    table = parse(lambda path: tomllib.loads(parsers.text(path)), CONFIG_FILE, str(CONFIG_FILE))
    return {name.replace("-", "_"): value for name, value in table.items()}


def _parsed(values: Mapping[str, Any], source: Callable[[str], str]) -> Values:
    parsed = {}
    for name, value in values.items():
        if name not in DECLARATIONS:
            hint = "".join(
                f" Did you mean {near}?" for near in difflib.get_close_matches(name, DECLARATIONS, 1)
            )
            raise UsageError(f"{source(name)}: there is no such setting.{hint}")
        if value is not None:
            parsed[name] = parse(DECLARATIONS[name].parse, value, source(name))
    return parsed


def _storable(values: Values) -> Values:
    return {
        name: without_credentials(value) if name in URL_SETTINGS else value
        for name, value in values.items()
        if DECLARATIONS[name].stored
    }
