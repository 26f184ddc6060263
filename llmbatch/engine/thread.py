"""The engine runs on a thread and an event loop of its own.

So it works the same from a script, a notebook or a coroutine, and an interruption of the caller
can never land in the middle of a commit.
"""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from llmbatch.engine.halt import Halt
from llmbatch.errors import Signalled

T = TypeVar("T")

ALLOCATIONS_A_COLLECTION = 30_000


class EngineThread(Generic[T]):
    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]], halt: Halt) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self._halt = halt
        threading.Thread(target=self._run, args=(work,), name="llmbatch", daemon=True).start()

    def result(self) -> T:
        """An interruption lets the requests in flight land before it goes on its way. A second one does not."""
        try:
            self._wait()
        except BaseException as interruption:
            self.stop(interruption.number if isinstance(interruption, Signalled) else signal.SIGINT)
            raise
        return self.future.result()

    async def aresult(self) -> T:
        try:
            return await asyncio.wrap_future(self.future)
        except asyncio.CancelledError:
            await self.astop()
            raise

    def stop(self, number: int = signal.SIGINT) -> None:
        self._halt.interrupt(number)
        try:
            self._wait()
        finally:
            self._halt.abandon = True

    async def astop(self) -> None:
        self._halt.interrupt()
        await asyncio.to_thread(self._wait)

    def _wait(self) -> None:
        while not wait([self.future], timeout=0.2).done:  # a signal may go to another thread, so keep looking
            pass

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        try:
            _run_as_batch()
            with _rarer_collections(), asyncio.Runner(loop_factory=_new_loop) as runner:
                outcome = runner.run(work())
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(outcome)


@contextmanager
def _rarer_collections() -> Iterator[None]:
    """Requests in flight outlive many of Python's usual collections, which then take a tenth of the time."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < ALLOCATIONS_A_COLLECTION:
        yield
        return
    gc.set_threshold(ALLOCATIONS_A_COLLECTION, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)


def _run_as_batch() -> None:
    """Otherwise this thread and the HTTP client's, which inherit it, preempt each other at every wake-up."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
