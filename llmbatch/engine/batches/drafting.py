"""Fills batch files with the scheduler's calls, within the API's limits, the queue's and the spend caps."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llmbatch.engine.batches.receipts import receipt
from llmbatch.engine.budgets import worst_case
from llmbatch.engine.composing import compose
from llmbatch.engine.intake import INVALID_ROW
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.work import Call, Scope
from llmbatch.errors import RowError
from llmbatch.providers import batch_api
from llmbatch.providers.failures import Failure, Kind
from llmbatch.store import batches
from llmbatch.store.batches import Batch, BatchCall

BYTES_A_TOKEN = 4


@dataclass
class Draft:
    batch: Batch
    path: Path
    lines: int = 0
    inputs: int = 0
    size: int = 0
    unsaved: list[tuple[bytes, BatchCall]] = field(default_factory=list)
    unsaved_size: int = 0


class Drafter:
    def __init__(self, pipeline: Pipeline) -> None:
        self.queue_room: dict[str, float] = {}
        self.out_of_budget = False
        self._pipeline = pipeline
        self._drafts: dict[tuple[str, str], Draft] = {}

    def drafts(self, enqueued: Counter[str], blocked: set[str]) -> Iterator[Draft | None]:
        """Yields each file when it is complete, and None now and then, for a breath.

        `enqueued` holds the tokens that each model has in the provider's queue.
        """
        pipeline, scheduler, now = self._pipeline, self._pipeline.scheduler, time.monotonic()
        self.out_of_budget = False
        while not pipeline.halt.reason:
            call = scheduler.peek(now, blocked)
            if call is None:
                if scheduler.hurry():
                    continue
                break
            request, member = call.request, pipeline.routes.members(call.request.model)[0]
            try:
                payload = compose(call, member.dialect, pipeline.form)
            except RowError as error:
                scheduler.take(call)
                pipeline.settlement.give_up(call.rows, Failure(Kind.ROW, INVALID_ROW, str(error)))
                continue
            tokens = payload.demand.prompt_bytes // BYTES_A_TOKEN
            queued = enqueued[request.model]
            if queued and queued + tokens > self.queue_room.get(request.model, math.inf):
                blocked.add(request.model)
                continue
            reserved = worst_case(member.prices.price(member.model, "batch"), payload)
            if refusal := pipeline.budgets.refusal(call.tenant, reserved, now):
                if refusal.scope is Scope.TENANT:
                    scheduler.hold(call, refusal.wait.until)
                    continue
                self.out_of_budget = True
                break
            scheduler.take(call)
            pipeline.budgets.reserve(call.tenant, reserved)
            enqueued[request.model] += tokens
            yield from self._add(call, payload.content, tokens, reserved)
        pipeline.settlement.commit()
        while self._drafts:
            yield self._saved(self._drafts.pop(next(iter(self._drafts))))

    def _add(self, call: Call, body: bytes, tokens: int, reserved: float) -> Iterator[Draft | None]:
        kind = (call.request.wire.name, call.request.model)
        inputs = (call.request.vectors or len(call.rows)) if kind[0] == "embeddings" else 0
        draft = self._drafts.get(kind)
        if draft and (
            draft.lines >= batch_api.MOST_REQUESTS
            or draft.inputs + inputs > batch_api.MOST_EMBEDDING_INPUTS
            or draft.size + len(body) + 200 > batch_api.MOST_BYTES
        ):
            yield self._saved(self._drafts.pop(kind))
        if kind not in self._drafts:
            self._drafts[kind] = self._new_draft(*kind)
        draft = self._drafts[kind]
        draft.lines += 1
        line = batch_api.request_line(draft.batch.token, draft.lines, call.request.wire, body)
        draft.inputs += inputs
        draft.size += len(line)
        draft.unsaved_size += len(line)
        draft.batch.tokens += tokens
        draft.unsaved.append(
            (line, BatchCall(draft.batch.id, draft.lines, call.tenant, reserved, receipt(call.rows)))
        )
        if draft.unsaved_size * len(self._drafts) > 1 << 20:
            self._saved(draft)
            yield None

    def _new_draft(self, endpoint: str, model: str) -> Draft:
        pipeline = self._pipeline
        schema = pipeline.form.text if pipeline.form else None
        batch = Batch(
            pipeline.job_number,
            uuid.uuid4().hex,
            pipeline.pool.first.name,
            endpoint,
            model,
            schema,
            time.time(),
        )
        batch.queue_room = self.queue_room.get(model)
        batches.save(pipeline.state, batch)
        path = local_file(pipeline, batch)
        path.touch(mode=0o600)
        return Draft(batch, path)

    def _saved(self, draft: Draft) -> Draft:
        with draft.path.open("ab") as file:
            file.writelines(line for line, _ in draft.unsaved)
        batches.save_calls(self._pipeline.state, [call for _, call in draft.unsaved])
        draft.unsaved, draft.unsaved_size = [], 0
        return draft


def local_file(pipeline: Pipeline, batch: Batch) -> Path:
    """Holds the batch's requests on their way up, and then each of its result files on the way down."""
    return pipeline.state.subfolder("work") / f"{batch.token}.jsonl"
