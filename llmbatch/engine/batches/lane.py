"""Keeps batches going until every row is answered, the deadline nears, or the job stops."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass

from llmbatch.engine.batches.collecting import Collector
from llmbatch.engine.batches.drafting import Drafter, local_file
from llmbatch.engine.batches.hurry import Hurry
from llmbatch.engine.batches.orders import PASSING, Orders
from llmbatch.engine.dispatcher import Dispatcher
from llmbatch.engine.halt import Stop
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.recovery import stop_for
from llmbatch.providers.batch_api import ENDED, BatchApi, Remote, is_queue_full, stated_queue_limit
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.sdk import CallFailed
from llmbatch.providers.wires import WIRES
from llmbatch.store import batches
from llmbatch.store.batches import Batch

FIRST_POLL, LONGEST_POLL = 0.25, 60.0
MOST_VALIDATING = 8  # a full queue shows only after validation, so more would be uploaded in vain
CANCELLED = Stop("cancelled", "The job's batches were cancelled. What they had finished is kept.")


@dataclass(eq=False)
class Pending:
    batch: Batch
    remote: Remote
    cancelled_here: bool = False


class BatchLane:
    def __init__(self, pipeline: Pipeline) -> None:
        """Must come before the scheduler hears of any row: it withdraws those that are in batches already."""
        self._pipeline, self._halt = pipeline, pipeline.halt
        self._api = BatchApi(pipeline.pool.first)
        self._orders = Orders(pipeline, self._api)
        self._drafter, self._collector, self._hurry = Drafter(pipeline), Collector(pipeline), Hurry(pipeline)
        self._pending: list[Pending] = []
        self._leaving = pipeline.settings.mode != "batch"  # no new batch is made
        self._cancelled = pipeline.halt.cancel_batches
        self._setbacks = 0  # orders in a row that came to nothing
        self._inherited = batches.of_job(pipeline.state, pipeline.job_number)
        for batch in self._inherited:
            self._collector.attach(batch)
            if batch.queue_room:
                self._drafter.queue_room[batch.model] = batch.queue_room

    async def run(self) -> None:
        """Returns when only online work is left, or with the job halted."""
        try:
            for batch in self._inherited:
                await self._take_up(batch)
            if not (self._pending or self._leaving) and self._hurry.wants_limits(self._pipeline.clock()):
                await Dispatcher(self._pipeline).run(most_calls=1)  # its reply announces them
            await self._tend()
        except CallFailed as failed:
            self._stop(failed.failure)
        finally:
            self._pipeline.progress.activity = ""
            await self._api.close()
        if self._pending and self._halt.reason:
            self._pipeline.listener.noted(
                "Its batches go on at the provider: `resume` collects them, `cancel` ends them."
            )

    async def _tend(self) -> None:
        pipeline, pause = self._pipeline, FIRST_POLL
        while not self._halt.reason:
            now = pipeline.clock()
            if self._halt.cancel_batches or now >= self._hurry.cancel_at(self._finished):
                await self._cancel()
            for pending in [pending for pending in self._pending if pending.remote.status in ENDED]:
                await self._collect(pending)
            held_back = self._validating >= MOST_VALIDATING
            if not (self._leaving or self._cancelled or held_back):
                held_back = await self._submit()
            if not self._pending and self._is_over():
                return
            if self._pending and now >= self._hurry.go_online_at(self._finished) and not self._cancelled:
                self._abandon()
                return
            if pipeline.settings.no_wait and self._pending and not held_back:
                self._halt.stop(Stop("submitted", "The job is with the provider, for up to 24 hours."))
                return
            pipeline.progress.activity = (
                f"{len(self._pending)} batches at the provider, {self._finished:,} requests done"
            )
            turn = self._hurry.go_online_at if self._leaving else self._hurry.cancel_at
            await self._orders.nap(min(pause, max(turn(self._finished) - pipeline.clock(), FIRST_POLL)))
            pause = min(pause * 1.25, LONGEST_POLL)
            for pending in self._pending:
                pending.remote = await self._look(pending.remote.id)
                self._cancelled |= (
                    pending.remote.status in ("cancelling", "cancelled") and not self._is_late()
                )

    @property
    def _finished(self) -> int:
        return sum(pending.remote.finished for pending in self._pending)

    @property
    def _validating(self) -> int:
        return sum(pending.remote.status == "validating" for pending in self._pending)

    def _is_late(self) -> bool:
        return any(pending.cancelled_here for pending in self._pending)

    def _is_over(self) -> bool:
        if self._cancelled:
            self._halt.stop(CANCELLED)
        elif self._drafter.out_of_budget and not self._leaving and not self._setbacks:
            self._halt.stop(self._pipeline.budgets.job_stop())
        return bool(self._halt.reason) or self._leaving or self._pipeline.scheduler.is_drained

    async def _take_up(self, batch: Batch) -> None:
        server = self._pipeline.pool.first.name
        if batch.server != server and not self._pipeline.settings.force:
            message = f"The job has a batch at {batch.server}, not at {server}. Collect it there first."
            raise CallFailed(Failure(Kind.JOB, "elsewhere", message))
        try:
            remote = await (self._look(batch.remote_id) if batch.remote_id else self._orders.trace(batch))
        except CallFailed as failed:
            if failed.failure.http_status != 404:
                raise
            if not (self._pipeline.settings.force or self._pipeline.settings.simulate):
                message = f"The provider does not know batch {batch.remote_id}. Use the key that made it, or"
                raise CallFailed(
                    Failure(Kind.JOB, "lost_batch", f"{message} add --force to buy it again.")
                ) from None
            remote = None
        await self._follow(batch, remote)

    async def _follow(self, batch: Batch, remote: Remote | None) -> None:
        if remote:
            self._pending.append(Pending(batch, remote))
        else:
            self._collector.release(batch, as_miss=False)
            await self._orders.close(batch, None)

    async def _look(self, remote_id: str) -> Remote:
        return await self._orders.insist(lambda: self._api.retrieve(remote_id))

    async def _submit(self) -> bool:
        """Returns whether it left rows that could go as soon as the provider has caught up."""
        enqueued: Counter[str] = Counter()
        for pending in self._pending:
            enqueued[pending.batch.model] += pending.batch.tokens
        blocked: set[str] = set()
        held_back = False
        for draft in self._drafter.drafts(enqueued, blocked):
            if draft and not self._halt.reason:
                held_back |= not await self._place(draft.batch) or self._validating >= MOST_VALIDATING
                if held_back:
                    blocked.update(self._pipeline.survey.models)
            await asyncio.sleep(0)
        return held_back

    async def _place(self, batch: Batch) -> bool:
        try:
            await self._follow(batch, await self._orders.place(batch))
        except CallFailed as failed:
            failure, full = failed.failure, is_queue_full(failed.failure)
            if batch.state == "drafted":
                raise
            await self._follow(batch, remote := await self._orders.trace(batch))
            if remote:
                return True
            self._setbacks += 1
            if full:
                self._shrink(batch, failure)
            elif failure.kind not in PASSING or self._setbacks >= self._pipeline.settings.max_attempts:
                raise
            await self._orders.nap(failure.retry_after or 0)
            return False
        self._setbacks = 0
        return True

    async def _cancel(self) -> None:
        if not (self._leaving or self._cancelled):
            self._pipeline.listener.noted("The deadline is near, so the rest goes online.")
        self._leaving = True
        for pending in self._pending:
            if not pending.cancelled_here and pending.remote.status not in (*ENDED, "cancelling"):
                try:
                    await self._api.cancel(pending.remote.id)
                except CallFailed as failed:  # it may just have ended; if not, the next round asks again
                    if failed.failure.kind is Kind.JOB:
                        raise
                    continue
            pending.cancelled_here = True

    def _abandon(self) -> None:
        self._pipeline.listener.noted(
            "The provider is slow to cancel, so those rows go online too. A later `resume` enters what it billed."
        )
        for pending in self._pending:
            self._collector.detach(pending.batch)

    async def _collect(self, pending: Pending) -> None:
        batch, remote = pending.batch, pending.remote
        if batch.state != "collected":
            path = local_file(self._pipeline, batch)
            for file in remote.files:
                await self._orders.insist(lambda: self._api.download(file, path))  # noqa: B023 - awaited at once
                for _ in self._collector.settle(
                    batch, self._api.outcomes(path, WIRES[batch.endpoint], batch.token)
                ):
                    await asyncio.sleep(0)
            blameless = self._refused(pending) if remote.status == "failed" else remote.status == "cancelled"
            self._collector.release(
                batch, as_miss=not (blameless or (remote.status == "expired" and remote.finished))
            )
        if remote.status == "completed" and batch.model in self._drafter.queue_room:
            self._drafter.queue_room[batch.model] *= (
                1.02  # someone else may have filled the queue for a while
            )
        self._pending.remove(pending)
        await self._orders.close(batch, remote)

    def _refused(self, pending: Pending) -> bool:
        """Deals with the faults of a failed batch. Returns whether they explain it."""
        batch, faults = pending.batch, pending.remote.faults
        if full := next((failure for _, failure in faults if is_queue_full(failure)), None):
            self._shrink(batch, full)
        elif by_line := [(line, failure) for line, failure in faults if line]:
            list(self._collector.settle(batch, by_line))
        elif faults:
            self._stop(faults[0][1])
        return bool(faults)

    def _shrink(self, batch: Batch, failure: Failure) -> None:
        """The queue was too full for this batch: plan for less, and fail a call that no queue could take."""
        room, limit = self._drafter.queue_room, stated_queue_limit(failure) or math.inf
        if batch.tokens > limit and not batches.call(self._pipeline.state, batch, 2):
            list(self._collector.settle(batch, [(1, Failure(Kind.ROW, Code.TOO_LARGE, failure.message))]))
        others = sum(
            p.batch.tokens for p in self._pending if p.batch.model == batch.model and p.batch is not batch
        )
        tried = min(batch.queue_room or math.inf, batch.tokens + others)
        # Far below a stated limit, the cause is someone else's batches, and waiting is the cure.
        least = limit / 4 if limit < math.inf else 0
        room[batch.model] = min(room.get(batch.model, math.inf), 0.95 * limit, max(0.75 * tried, least))

    def _stop(self, failure: Failure) -> None:
        member = self._pipeline.routes.members(next(iter(self._pipeline.survey.models), ""))[0]
        if failure.code in (Code.BAD_KEY, Code.NO_CREDIT):
            self._halt.stop(stop_for(member, failure))
        else:
            self._halt.stop(
                Stop(str(failure.code), f"The Batch API at {member.place.server.name}: {failure.message}")
            )
