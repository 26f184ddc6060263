"""OpenAI's Files and Batches APIs, and the lines of their files."""

import heapq
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

from llmbatch import jsonio
from llmbatch.jsonio import Json
from llmbatch.providers.failures import Failure, classify
from llmbatch.providers.replies import Completion, interpret, redacted
from llmbatch.providers.sdk import CallFailed, classified, client_options
from llmbatch.providers.servers import Server
from llmbatch.providers.wires import Wire

TRANSFER_SECONDS, QUESTION_SECONDS = 600, 30  # of silence, before a try is given up
NEVER_RUN = ("batch_expired", "batch_cancelled")
QUEUE_IS_FULL = re.compile("token_limit_exceeded|Enqueued token limit")
STATED_LIMIT = re.compile(r"Limit:? (\d[\d,]*)")
CLOCK_SKEW_SECONDS = 86_400


@dataclass(frozen=True)
class Remote:
    """A batch, as the provider last described it."""

    id: str
    status: str
    finished: int  # requests that have an answer
    files: tuple[str, ...]
    faults: tuple[tuple[int | None, Failure], ...]  # why it was refused, by line where the provider says

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "expired", "cancelled")

    @property
    def is_cancelled(self) -> bool:
        return self.status in ("cancelling", "cancelled")


class BatchApi:
    """Each method makes one try, and raises CallFailed."""

    def __init__(self, server: Server, timeout: float | None = None) -> None:
        self.unreached: CallFailed | None = None  # the last failure, as long as the server has never replied
        self._has_replied = False
        self._server = server
        self._redactor = server.redactor()
        self._transfer_seconds = timeout or TRANSFER_SECONDS
        self._client = openai.AsyncOpenAI(
            **client_options(server),
            timeout=min(self._transfer_seconds, QUESTION_SECONDS),
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not server.direct, follow_redirects=False),
        )

    async def upload(self, path: Path, token: str) -> str:
        with path.open("rb") as file, self._calling():
            stored = await self._client.files.create(
                file=(_file_name(token), file), purpose="batch", timeout=self._transfer_seconds
            )
            if not stored.id:
                raise ValueError("it does not describe a file")
            return stored.id

    async def create(self, input_file: str, wire: Wire, token: str) -> Remote:
        endpoint: Any = _endpoint(wire)
        with self._calling():
            batch = await self._client.batches.create(
                input_file_id=input_file,
                endpoint=endpoint,
                completion_window="24h",
                metadata={"llmbatch": token},
            )
            return self._described(batch)

    async def cancel(self, batch: Remote) -> Remote:
        """A batch that is past cancelling is left as it is."""
        if batch.status not in ("validating", "in_progress"):
            return batch
        try:
            with self._calling():
                return self._described(await self._client.batches.cancel(batch.id))
        except CallFailed as failed:
            if failed.failure.http_status not in (400, 409):  # it has moved on since it was last seen
                raise
            return batch

    async def look_up(self, batch_id: str | None, token: str, since: float) -> Remote | None:
        """The batch with this id. Without one, the batch that was created with this token, if any was."""
        with self._calling():
            if batch_id:
                return self._described(await self._client.batches.retrieve(batch_id))
            async for batch in self._client.batches.list(limit=100):
                if (batch.metadata or {}).get("llmbatch") == token:
                    return self._described(batch)
                if batch.created_at < since - CLOCK_SKEW_SECONDS:
                    break
        return None

    async def uploads(self, token: str) -> list[str]:
        """The files uploaded under this token. An upload whose reply was lost is among them."""
        with self._calling():
            listed = self._client.files.list(purpose="batch")
            return [file.id async for file in listed if file.filename == _file_name(token)]

    async def download(self, file: str, path: Path) -> None:
        path.touch(mode=0o600)
        with self._calling(), path.open("wb") as copy:
            files = self._client.files.with_streaming_response
            async with files.content(file, timeout=self._transfer_seconds) as response:
                async for block in response.iter_bytes():
                    copy.write(block)

    async def delete(self, file: str) -> None:
        try:
            with self._calling():
                await self._client.files.delete(file)
        except CallFailed as failed:
            if failed.failure.http_status != 404:
                raise

    async def aclose(self) -> None:
        await self._client.close()

    def outcomes(
        self, paths: Sequence[Path], wire: Wire, token: str
    ) -> Iterator[tuple[int, Completion | Failure]]:
        """What came of each request that was run, by its line in the batch.

        The files are read side by side: failures that came all in a row would look like a job gone wrong.
        """
        ours = re.compile(rf"{token}-(\d{{1,9}})")
        for _, text in heapq.merge(*map(_lines_by_progress, paths)):
            try:
                line = jsonio.loads(text)
                named = ours.fullmatch(line["custom_id"])
                outcome = named and self._outcome(line, wire)
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # its row stays unanswered, and is sent again
            if named and outcome:
                yield int(named[1]), outcome

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with classified(self._server):
                yield
        except CallFailed as failed:
            self._has_replied |= failed.failure.http_status is not None
            self.unreached = None if self._has_replied else failed
            raise
        self._has_replied, self.unreached = True, None

    def _outcome(self, line: Json, wire: Wire) -> Completion | Failure | None:
        if response := line.get("response"):
            body = jsonio.dumps(response["body"])
            return interpret(wire, int(response["status_code"]), _no_header, body, self._redactor)
        return None if line["error"]["code"] in NEVER_RUN else self._failure(200, line["error"])

    def _failure(self, status: int, error: Json) -> Failure:
        return redacted(classify(status, _no_header, jsonio.dumps({"error": error})), self._redactor)

    def _described(self, batch: openai.types.Batch) -> Remote:
        if not (batch.id and batch.status):
            raise ValueError("it does not describe a batch")
        counts, errors = batch.request_counts, (batch.errors and batch.errors.data) or []
        return Remote(
            batch.id,
            batch.status,
            counts.completed if counts else 0,
            tuple(filter(None, (batch.output_file_id, batch.error_file_id))),
            tuple((error.line, self._failure(400, error.to_dict())) for error in errors),
        )


def request_line(token: str, number: int, wire: Wire, body: bytes) -> bytes:
    return b'{"custom_id":"%b-%d","method":"POST","url":"%b","body":%b}\n' % (
        token.encode(),
        number,
        _endpoint(wire).encode(),
        body,
    )


def is_queue_full(failure: Failure) -> bool:
    return bool(QUEUE_IS_FULL.search(f"{failure.code} {failure.message}"))


def stated_queue_limit(failure: Failure) -> int | None:
    stated = STATED_LIMIT.search(failure.message)
    return int(stated[1].replace(",", "")) if stated else None


def _lines_by_progress(path: Path) -> Iterator[tuple[float, bytes]]:
    """Each line, with the share of the file that has been read."""
    size, read = path.stat().st_size, 0
    with path.open("rb") as file:
        for line in file:
            read += len(line)
            yield read / size, line


def _endpoint(wire: Wire) -> str:
    return f"/v1{wire.path}"


def _file_name(token: str) -> str:
    return f"llmbatch-{token}.jsonl"


def _no_header(_name: str) -> None:
    return None
