"""Fills batch files with the scheduler's calls, within the API's limits, the queue's and the spend caps."""

import asyncio
import math
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

from llmbatch.engine.batches.receipts import receipt
from llmbatch.engine.batches.room import QueueRoom
from llmbatch.engine.budgets import worst_case
from llmbatch.engine.composing import compose
from llmbatch.engine.intake import INVALID_ROW
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.work import Call, Scope
from llmbatch.errors import RowError
from llmbatch.providers import batch_limits
from llmbatch.providers.batch_api import request_line
from llmbatch.providers.batch_limits import Load
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.store import batches
from llmbatch.store.batches import Batch, BatchCall

BYTES_A_TOKEN = 4
UNSAVED_BYTES = 1 << 20
OVERSIZED = Failure(Kind.ROW, Code.TOO_LARGE, "It is larger than a batch's file may be.")


@dataclass
class Draft:
    batch: Batch
    load: Load = field(default_factory=Load)
    unsaved: list[tuple[bytes, BatchCall]] = field(default_factory=list)


class Drafter:
    def __init__(self, pipeline: Pipeline, room: QueueRoom) -> None:
        self.out_of_budget = False
        self._pipeline = pipeline
        self._room = room
        self._drafts: dict[tuple[str, str], Draft] = {}
        self._unsaved_bytes = 0

    async def fill(self, enqueued: Counter[str]) -> list[Batch]:
        """Drafts a batch for each model and endpoint, until one is full or no more calls can go.

        `enqueued` holds the tokens that each model has in the provider's queue.
        """
        pipeline, scheduler, now = self._pipeline, self._pipeline.scheduler, time.monotonic()
        blocked: set[str] = set()
        self.out_of_budget = False
        while not pipeline.halt.reason:
            if self._unsaved_bytes > UNSAVED_BYTES:
                self._save()
                await asyncio.sleep(0)
            if (call := scheduler.peek(now, blocked)) is None:
                if scheduler.hurry():
                    continue
                break
            model = call.request.model
            member = pipeline.routes.members(model)[0]
            try:
                payload = compose(call, member.dialect, pipeline.form)
            except RowError as error:
                self._reject(call, Failure(Kind.ROW, INVALID_ROW, str(error)))
                continue
            load = batch_limits.load_of(call.request, len(call.rows), len(payload.content))
            tokens = payload.demand.prompt_bytes // BYTES_A_TOKEN
            reserved = worst_case(member.prices.price(member.model, "batch"), payload)
            draft = self._drafts.get(_kind(call))
            if load.batches > 1:
                self._reject(call, OVERSIZED)
            elif draft and draft.load.plus(load).batches > 1:
                break
            elif enqueued[model] and enqueued[model] + tokens > (self._room.of(model) or math.inf):
                blocked.add(model)
            elif not (refusal := pipeline.budgets.refusal(call.tenant, reserved, now)):
                scheduler.take(call)
                pipeline.budgets.reserve(call.tenant, reserved)
                enqueued[model] += tokens
                draft = draft or self._new_draft(call)
                draft.load, draft.batch.tokens = draft.load.plus(load), draft.batch.tokens + tokens
                self._add(draft, call, payload.content, reserved)
            elif refusal.scope is Scope.TENANT:
                scheduler.hold(call, refusal.wait.until)
            else:
                self.out_of_budget = True
                break
        self._save()
        drafts, self._drafts = self._drafts, {}
        return [draft.batch for draft in drafts.values()]

    def _reject(self, call: Call, failure: Failure) -> None:
        self._pipeline.scheduler.take(call)
        self._pipeline.settlement.give_up(call.rows, failure)
        self._pipeline.settlement.commit()

    def _new_draft(self, call: Call) -> Draft:
        pipeline, (endpoint, model) = self._pipeline, _kind(call)
        batch = Batch(
            job=pipeline.job_number,
            token=uuid.uuid4().hex,
            server=pipeline.pool.first.name,
            endpoint=endpoint,
            model=model,
            schema=pipeline.form.text if pipeline.form else None,
            created_at=pipeline.clock(),
            queue_room=self._room.of(model),
        )
        batches.save(pipeline.state, batch)
        batches.request_file(pipeline.state, batch).touch(mode=0o600)
        draft = self._drafts[endpoint, model] = Draft(batch)
        return draft

    def _add(self, draft: Draft, call: Call, body: bytes, reserved: float) -> None:
        batch, number = draft.batch, draft.load.requests
        line = request_line(batch.token, number, call.request.wire, body)
        draft.unsaved.append((line, BatchCall(batch.id, number, call.tenant, reserved, receipt(call.rows))))
        self._unsaved_bytes += len(line)

    def _save(self) -> None:
        state = self._pipeline.state
        for draft in self._drafts.values():
            if draft.unsaved:
                with batches.request_file(state, draft.batch).open("ab") as file:
                    file.writelines(line for line, _ in draft.unsaved)
                batches.save_calls(state, [call for _, call in draft.unsaved])
                draft.unsaved.clear()
        self._unsaved_bytes = 0


def _kind(call: Call) -> tuple[str, str]:
    return call.request.wire.name, call.request.model
