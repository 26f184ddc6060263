"""The servers that a job may use. A lone server is a pool of one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmbatch.errors import UsageError
from llmbatch.providers.presets import COMPATIBLE, PRESETS
from llmbatch.providers.servers import Server, locate
from llmbatch.settings import Settings
from llmbatch.settings.sources import openai_base_url

SIMULATOR = "the simulator"


@dataclass(frozen=True)
class Place:
    server: Server
    model: str | None = None  # what this server calls the model, or the model to fall back to
    fallback: bool = False
    rpm: float | None = None
    tpm: float | None = None

    def check_serves(self, models: Sequence[str], is_listed: Callable[[str], bool]) -> None:
        """Raises UsageError if its `model` is plainly another model, and not another name for the job's."""
        if self.model is None or self.fallback:
            return
        for model in models:
            differs = _undated(model) != _undated(self.model)
            if differs and (len(models) > 1 or (is_listed(model) and is_listed(self.model))):
                raise UsageError(
                    f"The job asks for {model}, but the pool's member {self.server.name} would answer with "
                    f"{self.model}. Change --model, or give that member `fallback = true`."
                )


@dataclass(frozen=True)
class Pool:
    name: str  # stands for the server in every key
    places: tuple[Place, ...]

    @property
    def first(self) -> Server:
        return self.places[0].server

    def at(self, url: str) -> "Pool":
        """The simulator's pool, once it is listening."""
        return Pool(self.name, (Place(replace(self.first, url=url)),))


def pool_for(settings: Settings) -> Pool:
    if settings.simulate:
        preset = replace(COMPATIBLE, endpoint=PRESETS[settings.provider or "openai"].endpoint)
        return Pool(SIMULATOR, (Place(Server(SIMULATOR, "", preset, direct=True)),))
    if settings.pool is None:
        server = locate(settings.provider, settings.base_url, settings.api_key_env)
        return Pool(server.name, (Place(server),))

    members = (settings.pools or {}).get(settings.pool)
    if not members:
        raise UsageError(
            f"There is no pool named {settings.pool}. List its members as [[pools.NAME]] in llmbatch.toml."
        )
    places = [
        Place(
            _server_of(member),
            member.get("model"),
            member.get("fallback", False),
            member.get("rpm"),
            member.get("tpm"),
        )
        for member in members
    ]
    places.sort(key=lambda place: place.fallback)
    if places[0].fallback:
        raise UsageError(f"The pool {settings.pool} needs a member that is not a fallback.")
    return Pool(f"pool {settings.pool}", tuple(places))


def _server_of(member: Mapping[str, Any]) -> Server:
    default = openai_base_url() if member.get("provider", "openai") == "openai" else None
    return locate(member.get("provider"), member.get("base_url", default), member.get("api_key_env"))


def _undated(model: str) -> str:
    return re.sub(r"^.*/|-\d{4}-?\d\d-?\d\d$", "", model)
