"""The Python API. Every function takes the settings as keywords: `--max-tokens 50` is `max_tokens=50`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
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
    return _start(_order(str(input), resolve(settings))).result()


@takes_settings
async def arun(input: str | Path, /, **settings: Any) -> Summary:
    """`run`, for a coroutine. Cancelling it lets the requests in flight land first."""
    return await _start(_order(str(input), resolve(settings))).aresult()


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
    with closing(_stream_lines(rows, resolve(settings))) as lines:
        yield from _parsed(lines)


@takes_settings
async def astream(
    rows: Iterable[Row] | AsyncIterable[Row], /, **settings: Any
) -> AsyncGenerator[Result, None]:
    """`stream`, for a coroutine. The rows may come from an async iterable."""
    handover, engine = _start_stream(rows, resolve(settings))
    feeder = asyncio.create_task(_feed(handover, rows))
    try:
        while not engine.future.done() or handover.has_results:
            for result in _parsed(handover.results()):
                yield result
            await asyncio.sleep(0 if handover.has_results else POLL_SECONDS)
    finally:
        handover.reader_left = True
        feeder.cancel()
        await engine.astop()
    with suppress(asyncio.CancelledError):
        await feeder  # raises what the rows' source raised, now that every earlier row has its result
    _raise_if_stopped(engine.future.result())


@takes_settings.alone
def ray_stage(**settings: Any) -> Callable[[Any], Any]:
    """A function for Ray Data's `map_batches` that adds the `llm_*` columns. It needs `redis`.

    All its batches together keep to one quota and one spend cap.
    """
    from llmbatch.cluster import Stage

    return Stage(resolve(settings), _stream_lines)


def _order(source: str, choices: Choices) -> Order:
    if choices.settings.ray:
        from llmbatch.cluster import order_shards

        return order_shards(source, choices)
    return order_run(source, choices)


def _start(order: Order) -> EngineThread[Summary]:
    runner = run_order
    if order.choices.settings.ray:
        from llmbatch.cluster import run_shards

        runner = run_shards
    return _launch(order.choices, partial(runner, order), on_console=True)


def _stream_lines(rows: Iterable[Row], choices: Choices) -> Generator[bytes, None, None]:
    handover, engine = _start_stream(rows, choices)
    failure = None
    try:
        source = iter(rows)
        while not engine.future.done():
            handover.stirred.clear()
            while handover.has_room and not (handover.has_results or engine.future.done()):
                try:
                    handover.offer(next(source))
                except StopIteration:
                    handover.rows_ended = True
                except Exception as error:  # raised once every earlier row has its result
                    handover.rows_ended, failure = True, error
            if not handover.has_results:
                handover.stirred.wait(0.1)
            yield from handover.results()
        yield from handover.results()
    finally:
        handover.reader_left = True
        engine.stop()
    if failure:
        raise failure
    _raise_if_stopped(engine.future.result())


def _start_stream(rows: object, choices: Choices) -> tuple[Handover, EngineThread[Summary]]:
    if isinstance(rows, str | Path | Mapping) or hasattr(rows, "columns"):
        raise UsageError("Pass an iterable of rows. For a file use `run`; for a data frame, its records.")
    if "ray" in choices.flags:
        raise UsageError(
            "A stream runs in this process. On Ray, use `run` for files or `ray_stage` for a dataset."
        )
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


def _parsed(lines: Iterable[bytes]) -> Iterable[Result]:
    return cast(Iterable[Result], map(parse_fields, lines))


def _raise_if_stopped(summary: Summary) -> None:
    if summary.stop:
        raise StoppedError(summary.stop.message)
