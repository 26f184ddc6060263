"""What tokens cost. genai-prices is consulted once a minute for each model, not for each row."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from llmbatch.providers.servers import Server
from llmbatch.providers.wires import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

STANDARD = "default"
HALF_PRICE_TIERS = ("batch", "flex")


class Rates(NamedTuple):
    """Dollars a token, for requests with more than `above` input tokens."""

    above: int
    input: float
    cached: float
    cache_write: float
    output: float
    reasoning: float
    request: float = 0


@dataclass(frozen=True)
class Price:
    steps: Sequence[Rates]  # the longest context first
    listed: "ModelPrice | None" = None
    factor: float = 1
    context_window: int | None = None

    def rates(self, input_tokens: float) -> Rates:
        for rates in self.steps:
            if input_tokens > rates.above:
                break
        return rates

    def cost(self, usage: Usage) -> float | None:
        read, cached, written, output, reasoning, other = usage
        if other and self.listed:
            return self._cost_with_other_units(self.listed, usage)
        rates = self.rates(read)
        return self.factor * (
            max(0, read - cached - written) * rates.input
            + cached * rates.cached
            + written * rates.cache_write
            + (output - reasoning) * rates.output
            + reasoning * rates.reasoning
            + rates.request
        )

    def at_most(self, input_tokens: int, output_tokens: int) -> float:
        read = min(input_tokens, self.context_window or input_tokens)
        rates = self.rates(read)
        dearest_in, dearest_out = max(rates.input, rates.cache_write), max(rates.output, rates.reasoning)
        return self.factor * (read * dearest_in + output_tokens * dearest_out + rates.request)

    def _cost_with_other_units(self, listed: "ModelPrice", usage: Usage) -> float | None:
        import genai_prices

        try:
            units = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                output_tokens=usage.output_tokens,
                **usage.other or {},
            )
            return self.factor * float(listed.calc_price(units)["total_price"])
        except ValueError:  # the reply does not say how the units overlap
            return None


class PriceList:
    def __init__(self, server: Server, given: Sequence[float] | None) -> None:
        self._server = server
        self._given = given
        self.prefers_listed = False  # `--price` is only for the models that the list lacks

    def knows(self, model: str) -> bool:
        return _listing(self._server, model) is not None

    def price(self, model: str, tier: str = STANDARD) -> Price | None:
        if self._given and not (self.prefers_listed and _listing(self._server, model)):
            return _given_price(tuple(self._given), tier)
        return _listed_price(self._server, model, tier, int(time.time() // 60))


@lru_cache(64)
def _given_price(per_million: tuple[float, ...], tier: str) -> Price:
    read, written, cached = (price / 1e6 for price in (*per_million, per_million[0])[:3])
    return Price(
        [Rates(0, read, cached, read, written, written)], factor=0.5 if tier in HALF_PRICE_TIERS else 1
    )


@lru_cache(4096)
def _listing(server: Server, model: str) -> "ModelInfo | None":
    if server.preset.self_hosted:
        return None
    from genai_prices.data_snapshot import get_snapshot

    # An unknown server is taken for a gateway that charges the model maker's price.
    guesses = [(None, server.name), ("openai", None), (None, None)]
    for provider, url in [(server.preset.price_list, None)] if server.preset.price_list else guesses:
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, provider, url)[1]
    return None


@lru_cache(4096)
def _listed_price(server: Server, model: str, tier: str, minute: int) -> Price | None:
    if (listing := _listing(server, model)) is None:
        return None
    when = datetime.fromtimestamp(minute * 60, UTC)
    prices = listing.get_prices(when, {"processing": "batch"} if tier == "batch" else {"service_tier": tier})
    # genai-prices answers with standard prices where it has no entry for a half-price tier.
    factor = 0.5 if tier in HALF_PRICE_TIERS and prices == listing.get_prices(when) else 1
    listed = {name: price for name, price in vars(prices).items() if price is not None}
    if listed and "input_mtok" not in listed:
        return None
    starts = {step.start for price in listed.values() for step in getattr(price, "tiers", ())}
    steps = [_rates(prices, start) for start in sorted(starts | {0}, reverse=True)]
    return Price(steps, prices, factor, listing.context_window)


def _rates(prices: "ModelPrice", above: int) -> Rates:
    from genai_prices.types import calc_unit_price

    def each(name: str, otherwise: float = 0, per: int = 1_000_000) -> float:
        price = vars(prices).get(name)
        return otherwise if price is None else float(calc_unit_price(price, 1, above + 1, per))

    read, written = each("input_mtok"), each("output_mtok")
    cached, cache_write = each("cache_read_mtok", read), each("cache_write_mtok", read)
    reasoning, request = each("output_reasoning_mtok", written), each("requests_kcount", per=1000)
    return Rates(above, read, cached, cache_write, written, reasoning, request)
