"""Keeps batches going until every row is answered, the deadline nears, or the job stops."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from llmbatch.engine.batches.drafting import Drafter
from llmbatch.engine.batches.following import Follower
from llmbatch.engine.batches.hurry import Hurry
from llmbatch.engine.batches.patience import Patience, nap
from llmbatch.engine.dispatcher import Dispatcher
from llmbatch.engine.halt import Stop
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.recovery import stop_for
from llmbatch.phrases import counted
from llmbatch.providers.batch_api import BatchApi
from llmbatch.providers.failures import Code, Failure
from llmbatch.providers.sdk import CallFailed

FIRST_POLL, LONGEST_POLL = 0.25, 60.0
MOST_VALIDATING = 8  # a full queue shows only after validation, so more would be uploaded in vain
UNREACHED_SECONDS = 5.0  # a server that has never replied is more likely a wrong address than an outage
CANCELLED = Stop("cancelled", "The job's batches were cancelled. What they had finished is kept.")
SUBMITTED = Stop("submitted", "The job is with the provider, for up to 24 hours.")


class BatchLane:
    def __init__(self, pipeline: Pipeline) -> None:
        """Must come before the scheduler hears of any row: it withdraws those that are in batches already."""
        self._pipeline, self._halt, self._note = pipeline, pipeline.halt, pipeline.listener.noted
        self._api = BatchApi(pipeline.pool.first, pipeline.settings.timeout)
        self._follower = Follower(pipeline, self._api)
        self._drafter, self._hurry = Drafter(pipeline, self._follower.room), Hurry(pipeline)
        self._ordering = Patience(pipeline)
        self._abandon_at = math.inf  # set when batches are cancelled for the deadline

    async def run(self) -> None:
        """Returns when only online work is left, or with the job halted."""
        pipeline, follower = self._pipeline, self._follower
        try:
            if self._takes_orders and not follower.pending and self._hurry.wants_limits():
                await Dispatcher(pipeline).run(most_calls=1)  # its reply announces them
            await self._unless_abandoned(self._tend())
            pipeline.progress.activity = ""
            if follower.pending and not self._halt.reason:
                await self._overtake()
        except CallFailed as failed:
            self._halt.stop(self._stop_for(failed.failure))
        finally:
            pipeline.progress.activity = ""
            await self._api.aclose()
        if any(pending.batch.state != "drafted" for pending in follower.pending):
            self._note("The job has batches at the provider: `resume` collects them, `cancel` ends them.")

    @property
    def _is_late(self) -> bool:
        return self._abandon_at < math.inf

    @property
    def _is_cancelled(self) -> bool:
        return self._halt.cancel_batches or self._follower.cancelled_elsewhere

    @property
    def _takes_orders(self) -> bool:
        return self._pipeline.settings.mode == "batch" and not (self._is_late or self._is_cancelled)

    async def _tend(self) -> None:
        pipeline, follower, pause = self._pipeline, self._follower, FIRST_POLL
        began = pipeline.clock()
        while not self._halt.reason:
            await follower.follow(cancel=self._is_late or self._halt.cancel_batches)
            if pipeline.clock() >= self._cancel_at():
                self._note("The deadline is near, so the rest goes online.")
                self._abandon_at = pipeline.clock() + self._hurry.cancel_seconds
                continue
            caught_up = await self._order()
            if (caught_up and self._is_over()) or pipeline.clock() >= self._abandon_at:
                return
            if (unreached := self._api.unreached) and pipeline.clock() - began >= UNREACHED_SECONDS:
                raise unreached
            out = counted(len(follower.pending), "batch", "batches")
            pipeline.progress.activity = f"{out} at the provider, {follower.finished:,} answered there"
            await nap(pipeline, min(pause, min(self._cancel_at(), self._abandon_at) - pipeline.clock()))
            pause = min(pause * 1.25, LONGEST_POLL)

    def _cancel_at(self) -> float:
        if self._is_late or self._is_cancelled or not self._pipeline.progress.waiting:
            return math.inf
        return self._hurry.cancel_at(self._follower.finished)

    async def _order(self) -> bool:
        """Returns whether every row has gone that can go before a batch ends."""
        follower = self._follower
        while self._takes_orders and not self._halt.reason:
            if (
                not (self._ordering.may_try and follower.is_up_to_date)
                or follower.validating >= MOST_VALIDATING
            ):
                return False
            if not (drafts := await self._drafter.fill(follower.enqueued())):
                break
            self._pipeline.progress.activity = "uploading a batch"
            with self._ordering.bearing():
                await follower.order(drafts)
        return True

    def _is_over(self) -> bool:
        pipeline = self._pipeline
        if self._follower.pending:
            if pipeline.settings.no_wait and self._takes_orders:
                self._halt.stop(SUBMITTED)
            return bool(self._halt.reason)
        if self._is_cancelled:
            self._halt.stop(CANCELLED)
        elif self._takes_orders and self._drafter.out_of_budget:
            self._halt.stop(pipeline.budgets.job_stop())
        return bool(self._halt.reason) or not self._takes_orders or pipeline.scheduler.is_drained

    async def _overtake(self) -> None:
        """Does online what the batches would not give back in time, then enters what they billed."""
        self._note("The provider is slow to cancel, so the rows in its batches go online too.")
        self._follower.abandon()
        await Dispatcher(self._pipeline).run()
        with suppress(CallFailed):
            await self._unless_abandoned(self._follower.follow(cancel=True))

    async def _unless_abandoned(self, work: Coroutine[Any, Any, None]) -> None:
        """A time limit does not wait for a transfer. Cutting one short is as safe as a crash."""
        task = asyncio.create_task(work)
        while not (task.done() or self._halt.abandon):
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    def _stop_for(self, failure: Failure) -> Stop:
        pipeline = self._pipeline
        if failure.code in (Code.BAD_KEY, Code.NO_CREDIT):
            return stop_for(pipeline.routes.members(next(iter(pipeline.survey.models), ""))[0], failure)
        server = pipeline.pool.first.name
        if failure.http_status in (404, 405):
            return Stop("no_batch_api", f"{server} has no Batch API: {failure.message}", "--mode online")
        return Stop(str(failure.code), f"The Batch API at {server}: {failure.message}")
