"""Where a model's calls can go: the members of the pool, each with what is known of it."""

import math
import time
from dataclasses import dataclass, field

from llmbatch.engine.commons import Commons
from llmbatch.engine.halt import Stop
from llmbatch.limits.breaker import Breaker
from llmbatch.limits.ceilings import Ceiling
from llmbatch.limits.governor import Governor
from llmbatch.providers.dialects import Dialect
from llmbatch.providers.http import Connection, most_connections
from llmbatch.providers.pools import Place, Pool
from llmbatch.providers.prices import PriceList
from llmbatch.providers.wires import Wire
from llmbatch.settings import Settings

TIMEOUT, FLEX_TIMEOUT = 600, 900


@dataclass(eq=False)
class Member:
    """One model on one server."""

    place: Place
    model: str
    prices: PriceList
    dialect: Dialect
    governor: Governor
    ceiling: Ceiling
    breaker: Breaker = field(default_factory=Breaker)
    answered_at: float | None = None
    troubled_since: float = math.inf  # when the failures and 429s that followed its last answer began
    lost: Stop | None = None  # why it is no use, until it answers again
    retired: bool = False  # and it never will

    @property
    def is_up(self) -> bool:
        return not self.retired and self.breaker.opened_at is None


class Routes:
    def __init__(
        self, pool: Pool, settings: Settings, prices: dict[str, PriceList], commons: Commons
    ) -> None:
        self.most_in_flight = min(settings.concurrency or math.inf, most_connections())
        self._pool = pool
        self._settings = settings
        self._prices = prices
        self._commons = commons
        self._timeout = attempt_timeout(settings)
        self._members: dict[str, list[Member]] = {}
        self._connections: dict[tuple[int, Wire], Connection] = {}

    def members(self, model: str) -> list[Member]:
        if model not in self._members:
            self._members[model] = [self._member(place, model) for place in self._pool.places]
        return self._members[model]

    def usable(self, model: str) -> list[Member]:
        """The members that may be asked. A fallback is spared while any other member serves."""
        members = self.members(model)
        spared = any(member.is_up and not member.lost and not member.place.fallback for member in members)
        return [m for m in members if not (m.retired or (m.place.fallback and spared))] or members

    def all_members(self) -> list[Member]:
        return [member for members in self._members.values() for member in members]

    def connection(self, member: Member, wire: Wire) -> Connection:
        key = (id(member.place), wire)
        if key not in self._connections:
            self._connections[key] = Connection(member.place.server, wire, self._timeout)
        return self._connections[key]

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    def _member(self, place: Place, model: str) -> Member:
        settings, prices, model = self._settings, self._prices[place.server.name], place.model or model
        tier = "flex" if settings.mode == "flex" else None
        dialect = Dialect(place.server.preset, place.model, prices.price(model), tier)
        governor = Governor(
            share=settings.quota_share,
            max_in_flight=int(self.most_in_flight),
            timeout=self._timeout,
            few_slots=place.server.preset.few_slots,
        )
        name = f"{place.server.name} {place.server.key_variable} {model}"
        ceiling = self._commons.server_ceiling(name, place.rpm, place.tpm)
        return Member(place, model, prices, dialect, governor, ceiling)


def attempt_timeout(settings: Settings) -> float:
    return settings.timeout or (FLEX_TIMEOUT if settings.mode == "flex" else TIMEOUT)


def clock_time(seconds_from_now: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(seconds_from_now, 1e9) + 59))
