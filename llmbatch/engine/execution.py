"""Runs a prepared job to its end: sends what is missing, writes results in order, and sums up."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import Protocol

from llmbatch.engine import levels
from llmbatch.engine.dispatcher import Dispatcher
from llmbatch.engine.events import Briefing, Listener, Progress, Summary
from llmbatch.engine.halt import Halt, Stop
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.preparation import Preparation
from llmbatch.engine.summing import sum_up
from llmbatch.phrases import counted
from llmbatch.providers.pools import Pool
from llmbatch.rows.results import Renderer
from llmbatch.store import jobs
from llmbatch.store.batches import has_open_batches
from llmbatch.store.jobs import Job
from llmbatch.store.journal import Journal
from llmbatch.store.limits import record_limits
from llmbatch.store.state import State

WRITE_BYTES = 1 << 20
WRITE_SECONDS, REPORT_SECONDS, SAVE_SECONDS = 0.05, 0.2, 1.0
LANDING = (
    "Stopping when the requests in flight have landed. Press Ctrl-C again to leave at once and lose them."
)


class Sink(Protocol):
    """Where results go."""

    @property
    def is_full(self) -> bool: ...

    def write(self, lines: Sequence[bytes]) -> None: ...

    def close(self, whole: bool) -> str:
        """Returns where the results now are."""


Feed = Callable[[Pipeline], Awaitable[None]]


class Execution:
    def __init__(self, prepared: Preparation, sink: Sink, listener: Listener, halt: Halt) -> None:
        settings = prepared.settings
        self._prepared = prepared
        self._sink = sink
        self._listener = levels.watched(listener, settings, prepared.state)
        self._halt = halt
        self._renderer = Renderer(
            sampled=bool(settings.samples), raw=prepared.raw, simulated=settings.simulate
        )
        self._written = 0

    async def run(self, feed: Feed | None = None) -> Summary:
        """`feed` adds rows while the job runs. Those of a file are all there already."""
        prepared, halt, progress = self._prepared, self._halt, self._prepared.progress
        self._begin()
        if progress.waiting and prepared.settings.cache_only:
            halt.stop(cache_miss(progress.waiting))
        with halt.catching(prepared.state.folder):
            has_work = feed or progress.waiting or has_open_batches(prepared.state, prepared.job)
            if has_work and not halt.reason and (feed or not prepared.settings.cache_only):
                await self._send(feed)
        if halt.reason and not (progress.waiting or halt.storage_failed or halt.bug or feed):
            halt.reason = None  # it came too late to leave anything undone
        output = prepared.job.output
        with halt.catching(prepared.state.folder):
            if not halt.storage_failed:
                await self._write(to_the_end=True, skip_gaps=feed is None)
                output = self._sink.close(whole=halt.reason is None)
        self._listener.progressed(progress)
        summary = sum_up(prepared, halt, output, halt.seconds)
        summary = levels.judge(summary, prepared.settings, prepared.state, self._listener)
        with halt.catching(prepared.state.folder):
            self._save(summary)
        if halt.bug:
            raise halt.bug
        return summary

    def _begin(self) -> None:
        prepared, job, survey = self._prepared, self._prepared.job, self._prepared.intake.survey
        resumed = job.id is not None
        job.settings = prepared.choices.to_store()
        job.caps = sorted({*job.caps, *survey.caps})
        self._save()
        self._listener.started(
            Briefing.of(
                job, resumed, prepared.progress, prepared.pool.name, survey.models, prepared.shaper.ignored
            )
        )

    async def _send(self, feed: Feed | None) -> None:
        prepared, halt = self._prepared, self._halt
        journal = Journal(prepared.state, prepared.scratch, prepared.commons.publish)
        with ExitStack() as stack:
            stack.enter_context(journal.spare_room(1000 if feed else prepared.progress.waiting))
            pipeline = Pipeline(prepared, _listening(prepared, stack), journal, self._listener, halt)
            batch_lane = None
            has_batches = halt.cancel_batches or has_open_batches(prepared.state, prepared.job)
            if has_batches or prepared.settings.mode == "batch":
                from llmbatch.engine.batches import BatchLane  # brings in the SDK, which is slow to import

                batch_lane = BatchLane(pipeline)
            pipeline.scheduler.more_to_come = feed is not None
            pipeline.scheduler.add(prepared.take_queued())
            chores = [self._keep_writing, self._keep_watch, *([feed] if feed else [])]
            tasks = [asyncio.create_task(self._guarded(chore, pipeline)) for chore in chores]
            try:
                if batch_lane:
                    await batch_lane.run()
                await Dispatcher(pipeline).run()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                await pipeline.routes.close()
        if stop := pipeline.budgets.tenant_stop():
            halt.stop(stop)
        learned = [
            (m.place.server.name, m.model, m.governor.rpm, m.governor.tpm)
            for m in pipeline.routes.all_members()
        ]
        record_limits(prepared.state, pipeline.job_number, learned)

    async def _guarded(self, chore: Feed, pipeline: Pipeline) -> None:
        with self._halt.catching(self._prepared.state.folder):
            await chore(pipeline)

    async def _keep_writing(self, _: Pipeline) -> None:
        while not self._halt.storage_failed:
            await self._write(to_the_end=False, skip_gaps=False)
            await asyncio.sleep(WRITE_SECONDS)

    async def _write(self, *, to_the_end: bool, skip_gaps: bool) -> None:
        while True:
            while self._sink.is_full:
                await asyncio.sleep(0.002)
            before = self._written
            rows, self._written = self._prepared.worklist.finished(before, WRITE_BYTES, skip_gaps)
            if self._written == before:
                return
            self._sink.write(list(map(self._renderer.line, rows)))
            if not to_the_end:
                await asyncio.sleep(0)

    async def _keep_watch(self, pipeline: Pipeline) -> None:
        saved_at, has_explained = time.monotonic(), False
        while True:
            if self._halt.is_interrupted and pipeline.progress.in_flight and not has_explained:
                has_explained = True
                self._listener.noted(LANDING)
            self._note_limits(pipeline)
            self._halt.watch_time(pipeline.settings.time_limit, 1.5 * pipeline.slowest_reply + REPORT_SECONDS)
            pipeline.commons.watch(self._listener, self._halt)
            self._listener.progressed(pipeline.progress)
            if time.monotonic() - saved_at >= SAVE_SECONDS and not self._halt.storage_failed:
                saved_at = time.monotonic()
                self._save()
            await asyncio.sleep(REPORT_SECONDS)

    def _note_limits(self, pipeline: Pipeline) -> None:
        settings, progress = pipeline.settings, pipeline.progress
        governors = [member.governor for member in pipeline.routes.all_members() if member.is_up]
        progress.rpm_limit = min(
            filter(None, (settings.rpm, sum(g.rpm or 0 for g in governors))), default=None
        )
        progress.tpm_limit = min(
            filter(None, (settings.tpm, sum(g.tpm or 0 for g in governors))), default=None
        )

    def _save(self, summary: Summary | None = None) -> None:
        save_job(self._prepared.state, self._prepared.job, self._prepared.progress, summary)


def save_job(state: State, job: Job, progress: Progress, summary: Summary | None = None) -> int:
    job.state = "running" if summary is None else "stopped" if summary.stop else "finished"
    job.rows, job.done, job.failed = progress.rows, progress.done, progress.failed
    job.note = summary.stop.message if summary and summary.stop else ""
    if summary and summary.statuses:
        job.done = sum(summary.statuses.values())
        job.failed = job.done - summary.ok
    return jobs.save(state, job)


def cache_miss(rows: int) -> Stop:
    return Stop("cache_miss", f"--cache-only: no answer is stored for {counted(rows, 'row')}.")


def _listening(prepared: Preparation, stack: ExitStack) -> Pool:
    if not prepared.settings.simulate:
        return prepared.pool
    from llmbatch.simulator import Behaviour, spawn

    lifelike = Behaviour(
        rpm=6000, burst=0.5, latency=0.25, spread=0.4, faults=0.02, batch_seconds=2, record=False
    )
    return prepared.pool.at(stack.enter_context(spawn(lifelike)))
