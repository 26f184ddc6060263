"""Serves the provider from a background thread and lets a test watch and steer it."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Self

from llmbatch.simulator.batches import Batch
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.connection import Connection
from llmbatch.simulator.exchange import Reply, Request, error_reply
from llmbatch.simulator.files import StoredFile
from llmbatch.simulator.ledger import Stats
from llmbatch.simulator.provider import Provider

Script = Callable[[Request], Reply | None]

STATS_PATHS = ("/stats", "/v1/stats")


class Simulator:
    """A provider on 127.0.0.1 for the length of a `with` block.

    `script` sees each request first; it returns a reply, or None for the normal one. `clock` gives the
    Unix time for limits, outages, batches and usage. Delays always pass in real time.
    """

    url: str

    def __init__(
        self,
        behaviour: Behaviour | None = None,
        script: Script | None = None,
        clock: Callable[[], float] = time.time,
        port: int = 0,
    ) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.connections: set[Connection] = set()
        self._port = port
        self._provider = Provider(behaviour or Behaviour(), clock)
        self._stats = self._provider.ledger.stats
        self._lock = threading.Lock()
        self._in_flight = 0
        self._first_at = 0.0
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        loop = self._loop = _new_loop()
        listening = loop.create_server(
            lambda: Connection(self, loop.call_later), "127.0.0.1", self._port, backlog=4096
        )
        self._thread = threading.Thread(target=loop.run_forever, name="simulator", daemon=True)
        self._thread.start()
        try:
            self._server = asyncio.run_coroutine_threadsafe(listening, loop).result()
        except OSError:
            self._stop_loop()
            raise
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._stop_loop()
        self._provider.close()
        if self._failure:
            raise self._failure

    @property
    def behaviour(self) -> Behaviour:
        return self._provider.behaviour

    @property
    def stats(self) -> Stats:
        """The figures as they stand now."""
        self._catch_up()
        return replace(self._stats)

    @property
    def files(self) -> dict[str, StoredFile]:
        self._catch_up()
        return dict(self._provider.files.by_id)

    @property
    def batches(self) -> dict[str, Batch]:
        self._catch_up()
        return dict(self._provider.batches.by_id)

    def respond(self, request: Request) -> Reply:
        """Handles a request normally, bill included. For a script that wants to alter the reply."""
        with self._lock:
            return self._provider.respond(request)

    def begin(self, request: Request) -> Reply:
        if request.path in STATS_PATHS:
            return Reply(body=asdict(self.stats))
        self._first_at = self._first_at or request.at
        self._in_flight += 1
        self._stats.requests += 1
        self._stats.peak_in_flight = max(self._stats.peak_in_flight, self._in_flight)
        if self.behaviour.record:
            self.requests.append(request)
        try:
            return (self.script and self.script(request)) or self.respond(request)
        except BaseException as failure:  # On this thread, a script's failed assertion would go unseen.
            self._failure = self._failure or failure
            return error_reply(500, "simulator_failed", repr(failure))
        finally:
            if request.form:
                request.form.close()

    def end(self, request: Request) -> None:
        if request.path not in STATS_PATHS:
            self._in_flight -= 1
            self._stats.seconds = time.monotonic() - self._first_at

    def _catch_up(self) -> None:
        """Batches are worked on when somebody looks, so one that its owner forgot is still billed."""
        with self._lock:
            self._provider.batches.advance()

    async def _hang_up(self) -> None:
        self._server.close()
        await asyncio.sleep(0)  # Lets a connection that was just accepted announce itself.
        while self.connections:
            for connection in list(self.connections):
                connection.transport.abort()
            await asyncio.sleep(0)

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
