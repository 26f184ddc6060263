"""The Batch API. No timer runs: a batch catches up with the clock whenever somebody looks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import IO

from llmbatch.jsonio import Json, dumps, loads
from llmbatch.simulator.batch_input import BatchInput, inspect
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.dialects import DIALECTS
from llmbatch.simulator.exchange import MALFORMED, Rejection, Request, malformed, page, require
from llmbatch.simulator.files import Files
from llmbatch.simulator.inference import Inference
from llmbatch.simulator.ledger import DAY, Usage

ENDPOINTS = {f"/v1{path}": DIALECTS[path] for path in ("/chat/completions", "/responses", "/embeddings")}
STAGES = ("in_progress", "finalizing", "completed", "failed", "expired", "cancelling", "cancelled")


@dataclass
class Batch:
    id: str
    endpoint: str
    input_file_id: str
    metadata: dict[str, str] | None
    created_at: float
    input: BatchInput = field(repr=False)
    status: str = "validating"
    reached: dict[str, float] = field(default_factory=dict)
    total: int = 0
    completed: int = 0
    failed: int = 0
    usage: Usage = field(default_factory=Usage)
    output_file_id: str | None = None
    error_file_id: str | None = None

    def reach(self, status: str, now: float) -> None:
        self.status = status
        self.reached[status] = now

    def describe(self) -> Json:
        usage = self.usage
        return {
            "id": self.id,
            "object": "batch",
            "endpoint": self.endpoint,
            "model": self.input.model,
            "completion_window": "24h",
            "metadata": self.metadata,
            "status": self.status,
            "errors": {"object": "list", "data": self.input.errors} if self.status == "failed" else None,
            "input_file_id": self.input_file_id,
            "output_file_id": self.output_file_id,
            "error_file_id": self.error_file_id,
            "created_at": int(self.created_at),
            "expires_at": int(self.created_at) + DAY,
            **{
                f"{stage}_at": int(self.reached[stage]) if stage in self.reached else None for stage in STAGES
            },
            "request_counts": {"total": self.total, "completed": self.completed, "failed": self.failed},
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }


@dataclass
class _Run:
    """The work on a batch that passed validation."""

    batch: Batch
    source: IO[bytes]  # Held open, so that the work survives the deletion of its input.
    output_path: Path
    error_path: Path
    first: bool

    def __post_init__(self) -> None:
        self.outputs = self.output_path.open("wb")
        self.errors = self.error_path.open("wb")
        self.dropped = 0

    @property
    def waiting(self) -> list[int]:
        return self.batch.input.offsets

    def take(self) -> Json:
        self.source.seek(self.waiting.pop())
        entry: Json = loads(self.source.readline())
        return entry

    def close(self) -> None:
        for file in (self.source, self.outputs, self.errors):
            file.close()


class Batches:
    def __init__(
        self, behaviour: Behaviour, files: Files, inference: Inference, clock: Callable[[], float]
    ) -> None:
        self.by_id: dict[str, Batch] = {}
        self._behaviour = behaviour
        self._files = files
        self._inference = inference
        self._clock = clock
        self._random = Random(behaviour.seed)
        self._runs: list[_Run] = []

    def create(self, body: Json) -> Batch:
        endpoint, metadata = body["endpoint"], body.get("metadata")
        require(endpoint in ENDPOINTS, f"Invalid 'endpoint': {endpoint}.", "invalid_value")
        require(body["completion_window"] == "24h", "'completion_window' must be '24h'.", "invalid_value")
        _check_metadata(metadata or {})
        file = self._files.find(body["input_file_id"])
        require(file.purpose == "batch", "The input file must have the purpose 'batch'.", "invalid_value")
        self._inference.check_credit()
        found = inspect(file.path, endpoint, ENDPOINTS[endpoint], self._behaviour)
        self._check_queue(found)
        batch = Batch(f"batch_{len(self.by_id) + 1}", endpoint, file.id, metadata, self._clock(), found)
        if found.errors:
            found.offsets.clear()
        else:
            self._random.shuffle(found.offsets)
            first = all(earlier.input.errors for earlier in self.by_id.values())
            paths = self._files.new_path(), self._files.new_path()
            self._runs.append(_Run(batch, file.path.open("rb"), *paths, first))
        self.by_id[batch.id] = batch
        return batch

    def find(self, batch_id: str) -> Batch:
        if batch_id not in self.by_id:
            raise Rejection(404, None, f"No batch found with id '{batch_id}'.")
        return self.by_id[batch_id]

    def listing(self, request: Request) -> Json:
        batches = [batch.describe() for batch in reversed(self.by_id.values())]
        return page(request, batches, request.limit(20, most=100))

    def cancel(self, batch_id: str) -> Batch:
        batch = self.find(batch_id)
        if batch.status == "in_progress":
            batch.reach("cancelling", self._clock())
        elif batch.status not in ("cancelling", "cancelled"):
            raise Rejection(409, None, f"Cannot cancel a batch with status '{batch.status}'.")
        return batch

    def advance(self) -> None:
        now = self._clock()
        for batch in self.by_id.values():
            if batch.status == "validating":
                batch.total = len(batch.input.offsets)
                batch.reach("failed" if batch.input.errors else "in_progress", batch.created_at)
        for run in list(self._runs):
            if run.batch.status == "in_progress":
                self._work(run, now)
            elif now >= run.batch.reached["cancelling"] + self._behaviour.batch_cancel_seconds:
                self._finish(run, "cancelled", now)

    def close(self) -> None:
        while self._runs:
            self._runs.pop().close()

    def _check_queue(self, found: BatchInput) -> None:
        most = self._behaviour.batch_queue_tokens
        queued = sum(run.batch.input.tokens for run in self._runs if run.batch.input.model == found.model)
        if most is not None and queued + found.tokens > most and not found.errors:
            found.fault(
                "token_limit_exceeded",
                f"Enqueued token limit reached for {found.model}. Limit: {most:,} enqueued tokens. "
                "Please try again once some in_progress batches have been completed.",
            )

    def _work(self, run: _Run, now: float) -> None:
        behaviour, batch = self._behaviour, run.batch
        elapsed = min(now - batch.created_at, DAY)
        expires_after = behaviour.batch_expires_after if run.first else None
        on_time = elapsed / behaviour.batch_seconds if behaviour.batch_seconds else 1
        share = min(
            each for each in (1, on_time, behaviour.batch_stalls_at, expires_after) if each is not None
        )
        while batch.total - len(run.waiting) < int(batch.total * share + 1e-9):
            self._perform(run, run.take())
        if not run.waiting:
            batch.reach("finalizing", now)
            self._finish(run, "completed", now)
        elif share == expires_after or elapsed == DAY:
            self._finish(run, "expired", now)

    def _perform(self, run: _Run, entry: Json) -> None:
        batch, custom_id = run.batch, entry["custom_id"]
        if run.first and run.dropped < self._behaviour.batch_drops:
            run.dropped += 1
            batch.completed += 1
            return
        try:
            body, usage = self._inference.batched(ENDPOINTS[batch.endpoint], entry["body"])
        except Rejection as rejection:
            self._fail(run, custom_id, rejection)
        except (*MALFORMED, RecursionError) as cause:
            self._fail(run, custom_id, malformed(cause))
        else:
            if run.first and not batch.usage.requests:
                for stray in range(self._behaviour.batch_strays):
                    run.outputs.write(_line(run, f"stray-{stray}", 200, body))
            batch.completed += 1
            batch.usage.add(usage)
            run.outputs.write(_line(run, custom_id, 200, body))

    def _fail(self, run: _Run, custom_id: str, rejection: Rejection) -> None:
        """An error line has two shapes. The server's own faults come in either."""
        run.batch.failed += 1
        if rejection.status >= 500 and run.batch.failed % 2:
            run.errors.write(
                _line(run, custom_id, None, {"code": "server_error", "message": rejection.message})
            )
        else:
            run.errors.write(_line(run, custom_id, rejection.status, rejection.reply().body))

    def _finish(self, run: _Run, status: str, now: float) -> None:
        batch = run.batch
        error = {
            "code": f"batch_{status}",
            "message": f"This request was not executed: the batch is {status}.",
        }
        while run.waiting:
            batch.failed += 1
            run.errors.write(_line(run, run.take()["custom_id"], None, error))
        run.close()
        self._runs.remove(run)
        batch.output_file_id = self._publish(run.output_path, f"{batch.id}_output.jsonl")
        batch.error_file_id = self._publish(run.error_path, f"{batch.id}_error.jsonl")
        batch.reach(status, now)

    def _publish(self, path: Path, filename: str) -> str | None:
        return self._files.publish(path, filename, "batch_output").id if path.stat().st_size else None


def _line(run: _Run, custom_id: str, status: int | None, body: Json) -> bytes:
    """A line of results. With no status there was no response, and `body` is the error."""
    serial = f"{run.batch.id}_{run.batch.completed + run.batch.failed}"
    response = {"status_code": status, "request_id": f"req_{serial}", "body": body} if status else None
    line = {"id": serial, "custom_id": custom_id, "response": response, "error": None if status else body}
    return dumps(line) + b"\n"


def _check_metadata(metadata: Json) -> None:
    sound = (len(key) <= 64 and isinstance(text, str) and len(text) <= 512 for key, text in metadata.items())
    require(
        len(metadata) <= 16 and all(sound),
        "Invalid 'metadata': at most 16 strings of 512 characters, under keys of 64.",
        "invalid_value",
    )
