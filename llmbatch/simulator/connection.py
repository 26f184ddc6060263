"""The server's side of one HTTP/1.1 keep-alive connection."""

import asyncio
import io
import socket
import struct
import tempfile
from collections.abc import Callable, Generator, Iterator
from http.client import responses as reasons
from pathlib import Path
from typing import IO, Protocol, TypeVar, cast

from llmbatch.jsonio import dumps
from llmbatch.simulator.exchange import Headers, Reply, Request

T = TypeVar("T")
Waiting = Generator[None, None, T]  # Yields whenever it needs the peer or a timer to act.

BLOCK_BYTES = 256 * 1024
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Host(Protocol):
    connections: set["Connection"]

    def begin(self, request: Request) -> Reply: ...

    def end(self, request: Request) -> None: ...


class Connection(asyncio.Protocol):
    """A generator does the talking: it reads like a coroutine, without the cost of a task."""

    def __init__(self, host: Host, call_later: Callable[[float, Callable[[], None]], object]) -> None:
        self._host = host
        self._call_later = call_later
        self._buffer = bytearray()
        self._congested = self._sleeping = False
        self._conversation = self._converse()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._host.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._host.connections.discard(self)
        self._conversation.close()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._proceed()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._call_later(0, self._proceed)

    def _wake(self) -> None:
        self._sleeping = False
        self._proceed()

    def _proceed(self) -> None:
        next(self._conversation, None)

    def _converse(self) -> Waiting[None]:
        while not self.transport.is_closing():
            try:
                request = yield from self._read_request()
            except ValueError:
                yield from self._send(Reply(400, b"This is not HTTP/1.1.", {"content-type": "text/plain"}))
                break
            try:
                yield from self._send(self._host.begin(request))
            finally:
                self._host.end(request)
            if request.headers.get("connection", "").lower() == "close":
                break
        self.transport.close()

    def _read_request(self) -> Waiting[Request]:
        start, *lines = (yield from self._read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        method, target, _ = start.split(" ")
        path, _, query = target.partition("?")
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        if "expect" in headers:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if headers.get("content-type", "").startswith("multipart/"):
            form = tempfile.TemporaryFile()  # noqa: SIM115 (the host closes it)
            try:
                yield from self._read_body(headers, form)
            except BaseException:
                form.close()
                raise
            return Request(method, path, headers, query=query, form=form)
        content = io.BytesIO()
        yield from self._read_body(headers, content)
        return Request(method, path, headers, content.getvalue(), query)

    def _read_body(self, headers: Headers, sink: IO[bytes]) -> Waiting[None]:
        if "transfer-encoding" not in headers:
            yield from self._copy(int(headers.get("content-length", 0)), sink)
            return
        while size := int((yield from self._read_until(b"\r\n")).partition(b";")[0], 16):
            yield from self._copy(size, sink)
            yield from self._read_until(b"\r\n")
        while (yield from self._read_until(b"\r\n")):  # Trailers.
            pass

    def _read_until(self, mark: bytes) -> Waiting[bytearray]:
        while (end := self._buffer.find(mark)) < 0:
            if len(self._buffer) > BLOCK_BYTES:
                raise ValueError("the line is too long")
            yield
        line = self._buffer[:end]
        del self._buffer[: end + len(mark)]
        return line

    def _copy(self, size: int, sink: IO[bytes]) -> Waiting[None]:
        while size > 0:
            while not self._buffer:
                yield
            copied = sink.write(self._buffer[:size])
            del self._buffer[:copied]
            size -= copied

    def _send(self, reply: Reply) -> Waiting[None]:
        if reply.delay > 0:
            self._sleeping = True
            self._call_later(reply.delay, self._wake)
            while self._sleeping:
                yield
        if self.transport.is_closing():
            return
        if reply.ending == "reset":
            peer = self.transport.get_extra_info("socket")
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            self.transport.abort()
            return
        for block in _blocks(reply):
            while self._congested:
                yield
            self.transport.write(block)
        if reply.ending == "half":
            self.transport.close()
        while reply.ending == "never":
            yield


def _blocks(reply: Reply) -> Iterator[bytes]:
    """The bytes that go on the wire: all of them, or half the body if the reply is not whole."""
    body = reply.body
    divisor = 1 if reply.ending == "whole" else 2
    if isinstance(body, Path):
        size = body.stat().st_size
        with body.open("rb") as file:
            yield _head(reply, size)
            while block := file.read(min(BLOCK_BYTES, size // divisor - file.tell())):
                yield block
    else:
        content = body if isinstance(body, bytes) else dumps(body)
        yield _head(reply, len(content)) + content[: len(content) // divisor]


def _head(reply: Reply, size: int) -> bytes:
    headers = {"content-type": "application/json", "content-length": str(size)}
    for name, value in reply.headers.items():
        headers[name.lower()] = value
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"HTTP/1.1 {reply.status} {reasons.get(reply.status, 'Error')}\r\n{lines}\r\n".encode()
