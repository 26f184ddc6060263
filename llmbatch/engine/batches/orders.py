"""One batch's dealings with the provider. Each step is recorded first, and can be taken again after a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmbatch.engine.batches.patience import PASSING, nap
from llmbatch.engine.pipeline import Pipeline
from llmbatch.providers.batch_api import BatchApi, Remote
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.sdk import CallFailed
from llmbatch.providers.wires import WIRES
from llmbatch.store import batches
from llmbatch.store.batches import Batch

GRACE_SECONDS = 2.0  # for an order that is still on its way to the provider
NOT_RESULTS = "The download of {} holds none of the batch's results. --force buys its rows again."
REFUSALS = (400, 401, 402, 403, 404, 405, 422, 429)  # after any other failure, the order may have been taken


class Orders:
    """Each method makes one try, and raises CallFailed."""

    def __init__(self, pipeline: Pipeline, api: BatchApi) -> None:
        self._pipeline = pipeline
        self._state = pipeline.state
        self._api = api

    async def place(self, batch: Batch) -> Remote | None:
        """None: the job was stopped first. After a failure the batch may exist all the same: `trace` tells."""
        path = batches.request_file(self._state, batch)
        batch.input_file = await self._api.upload(path, batch.token)
        if self._pipeline.halt.reason:
            return None
        self._record(batch, "ordered")
        path.unlink()
        try:
            remote = await self._api.create(batch.input_file, WIRES[batch.endpoint], batch.token)
        except CallFailed as failed:
            if failed.failure.http_status in REFUSALS:
                self._record(batch, "drafted")
            raise
        return self._found(batch, remote)

    async def trace(self, batch: Batch) -> Remote | None:
        """The batch as it stands at the provider. None: it is not there, and never will be."""
        if batch.state == "drafted":
            return None
        if not (remote := await self._find(batch)):
            await nap(self._pipeline, GRACE_SECONDS)
            await self._delete_uploads(batch)  # without its file, an order that is later still must fail
            remote = await self._find(batch)
        return remote and self._found(batch, remote)

    async def download(self, batch: Batch, remote: Remote) -> list[Path]:
        paths = batches.result_files(self._state, batch)[: len(remote.files)]
        for file, path in zip(remote.files, paths, strict=True):
            await self._api.download(file, path)
            # Taking a gateway's page for the results would delete them and buy them again.
            if not (_mentions(path, batch.token) or self._pipeline.settings.force):
                raise CallFailed(Failure(Kind.TRANSIENT, Code.BAD_REPLY, NOT_RESULTS.format(file)))
        return paths

    async def close(self, batch: Batch, remote: Remote | None) -> None:
        """Deletes what the batch left at the provider and here. Its results must have been stored."""
        if remote:
            self._record(batch, "collected")
            for file in remote.files:
                with self._tidying():
                    await self._api.delete(file)
        with self._tidying():
            await self._delete_uploads(batch)
        batches.delete(self._state, batch)

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        """A key that may not delete files is no reason to hold a job up."""
        try:
            yield
        except CallFailed as failed:
            if failed.failure.kind in PASSING:
                raise
            if failed.failure.http_status not in (401, 404):  # then nothing could be uploaded either
                self._pipeline.listener.noted(f"A file could not be deleted at the provider: {failed}")

    async def _find(self, batch: Batch) -> Remote | None:
        return await self._api.look_up(batch.remote_id, batch.token, batch.created_at)

    async def _delete_uploads(self, batch: Batch) -> None:
        for file in [batch.input_file] if batch.input_file else await self._api.uploads(batch.token):
            await self._api.delete(file)

    def _found(self, batch: Batch, remote: Remote) -> Remote:
        if not batch.remote_id:
            batch.remote_id = remote.id
            self._record(batch, "ordered")
        return remote

    def _record(self, batch: Batch, stage: batches.Stage) -> None:
        batch.state = stage
        batches.save(self._state, batch)


def _mentions(path: Path, token: str) -> bool:
    with path.open("rb") as file:
        return any(token.encode() in line for line in file)
