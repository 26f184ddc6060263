"""OpenAI's Files and Batches APIs, and the lines of their files."""

import re
from collections.abc import Iterator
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

MOST_REQUESTS = MOST_EMBEDDING_INPUTS = 50_000
MOST_BYTES = 190_000_000  # of the API's 200 MB
ENDED = ("completed", "failed", "expired", "cancelled")
NEVER_RUN = ("batch_expired", "batch_cancelled")
QUEUE_IS_FULL = re.compile("token_limit_exceeded|Enqueued token limit")
STATED_LIMIT = re.compile(r"Limit:? (\d[\d,]*)")
CLOCK_SKEW_SECONDS = 86_400


@dataclass(frozen=True)
class Remote:
    """A batch, as the provider last described it."""

    id: str
    status: str
    finished: int
    files: tuple[str, ...]
    faults: tuple[tuple[int | None, Failure], ...]  # why it was refused, by line where the provider says


class BatchApi:
    """Each method makes one try, and raises CallFailed."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._redactor = server.redactor()
        http = openai.DefaultAsyncHttpxClient(trust_env=not server.direct, follow_redirects=False)
        self._client = openai.AsyncOpenAI(**client_options(server), http_client=http)

    async def upload(self, path: Path, token: str) -> str:
        with path.open("rb") as file, classified(self._server):
            return (await self._client.files.create(file=(_file_name(token), file), purpose="batch")).id

    async def create(self, input_file: str, wire: Wire, token: str) -> Remote:
        endpoint: Any = _endpoint(wire)
        with classified(self._server):
            batch = await self._client.batches.create(
                input_file_id=input_file,
                endpoint=endpoint,
                completion_window="24h",
                metadata={"llmbatch": token},
            )
            return self._described(batch)

    async def retrieve(self, batch: str) -> Remote:
        with classified(self._server):
            return self._described(await self._client.batches.retrieve(batch))

    async def cancel(self, batch: str) -> None:
        with classified(self._server):
            await self._client.batches.cancel(batch)

    async def find(self, token: str, since: float) -> Remote | None:
        """The batch that was created with this token, if any was."""
        with classified(self._server):
            async for batch in self._client.batches.list(limit=100):
                if (batch.metadata or {}).get("llmbatch") == token:
                    return self._described(batch)
                if batch.created_at < since - CLOCK_SKEW_SECONDS:
                    break
        return None

    async def uploads(self, token: str) -> list[str]:
        """The files uploaded under this token. An upload whose reply was lost is among them."""
        with classified(self._server):
            listed = self._client.files.list(purpose="batch")
            return [file.id async for file in listed if file.filename == _file_name(token)]

    async def download(self, file: str, path: Path) -> None:
        path.touch(mode=0o600)
        with classified(self._server), path.open("wb") as copy:
            async with self._client.files.with_streaming_response.content(file) as response:
                async for block in response.iter_bytes():
                    copy.write(block)

    async def delete(self, file: str) -> None:
        try:
            with classified(self._server):
                await self._client.files.delete(file)
        except CallFailed as failed:
            if failed.failure.http_status != 404:
                raise

    async def close(self) -> None:
        await self._client.close()

    def outcomes(
        self, path: Path, wire: Wire, token: str
    ) -> Iterator[tuple[int, Completion | Failure | None]]:
        """Each line of an output or error file that is one of ours. None: it was never run."""
        ours = re.compile(rf"{token}-(\d{{1,9}})")
        with path.open("rb") as file:
            for text in file:
                try:
                    line = jsonio.loads(text)
                    named = ours.fullmatch(line["custom_id"])
                    outcome = self._outcome(line, wire) if named else None
                except (ValueError, LookupError, TypeError, AttributeError):
                    continue  # its row stays unanswered, and is sent again
                if named:
                    yield int(named[1]), outcome

    def _outcome(self, line: Json, wire: Wire) -> Completion | Failure | None:
        if response := line.get("response"):
            body = jsonio.dumps(response["body"])
            return interpret(wire, int(response["status_code"]), _no_header, body, self._redactor)
        return None if line["error"]["code"] in NEVER_RUN else self._failure(200, line["error"])

    def _failure(self, status: int, error: Json) -> Failure:
        return redacted(classify(status, _no_header, jsonio.dumps({"error": error})), self._redactor)

    def _described(self, batch: openai.types.Batch) -> Remote:
        if not (getattr(batch, "id", None) and batch.status):
            raise ValueError("it does not describe a batch")
        counts, errors = batch.request_counts, (batch.errors and batch.errors.data) or []
        return Remote(
            batch.id,
            batch.status,
            counts.completed + counts.failed if counts else 0,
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


def _endpoint(wire: Wire) -> str:
    return f"/v1{wire.path}"


def _file_name(token: str) -> str:
    return f"llmbatch-{token}.jsonl"


def _no_header(_name: str) -> None:
    return None
