"""Every knob of the simulated provider. The command line's flags are made from this class."""

from dataclasses import dataclass, field
from typing import Any, Literal


def knob(default: object, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(kw_only=True, slots=True)
class Behaviour:
    """Read afresh for each request, so a change takes effect at once."""

    rpm: float | None = knob(None, "requests a minute")
    tpm: float | None = knob(None, "tokens a minute")
    rpd: float | None = knob(None, "requests a day")
    burst: float = knob(60, "seconds of the minute's limits that can be spent at once")
    headers: bool = knob(True, "announce the limits and Retry-After")
    charges_cap: bool = knob(True, "count the output cap against the token limit, not the real output")

    latency: float = knob(0, "median seconds to answer")
    spread: float = knob(0, "sigma of the log-normal latency")
    slots: int | None = knob(None, "requests worked on at once; the others queue")

    faults: float = knob(0, "share of requests and batch lines that meet an unbilled fault")
    outage: tuple[float, float] | None = knob(None, "start (from the first request) and seconds of 503s")
    credit: int | None = knob(None, "requests billed before insufficient_quota")
    flex_unavailable: float = knob(0, "share of flex requests that get an unbilled 429")
    key: str | None = knob(None, "the only API key accepted")
    models: tuple[str, ...] | None = knob(None, "the only models that exist")

    pack_loss: float = knob(0, "share of packed items left out of the reply")
    decays_past: int | None = knob(None, "a larger pack gets this many of its answers right, on average")
    noise: float = knob(0, "share of answers that differ from the true one")
    schemas: Literal["enforce", "ignore", "reject"] = knob("enforce", "what a JSON schema does")
    dimensions: int = knob(8, "numbers in a vector, unless the request says")

    batch_seconds: float = knob(0, "time for a batch to complete")
    batch_cancel_seconds: float = knob(0, "time for a batch to be cancelled")
    batch_queue_tokens: int | None = knob(None, "input tokens that a model's unfinished batches may hold")
    batch_expires_after: float | None = knob(None, "share of the first batch finished before it expires")
    batch_stalls_at: float | None = knob(None, "share at which batches hang until cancelled")
    batch_drops: int = knob(0, "lines missing, unbilled, from the first batch's output")
    batch_strays: int = knob(0, "lines with an unknown id in the first batch's output")
    batch_max_requests: int = knob(50_000, "requests in a batch")
    batch_max_bytes: int = knob(200_000_000, "bytes in a batch's input file")
    batch_max_inputs: int = knob(50_000, "embedding inputs in a batch")

    admin_key: str = knob("simulated-admin-key", "the key for the Usage and Costs APIs")
    earlier_spend: tuple[float, ...] = knob((), "dollars spent by others yesterday, the day before, ...")

    record: bool = knob(True, "keep every request")
    seed: int = knob(0, "seed of everything left to chance; read once, at the start")
