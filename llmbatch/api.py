"""The Python API. Every function takes the settings as keywords: `--max-tokens 50` is `max_tokens=50`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.file_jobs import Order, order_resume, order_run, run_order
from llmbatch.engine.halt import Halt
from llmbatch.engine.stream_jobs import POLL_SECONDS, Handover, run_stream
from llmbatch.engine.thread import EngineThread
from llmbatch.errors import LlmbatchError, StoppedError, UsageError
from llmbatch.report.audience import audience
from llmbatch.rows.records import parse_fields
from llmbatch.rows.results import Result
from llmbatch.settings import Choices, resolve
from llmbatch.settings.signatures import takes_settings

__all__ = ["LlmbatchError", "Result", "StoppedError", "Summary", "UsageError"]

Row = Mapping[str, Any] | str


@takes_settings
def run(input: str | Path, /, **settings: Any) -> Summary:
    """Answers a file's rows into an output file, showing progress on stderr unless `quiet`.

    Raises UsageError if nothing could be sent. A job that stops early returns a summary with a `stop`.
    """
    return _start(order_run(str(input), resolve(settings))).result()


@takes_settings
async def arun(input: str | Path, /, **settings: Any) -> Summary:
    """`run`, for a coroutine. Cancelling it lets the requests in flight land first."""
    return await _start(order_run(str(input), resolve(settings))).aresult()


@takes_settings.with_job
def resume(job: int | None = None, /, **settings: Any) -> Summary:
    """Continues that job, or the newest, with its stored settings and these on top."""
    return _start(order_resume(job, resolve(settings))).result()


@takes_settings.with_job
async def aresume(job: int | None = None, /, **settings: Any) -> Summary:
    """`resume`, for a coroutine."""
    return await _start(order_resume(job, resolve(settings))).aresult()


@takes_settings
def stream(rows: Iterable[Row], /, **settings: Any) -> Generator[Result, None, None]:
    """Yields one result for each row, in order, taking rows as there is room for them.

    A bad row gives an error result. A job that stops early raises StoppedError after the results it has.
    """
    handover, engine = _start_stream(rows, resolve(settings))
    try:
        source = iter(rows)
        while not engine.future.done():
            handover.stirred.clear()
            while handover.has_room and not (handover.has_results or engine.future.done()):
                try:
                    handover.offer(next(source))
                except StopIteration:
                    handover.rows_ended = True
            if not handover.has_results:
                handover.stirred.wait(0.1)
            yield from _results(handover)
        yield from _results(handover)
    finally:
        handover.reader_left = True
        engine.stop()
    _raise_if_stopped(engine.future.result())


@takes_settings
async def astream(
    rows: Iterable[Row] | AsyncIterable[Row], /, **settings: Any
) -> AsyncGenerator[Result, None]:
    """`stream`, for a coroutine. The rows may come from an async iterable."""
    handover, engine = _start_stream(rows, resolve(settings))
    feeder = asyncio.create_task(_feed(handover, rows))
    try:
        while not engine.future.done() or handover.has_results:
            for result in _results(handover):
                yield result
            await asyncio.sleep(0 if handover.has_results else POLL_SECONDS)
    finally:
        handover.reader_left = True
        feeder.cancel()
        await engine.astop()
    with suppress(asyncio.CancelledError):
        await feeder  # raises what the rows' source raised, now that every earlier row has its result
    _raise_if_stopped(engine.future.result())


def _start(order: Order) -> EngineThread[Summary]:
    return _launch(order.choices, lambda listener, halt: run_order(order, listener, halt), on_console=True)


def _start_stream(rows: object, choices: Choices) -> tuple[Handover, EngineThread[Summary]]:
    if isinstance(rows, str | Path | Mapping) or hasattr(rows, "columns"):
        raise UsageError("Pass an iterable of rows. For a file use `run`; for a data frame, its records.")
    handover = Handover(choices.settings.limit, choices.settings.samples or 1)
    engine = _launch(
        choices, lambda listener, halt: run_stream(handover, choices, listener, halt), on_console=False
    )
    engine.future.add_done_callback(lambda _: handover.stirred.set())
    return handover, engine


def _launch(
    choices: Choices, job: Callable[[Listener, Halt], Awaitable[Summary]], *, on_console: bool
) -> EngineThread[Summary]:
    halt, listener = Halt(), audience(choices.settings, on_console)

    async def work() -> Summary:
        try:
            summary = await job(listener, halt)
            listener.finished(summary)
            return summary
        finally:
            listener.closed()

    return EngineThread(work, halt)


async def _feed(handover: Handover, rows: Iterable[Row] | AsyncIterable[Row]) -> None:
    async def in_turn() -> AsyncGenerator[Row, None]:
        for row in cast(Iterable[Row], rows):
            yield row

    try:
        async for row in rows if isinstance(rows, AsyncIterable) else in_turn():
            handover.offer(row)
            while not handover.has_room:
                if handover.rows_ended:
                    return
                await asyncio.sleep(POLL_SECONDS)
    finally:
        handover.rows_ended = True


def _results(handover: Handover) -> Iterable[Result]:
    return cast(Iterable[Result], map(parse_fields, handover.results()))


def _raise_if_stopped(summary: Summary) -> None:
    if summary.stop:
        raise StoppedError(summary.stop.message)
