"""What a reply cost, what was saved on it, and each row's share."""

from collections.abc import Sequence
from typing import NamedTuple

from llmbatch.engine.forms import Form
from llmbatch.engine.packing import INSTRUCTION
from llmbatch.engine.reading import Reading
from llmbatch.engine.work import Row
from llmbatch.limits.tokens import SYNTAX_BYTES
from llmbatch.providers.prices import HALF_PRICE_TIERS, STANDARD, Price, PriceList
from llmbatch.providers.wires import Completion, Conversation, Usage

TIER_NAMES = {"standard": STANDARD, "auto": STANDARD, "on_demand": STANDARD}
# What an item adds to a pack besides its text: its id in the message, and twice more in the schema.
ITEM_SYNTAX = len('"10":"","10":{"$ref":"#/$defs/llmbatch_answer"},"10",')
WRAPPER_SYNTAX = len('{"answer":""}')


class Bill(NamedTuple):
    """Savings are taken in turn, each from what the one before left, so none is counted twice."""

    cost: float | None
    packing_saved: float = 0.0
    prompt_cache_saved: float = 0.0
    discount_saved: float = 0.0


def bill(
    rows: Sequence[Row],
    readings: Sequence[Reading | None],
    completion: Completion,
    prices: PriceList,
    model: str,
    mode: str,
    form: Form | None,
) -> Bill:
    reply, usage = completion.reply, completion.usage
    if usage is None:
        return Bill(None)
    stated = reply["usage"].get("cost")
    served = reply.get("service_tier") or reply["usage"].get("service_tier") or STANDARD
    tier = (
        "batch"
        if mode == "batch"
        else TIER_NAMES.get(served, served)
        if isinstance(served, str)
        else STANDARD
    )
    if isinstance(named := reply.get("model"), str) and named != model and prices.knows(named):
        model = named  # a deployment's name hides the model, and the reply gives it away
    price = prices.price(model, tier)
    cost = price.cost(usage) if price else None
    if type(stated) in (int, float) and stated >= 0:
        cost = float(stated)
    if not (price and cost is not None):
        return Bill(cost)
    if not (len(rows) > 1 or usage.cached_tokens or usage.cache_write_tokens or tier in HALF_PRICE_TIERS):
        return Bill(cost)

    standard = (prices.price(model) if tier in HALF_PRICE_TIERS else None) or price
    undiscounted = standard.cost(usage) or 0
    uncached = standard.cost(usage._replace(cached_tokens=0, cache_write_tokens=0, other=None)) or 0
    return Bill(
        cost,
        _cost_alone(rows, readings, completion, usage, standard, form) - uncached if _is_pack(rows) else 0.0,
        0.0 if usage.other else uncached - undiscounted,
        undiscounted - (price.cost(usage) or 0),
    )


def share_out(rows: Sequence[Row], cost: float | None, usage: Usage | None) -> None:
    """Charges each row by its size, whether or not it got an answer. The shares add up to the whole."""
    read, written = (usage.input_tokens, usage.output_tokens) if usage else (0, 0)
    whole = rows[0].size + 1 if len(rows) == 1 else sum(row.size + 1 for row in rows)
    before = 0
    for row in rows:
        after = before + row.size + 1
        row.input_tokens += read * after // whole - read * before // whole
        row.output_tokens += written * after // whole - written * before // whole
        row.cost = None if cost is None or row.cost is None else row.cost + cost * ((after - before) / whole)
        before = after


def _is_pack(rows: Sequence[Row]) -> bool:
    return len(rows) > 1 and isinstance(rows[0].request.wire, Conversation)


def _cost_alone(
    rows: Sequence[Row],
    readings: Sequence[Reading | None],
    completion: Completion,
    usage: Usage,
    price: Price,
    form: Form | None,
) -> float:
    """An estimate, from the pack's own tokens a byte, of what its answers would have cost one by one."""
    shared = max(0, rows[0].shared_size - SYNTAX_BYTES) + (form.sent_bytes if form else 0)
    answered = [(row, reading) for row, reading in zip(rows, readings, strict=True) if reading]
    packed_bytes = shared + len(INSTRUCTION) + sum(row.size + ITEM_SYNTAX for row in rows)
    read = usage.input_tokens * sum(shared + row.size for row, _ in answered) / packed_bytes
    wrapping = WRAPPER_SYNTAX if form and form.wrapped else 0
    answer_bytes = sum(wrapping + len(str(reading.output)) for _, reading in answered)
    written = usage.output_tokens * min(1, answer_bytes / max(1, len(completion.text or "")))
    rates = price.rates(0)
    return read * rates.input + written * rates.output
