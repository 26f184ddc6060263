"""Takes each of the job's batches from its order to its end, a step in each round."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from llmbatch.engine.batches.collecting import Collector
from llmbatch.engine.batches.orders import Orders
from llmbatch.engine.batches.patience import PASSING, Patience
from llmbatch.engine.batches.room import QueueRoom
from llmbatch.engine.halt import Stop
from llmbatch.engine.pipeline import Pipeline
from llmbatch.providers.batch_api import BatchApi, Remote, is_queue_full, stated_queue_limit
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.sdk import CallFailed
from llmbatch.providers.wires import WIRES
from llmbatch.store import batches
from llmbatch.store.batches import Batch

CHANGED = Stop(
    "changed",
    "The settings or the input have changed, so rows that are in a batch would be bought again. Change them "
    "back, or keep what the batch has finished with `llmbatch cancel`. --force cancels it and buys them again.",
    "--force",
)


@dataclass(eq=False)
class Pending:
    batch: Batch
    patience: Patience
    remote: Remote | None = None  # until the provider has been asked
    is_wanted: bool = True  # some row of today's input waits for it


class Follower:
    def __init__(self, pipeline: Pipeline, api: BatchApi) -> None:
        """Must come before the scheduler hears of any row: it withdraws those that are in batches already."""
        self._pipeline, self._api = pipeline, api
        self._orders, self._collector = Orders(pipeline, api), Collector(pipeline)
        inherited = batches.of_job(pipeline.state, pipeline.job_number)
        self.room = QueueRoom(inherited)
        self.cancelled_elsewhere = False
        self.pending: list[Pending] = []
        self._rows_unsent = pipeline.progress.waiting
        for batch in inherited:
            self._rows_unsent -= (rows := self._collector.attach(batch))
            is_wanted = bool(rows) or not batches.has_calls(pipeline.state, batch)
            self.pending.append(Pending(batch, Patience(pipeline), is_wanted=is_wanted))
        if out := pipeline.progress.waiting - self._rows_unsent:
            pipeline.listener.noted(f"Already in batches: {out:,} of the rows to send.")

    @property
    def finished(self) -> int:
        return sum(remote.finished for remote in self._remotes())

    @property
    def validating(self) -> int:
        return sum(remote.status == "validating" for remote in self._remotes())

    @property
    def is_up_to_date(self) -> bool:
        return all(pending.remote and not pending.patience.is_failing for pending in self.pending)

    def enqueued(self) -> Counter[str]:
        """The tokens that each model has in the provider's queue."""
        tokens: Counter[str] = Counter()
        for pending in self.pending:
            tokens[pending.batch.model] += pending.batch.tokens
        return tokens

    async def order(self, drafts: list[Batch]) -> None:
        """Raises CallFailed. A draft that does not become a batch gives its rows back in a later round."""
        fresh = [Pending(batch, Patience(self._pipeline)) for batch in drafts]
        self.pending += fresh
        for pending in fresh:
            try:
                pending.remote = await self._orders.place(pending.batch)
            except CallFailed as failed:
                if is_queue_full(failed.failure):
                    self._overflowed(pending.batch, failed.failure)
                    return
                if failed.failure.kind not in PASSING and pending.batch.state == "drafted":
                    await self._close(pending)  # the job is about to stop, and should leave no file behind
                raise
            if not pending.remote:
                await self._close(pending)
                return

    async def follow(self, *, cancel: bool) -> None:
        """Raises CallFailed."""
        for pending in list(self.pending):
            if pending.patience.may_try and not self._pipeline.halt.reason:
                with pending.patience.bearing():
                    await self._advance(pending, cancel)

    def abandon(self) -> None:
        """Frees every batch's rows to be sent again."""
        for pending in self.pending:
            self._collector.detach(pending.batch)

    def _remotes(self) -> Iterator[Remote]:
        return (pending.remote for pending in self.pending if pending.remote)

    async def _advance(self, pending: Pending, cancel: bool) -> None:
        batch, before, settings = pending.batch, pending.remote, self._pipeline.settings
        if batch.server != self._pipeline.pool.first.name:
            self._write_off(pending, f"The job has a batch at {batch.server}. Collect it there first")
            return
        try:
            remote = pending.remote = await self._orders.trace(batch)
            if remote and not (cancel or pending.is_wanted):
                if self._rows_unsent and not (settings.force or remote.is_cancelled):
                    self._pipeline.halt.stop(CHANGED)
                    return
                cancel = True
            if remote and cancel:
                remote = pending.remote = await self._api.cancel(remote)
            elif remote and before:
                self.cancelled_elsewhere |= remote.is_cancelled and not before.is_cancelled
            if remote and not remote.has_ended:
                return
            if remote and batch.state != "collected":
                await self._collect(batch, remote)
        except CallFailed as failed:
            if failed.failure.http_status != 404:
                raise
            self._write_off(
                pending, f"{failed} Results are kept for 30 days. Use the key that made the batch"
            )
        else:
            await self._close(pending)

    async def _collect(self, batch: Batch, remote: Remote) -> None:
        paths = await self._orders.download(batch, remote)
        await self._collector.settle(batch, self._api.outcomes(paths, WIRES[batch.endpoint], batch.token))
        if remote.status == "failed":
            excused = await self._refused(batch, remote)
        else:
            excused = remote.is_cancelled or (remote.status == "expired" and remote.finished > 0)
        # A miss counts against a row's attempts, so that no row goes round for ever.
        self._collector.release(batch, as_miss=not excused)
        if remote.status == "completed":
            self.room.passed(batch)

    async def _refused(self, batch: Batch, remote: Remote) -> bool:
        """Deals with the faults of a failed batch. Returns whether they explain it."""
        state = self._pipeline.state
        for line, failure in remote.faults:
            if is_queue_full(failure):
                limit = stated_queue_limit(failure)
                if (
                    limit and batch.tokens > limit and not batches.call(state, batch, 2)
                ):  # no queue could take it
                    too_large = Failure(Kind.ROW, Code.TOO_LARGE, failure.message)
                    await self._collector.settle(batch, [(1, too_large)])
                self._overflowed(batch, failure)
                return True
            if failure.kind is Kind.JOB:  # true of every line, whichever it names
                lines = (call.line for page in batches.pages_of_calls(state, batch) for call in page)
                return await self._collector.settle(batch, ((each, failure) for each in lines)) > 0
            if not line:
                self._pipeline.halt.stop(
                    Stop(failure.code, f"The provider refused a batch: {failure.message}")
                )
                return True
        return (
            await self._collector.settle(batch, [(line, fault) for line, fault in remote.faults if line]) > 0
        )

    def _overflowed(self, batch: Batch, failure: Failure) -> None:
        self.room.overflowed(batch, self.enqueued()[batch.model] - batch.tokens, stated_queue_limit(failure))

    async def _close(self, pending: Pending) -> None:
        self._collector.release(pending.batch, as_miss=False)
        await self._orders.close(pending.batch, pending.remote)
        self.pending.remove(pending)

    def _write_off(self, pending: Pending, trouble: str) -> None:
        """For a batch that is out of reach. One that may have been paid for is given up only when asked."""
        pipeline, batch = self._pipeline, pending.batch
        # The built-in simulator forgets its batches when it ends.
        if batch.state == "ordered" and not (pipeline.settings.force or pipeline.settings.simulate):
            pipeline.halt.stop(Stop("lost_batch", f"{trouble}, or add --force to buy its rows again."))
            return
        self._collector.release(batch, as_miss=False)
        batches.delete(pipeline.state, batch)
        self.pending.remove(pending)
