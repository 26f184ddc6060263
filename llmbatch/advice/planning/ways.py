"""The cost and the time of each way of running a job, and what would hold it back."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from llmbatch.advice.planning.ranges import Range
from llmbatch.advice.planning.rehearsal import Rehearsal, Share
from llmbatch.limits.deadline import ASSUMED_RPM, ASSUMED_TPM
from llmbatch.providers.batch_limits import WINDOW_SECONDS
from llmbatch.report.words import span
from llmbatch.settings import Settings

# Until a job has timed the model.
SECONDS_A_REQUEST, TOKENS_A_SECOND = 0.5, 50


class Pace(NamedTuple):
    seconds: float
    binds: str


@dataclass(frozen=True)
class Way:
    mode: str
    pack: int | None
    rows: int  # to send: an answer that was bought alone is not reused in a pack, nor the reverse
    requests: int
    batches: int
    input_tokens: Range
    output_tokens: Range
    cost_usd: Range | None  # None: a model has no price
    seconds: float | None  # about, online; at least, in flex; at most, in batches. None: not known
    binds: str

    @property
    def name(self) -> str:
        if not self.pack:
            return self.mode
        return "packed" if self.mode == "online" else f"packed {self.mode}"

    @property
    def flags(self) -> str:
        words = (self.mode != "online" and f"--mode {self.mode}", self.pack and f"--pack {self.pack}")
        return " ".join(word for word in words if isinstance(word, str))


def way_of(mode: str, rehearsal: Rehearsal, settings: Settings) -> Way:
    shares = list(rehearsal.shares.values())
    cost, pace = _cost(shares, mode), _online_pace(shares, settings)
    if mode == "batch" and shares:
        pace = Pace(WINDOW_SECONDS, "the 24 h window")
        if settings.deadline and settings.deadline < WINDOW_SECONDS:
            pace = Pace(settings.deadline, f"--deadline {span(settings.deadline)}")
        if settings.deadline and cost and (online := _cost(shares, "online")):
            cost = cost._replace(high=online.high)  # all of it may end up online
    binds = pace.binds if pace else "the server's speed"
    if cost and settings.max_cost is not None and cost.likely > settings.max_cost:
        binds = f"--max-cost {settings.max_cost:g}"
    return Way(
        mode,
        rehearsal.pack,
        rehearsal.to_send,
        rehearsal.requests,
        sum(share.load.batches for share in shares) if mode == "batch" else 0,
        _total(share.input_tokens for share in shares),
        _total(share.output_tokens for share in shares),
        cost,
        pace and pace.seconds,
        binds,
    )


def limits_of(share: Share) -> tuple[float, float]:
    """The requests and tokens a minute of a model's servers together. 0: not known."""
    rpm = tpm = 0.0
    for member, (seen_rpm, seen_tpm) in zip(share.members, share.limits, strict=True):
        rpm += min(filter(None, (member.place.rpm, seen_rpm)), default=0)
        tpm += min(filter(None, (member.place.tpm, seen_tpm)), default=0)
    return rpm, tpm


def assumes_limits(share: Share, settings: Settings) -> bool:
    return not (any(limits_of(share)) or settings.rpm or settings.tpm or share.is_self_hosted)


def _cost(shares: list[Share], mode: str) -> Range | None:
    return _total(share.costs[mode] for share in shares) if all(share.costs for share in shares) else None


def _online_pace(shares: list[Share], settings: Settings) -> Pace | None:
    if not shares:
        return Pace(0, "")
    requests = sum(share.load.requests for share in shares)
    tokens = sum(share.limited_tokens for share in shares)
    paces = [pace for share in shares for pace in _model_paces(share, settings)]
    if settings.rpm:
        paces.append(Pace(60 * requests / settings.rpm, f"--rpm {settings.rpm:g}"))
    if settings.tpm:
        paces.append(Pace(60 * tokens / settings.tpm, f"--tpm {settings.tpm:.0f}"))
    if settings.concurrency:
        busy = sum(share.load.requests * _latency(share) for share in shares)
        paces.append(Pace(busy / settings.concurrency, f"--concurrency {settings.concurrency}"))
    if not paces:
        return None
    return max(*paces, *(Pace(_latency(share), "the time of one reply") for share in shares))


def _model_paces(share: Share, settings: Settings) -> Iterator[Pace]:
    assumed = assumes_limits(share, settings)
    limits = (ASSUMED_RPM, ASSUMED_TPM) if assumed else limits_of(share)
    for amount, limit, unit in zip(
        (share.load.requests, share.limited_tokens), limits, ("RPM", "TPM"), strict=True
    ):
        if allowed := limit * settings.quota_share:
            yield Pace(
                60 * amount / allowed, f"{math.ceil(allowed):,} {unit}{' (assumed)' if assumed else ''}"
            )


def _latency(share: Share) -> float:
    """Of the average request. A reply takes longer as it gets longer, so a pack's is not a lone row's."""
    writing = share.output_tokens.likely / TOKENS_A_SECOND
    alone = SECONDS_A_REQUEST + writing / share.rows
    seen = share.history and share.history.same_task and share.history.latency
    return (SECONDS_A_REQUEST + writing / share.load.requests) * (seen or alone) / alone


def _total(ranges: Iterable[Range]) -> Range:
    return reduce(Range.plus, ranges, Range())
