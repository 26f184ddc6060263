"""The words that admission is conducted in."""

from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple


class Binds(StrEnum):
    """What holds the job back."""

    RPM = "RPM"
    TPM = "TPM"
    CONCURRENCY = "concurrency"
    SERVER = "the server"
    SPEND = "the spend cap"


class Wait(NamedTuple):
    """A refusal. Ask again at `until`, or when a reply lands; `until` is infinite if only a reply helps."""

    until: float
    binds: Binds


class Demand(NamedTuple):
    """What is known of a call before it is sent."""

    prompt_bytes: int
    output_cap: int | None


class Unit(IntEnum):
    """What a limit counts."""

    REQUESTS = 0
    TOKENS = 1
    INPUT_TOKENS = 2
    OUTPUT_TOKENS = 3


Amounts = tuple[float, float, float, float]  # indexed by Unit
NOTHING: Amounts = (0, 0, 0, 0)


@dataclass(slots=True)
class Lease:
    """Room for one attempt, granted by a governor."""

    demand: Demand
    granted_at: float
    cost: Amounts = NOTHING
    sent: Amounts = NOTHING  # the cost of every lease up to and including this one
    crowd: int = 0  # how many were in flight once it had left


class Announcement(NamedTuple):
    """One bucket, as a reply's headers describe it."""

    unit: Unit
    limit: float
    remaining: float
    seconds_to_full: float | None


class Outcome(Enum):
    ANSWERED = auto()
    THROTTLED = auto()
    TIMED_OUT = auto()
    FAILED = auto()  # a server or network fault, or a request refused for its content


@dataclass(slots=True)
class Feedback:
    """What an attempt taught about the provider."""

    outcome: Outcome
    announcements: tuple[Announcement, ...] = ()
    retry_after: float | None = None
    throttled_by: Binds | None = None  # RPM or TPM, when a 429's body says which
    input_tokens: int | None = None  # cached ones included
    cached_tokens: int = 0
    output_tokens: int | None = None
