"""Forms every call as a run would, and adds up what they hold instead of sending them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from llmbatch import jsonio
from llmbatch.advice.planning.history import History, history_of
from llmbatch.advice.planning.prompts import Prompt, Prompts
from llmbatch.advice.planning.ranges import Range
from llmbatch.engine.budgets import worst_case
from llmbatch.engine.composing import compose
from llmbatch.engine.events import Listener
from llmbatch.engine.intake import INVALID_ROW, Survey
from llmbatch.engine.packing import TOKENS_AN_ID
from llmbatch.engine.preparation import Preparation
from llmbatch.engine.routes import Member, Routes
from llmbatch.engine.scheduler import Scheduler
from llmbatch.engine.work import Call, Payload, Row
from llmbatch.jsonio import Json
from llmbatch.providers.batch_limits import Load, load_of
from llmbatch.providers.prices import STANDARD, Price
from llmbatch.providers.wires import EMBEDDINGS, Usage
from llmbatch.rows.records import parse_fields
from llmbatch.store.limits import known_limits
from llmbatch.store.worklist import Queued

MODES = ("online", "flex", "batch")
ASSUMED_ANSWER = Range(1, 250, 1000)  # tokens
ASSUMED_DIMENSIONS = 1536
ID_TOKENS = Range(1, TOKENS_AN_ID / 2, TOKENS_AN_ID)  # around each answer in a pack's reply


@dataclass
class Share:
    """The calls for one model."""

    members: list[Member]
    history: History | None
    limits: list[tuple[float | None, float | None]]  # each member's RPM and TPM, as last seen
    prompts: Prompts = field(default_factory=Prompts)
    rows: int = 0
    load: Load = field(default_factory=Load)
    input_tokens: Range = Range()
    output_tokens: Range = Range()
    limited_tokens: float = 0  # what counts against a limit on tokens a minute
    vector_numbers: int = 0
    costs: dict[str, Range] = field(default_factory=dict)  # by mode; none without a price
    reserved_usd: float = 0  # what a spend cap would set aside, with all of it in batches at once
    uncapped: bool = False
    has_media: bool = False
    may_be_cached: bool = False

    @property
    def model(self) -> str:
        return self.members[0].model

    @property
    def is_self_hosted(self) -> bool:
        return self.members[0].place.server.preset.self_hosted

    @property
    def converses(self) -> bool:
        return not self.load.embedding_inputs

    def price(self, tier: str = STANDARD) -> Price | None:
        return self.members[0].prices.price(self.model, tier)


@dataclass
class Rehearsal:
    pack: int | None
    server: str
    survey: Survey
    rejected: int
    cached: int
    to_send: int
    repeats: int = 0  # identical rows that are asked separately
    record_bytes: int = 0  # of the rows to send, as the input has them
    first_request: Json | None = None
    shares: dict[str, Share] = field(default_factory=dict)

    @property
    def shared(self) -> int:
        """Rows that take the answer of an identical one that is to be sent."""
        return self.survey.rows - self.rejected - self.cached - self.to_send

    @property
    def requests(self) -> int:
        return sum(share.load.requests for share in self.shares.values())


def rehearse(prepared: Preparation, listener: Listener) -> Rehearsal:
    settings, survey, tallies = prepared.settings, prepared.intake.survey, prepared.worklist.tally()
    rejected = sum(tally.rows for tally in tallies if tally.code == INVALID_ROW)
    cached = sum(tally.rows for tally in tallies) - rejected
    packs = (settings.pack or 1) > 1 and survey.endpoints != {EMBEDDINGS.name}
    found = Rehearsal(
        settings.pack if packs else None,
        prepared.pool.name,
        survey,
        rejected,
        cached,
        prepared.progress.waiting,
    )
    prepared.load_prices()
    routes = Routes(prepared.pool, settings, prepared.prices, prepared.commons)
    done = 0
    for call in _calls(prepared, found):
        request = call.request
        if (share := found.shares.get(request.model)) is None:
            share = found.shares[request.model] = _share(prepared, routes.members(request.model))
        member = share.members[0]
        payload = compose(call, member.dialect, prepared.form)
        body = jsonio.loads(payload.content)
        _add(share, call, payload, body)
        found.first_request = found.first_request or {
            "url": member.place.server.name + request.wire.path,
            "body": body,
        }
        listener.checking(done := done + len(call.rows))
    return found


def _calls(prepared: Preparation, found: Rehearsal) -> Iterator[Call]:
    def load(lane: int, queued: Queued) -> Row:
        rank, number, key, sample, _, record = queued
        found.record_bytes += len(record)
        found.repeats += sample > (prepared.settings.samples or 1)
        return Row(number, lane, rank, key, sample, prepared.shaper.request(parse_fields(record)), 0)

    scheduler = Scheduler(prepared.worklist, prepared.intake.survey.lanes, load, prepared.settings.pack, 0)
    scheduler.add(prepared.take_queued())
    while (call := scheduler.peek(0, ())) or scheduler.hurry():
        if call:
            scheduler.take(call)
            yield call


def _share(prepared: Preparation, members: list[Member]) -> Share:
    members = [member for member in members if not member.place.fallback]
    places = [(member.place.server.name, member.model) for member in members]
    limits = [known_limits(prepared.state, *place) for place in places]
    return Share(members, history_of(prepared, *places[0]), limits)


def _add(share: Share, call: Call, payload: Payload, body: Json) -> None:
    request, rows, cap = call.request, len(call.rows), payload.demand.output_cap
    prompt, embeds = (
        share.prompts.measure(payload, body, request.wire.content_field),
        request.wire is EMBEDDINGS,
    )
    output = Range() if embeds else _output(share.history, rows, body.get("n", 1), cap)
    load = load_of(request, rows, len(payload.content))
    share.rows += rows
    share.load = share.load.plus(load)
    share.input_tokens = share.input_tokens.plus(prompt.tokens)
    share.output_tokens = share.output_tokens.plus(output)
    share.limited_tokens += prompt.tokens.likely + (cap or output.likely)
    share.vector_numbers += load.embedding_inputs and load.embedding_inputs * _dimensions(body)
    share.uncapped |= not (cap or embeds)
    share.has_media |= prompt.has_media
    share.may_be_cached |= bool(prompt.cached_share) and not embeds
    own_tier = str(request.body.get("service_tier", STANDARD))
    for mode, tier in zip(MODES, (own_tier, STANDARD if embeds else "flex", "batch"), strict=True):
        if price := share.price(tier):
            share.costs[mode] = share.costs.get(mode, Range()).plus(_cost(price, prompt, output))
    share.reserved_usd += worst_case(share.price("batch"), payload)


def _output(history: History | None, rows: int, choices: int, cap: int | None) -> Range:
    """The tokens in a call's reply."""
    if history and history.same_task:
        each = history.tokens
    else:
        likely = history.tokens.likely if history else ASSUMED_ANSWER.likely
        each = Range(ASSUMED_ANSWER.low, likely, max(ASSUMED_ANSWER.high, 2 * likely, cap or 0)).times(
            choices
        )
    if cap:  # a pack's cap leaves room for its ids, and one answer may take another's share of it
        each = each._replace(likely=min(each.likely, cap / rows - TOKENS_AN_ID * (rows > 1)))
    output = each if rows == 1 else each.plus(ID_TOKENS).times(rows)
    output = output.at_most(cap) if cap else output
    return output._replace(low=min(output.low, output.likely))


def _cost(price: Price, prompt: Prompt, output: Range) -> Range:
    def billed(read: float, cached_share: float, written: float) -> float:
        return price.cost(Usage(round(read), round(read * cached_share), 0, round(written))) or 0

    tokens = prompt.tokens
    return Range(
        billed(tokens.low, prompt.cached_share, output.low),
        billed(tokens.likely, 0, output.likely),
        price.at_most(round(tokens.high), round(output.high)),
    )


def _dimensions(body: Json) -> int:
    stated = body.get("dimensions")
    return stated if isinstance(stated, int) else ASSUMED_DIMENSIONS
