"""Rows, calls and flights: a call carries one or more rows, and a flight is one attempt at a call."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from llmbatch import jsonio
from llmbatch.limits.leases import Demand, Wait
from llmbatch.providers.failures import Failure
from llmbatch.rows.shapes import Request


class LaneName(NamedTuple):
    """Rows queue by who they are for and by whose quota they draw on."""

    tenant: str
    model: str


@dataclass(slots=True)
class Row:
    number: int  # 0: the input no longer holds it
    lane: int
    rank: float  # the lowest goes first
    key: bytes
    sample: int
    request: Request
    size: int
    shared_size: int = 0  # of what it has in common with its pack
    # What has happened to it so far.
    cost: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    misses: int = 0  # times it came back without an answer
    pack_limit: int = 0  # 0: none of its own
    corrections: tuple[tuple[str, str], ...] = ()  # rejected answers, each with its fault

    def history(self) -> bytes:
        return jsonio.dumps(
            [self.cost, self.input_tokens, self.output_tokens, self.misses, self.pack_limit, self.corrections]
        )

    def recall(self, history: bytes | str) -> None:
        *counts, corrections = jsonio.loads(history)
        self.cost, self.input_tokens, self.output_tokens, self.misses, self.pack_limit = counts
        self.corrections = tuple(map(tuple, corrections))


class Payload(NamedTuple):
    """A call as it is written for one server."""

    content: bytes
    demand: Demand
    most_input_tokens: int
    with_schema: bool


@dataclass(slots=True)
class Call:
    rows: list[Row]
    tenant: str
    payloads: dict[object, Payload] = field(default_factory=dict)  # by dialect
    weight: int = 0  # the memory set aside for it, once it has been sent
    failures: int = 0
    first_failure_at: float = 0
    last_failure: Failure | None = None
    stalls: int = 0  # 429s in a row during which the job got nowhere
    last_stall_at: float = 0
    schemaless: bool = False
    barred: dict[object, float] | None = None  # until when, by member of the pool

    @property
    def request(self) -> Request:
        return self.rows[0].request


class Scope(Enum):
    """Who else must wait along with a call."""

    TENANT = auto()
    MODEL = auto()
    JOB = auto()


class Refusal(NamedTuple):
    scope: Scope
    wait: Wait
