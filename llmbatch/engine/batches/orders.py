"""One batch's life at the provider. Every step is recorded first, and can be taken again after a crash."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from llmbatch.engine.batches.drafting import local_file
from llmbatch.engine.pipeline import Pipeline
from llmbatch.limits.backoff import backoff
from llmbatch.providers.batch_api import BatchApi, Remote
from llmbatch.providers.failures import Kind
from llmbatch.providers.sdk import CallFailed
from llmbatch.providers.wires import WIRES
from llmbatch.store import batches
from llmbatch.store.batches import Batch

T = TypeVar("T")

GRACE_SECONDS = 2.0  # for an order that is still on its way to the provider
TRIES_UNPROVEN = 6  # at a server that has yet to answer anything
PASSING = (Kind.TRANSIENT, Kind.THROTTLED)


class Orders:
    def __init__(self, pipeline: Pipeline, api: BatchApi) -> None:
        self._pipeline = pipeline
        self._api = api
        self._has_answered = False

    async def place(self, batch: Batch) -> Remote:
        """Raises CallFailed. The batch may exist all the same: `trace` tells."""
        api, state, path = self._api, self._pipeline.state, local_file(self._pipeline, batch)
        uploads = 0

        async def upload() -> str:
            nonlocal uploads
            if (uploads := uploads + 1) > 1:
                await self._delete_uploads(batch)
            return await api.upload(path, batch.token)

        batch.input_file, batch.state = await self.insist(upload), "ordered"
        batches.save(state, batch)
        path.unlink()
        return self._recorded(batch, await api.create(batch.input_file, WIRES[batch.endpoint], batch.token))

    async def trace(self, batch: Batch) -> Remote | None:
        """Finds out whether an order with no recorded reply arrived. If it has not, it never will."""
        if batch.state == "drafted":
            await self.insist(lambda: self._delete_uploads(batch))
            return None
        if not (remote := await self._find(batch)):
            await self.nap(GRACE_SECONDS)
            if not (remote := await self._find(batch)):
                await self.insist(lambda: self._delete_uploads(batch))  # without its file, a late order fails
                remote = await self._find(batch)
        return remote and self._recorded(batch, remote)

    async def close(self, batch: Batch, remote: Remote | None) -> None:
        """Deletes what the batch left at the provider and here. Its results must have been stored."""
        if remote:
            batch.state = "collected"
            batches.save(self._pipeline.state, batch)
            for file in filter(None, (*remote.files, batch.input_file)):
                try:
                    await self.insist(lambda: self._api.delete(file))  # noqa: B023 - awaited at once
                except CallFailed as failed:
                    if failed.failure.kind in PASSING:
                        raise
                    self._pipeline.listener.noted(f"Could not delete {file}: {failed}")
        local_file(self._pipeline, batch).unlink(missing_ok=True)
        batches.delete(self._pipeline.state, batch)

    async def insist(self, step: Callable[[], Awaitable[T]]) -> T:
        """Repeats a step that is safe to repeat, for as long as an outage is borne."""
        pipeline, failures = self._pipeline, 0
        began = pipeline.clock()
        while True:
            try:
                outcome = await step()
            except CallFailed as failed:
                failures += 1
                spent = failures >= TRIES_UNPROVEN and not self._has_answered
                spent |= pipeline.clock() - began >= pipeline.settings.max_outage
                if failed.failure.kind not in PASSING or spent or pipeline.halt.reason:
                    raise
                await self.nap(backoff(failures, failed.failure.retry_after))
            else:
                self._has_answered = True
                return outcome

    async def nap(self, seconds: float) -> None:
        pipeline = self._pipeline
        until = pipeline.clock() + seconds
        while not pipeline.halt.reason and (left := until - pipeline.clock()) > 0:
            await doze(left)

    async def _find(self, batch: Batch) -> Remote | None:
        return await self.insist(lambda: self._api.find(batch.token, batch.created_at))

    async def _delete_uploads(self, batch: Batch) -> None:
        for file in [batch.input_file] if batch.input_file else await self._api.uploads(batch.token):
            await self._api.delete(file)

    def _recorded(self, batch: Batch, remote: Remote) -> Remote:
        batch.remote_id = remote.id
        batches.save(self._pipeline.state, batch)
        return remote


async def doze(seconds: float) -> None:
    """Sleeps for a while of it, so that a stop is noticed soon."""
    await asyncio.sleep(min(seconds, 0.1))
