"""A job over many files: every one is checked, then each is answered, by a Ray task of its own."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError, TaskCancelledError

from llmbatch.cluster.crew import Crew
from llmbatch.cluster.relay import open_mailbox
from llmbatch.cluster.session import connected
from llmbatch.cluster.shards import Checked, Shard, check_shard, find_shards, run_shard
from llmbatch.cluster.totals import total_progress, total_summary
from llmbatch.engine import levels
from llmbatch.engine.events import Briefing, Listener, Progress, Summary
from llmbatch.engine.execution import REPORT_SECONDS, save_job
from llmbatch.engine.file_jobs import Order
from llmbatch.engine.halt import Halt, Interrupted, Stop
from llmbatch.errors import LlmbatchError, StoppedError, UsageError
from llmbatch.providers.pools import pool_for
from llmbatch.rows.output import Output
from llmbatch.settings import Choices
from llmbatch.store import jobs, ledger, shard_ledgers
from llmbatch.store.jobs import Job
from llmbatch.store.state import State, exclusive, open_state

TASK_RETRIES = 5
CLOSING_SECONDS = 5  # for a stop to reach the workers, and their ledgers the driver


def order_shards(pattern: str, choices: Choices) -> Order:
    """The unfinished job with this pattern and folder, or else a new one."""
    settings = choices.settings
    if settings.output in (None, "-") or Path(settings.output or "").is_file():
        raise UsageError("With --ray each input file gets a file of results. Name a folder for them with -o.")
    source, results = (
        str(Path(glob.escape(str(Path.cwd())), Path(pattern).expanduser())),
        str(Path(settings.output or "").resolve()),
    )
    with open_state(Path(settings.state_dir)) as state:
        job = jobs.unfinished(state, source, results, settings.simulate)
    return Order(job or Job(source, results, settings.simulate), choices)


async def run_shards(order: Order, listener: Listener, halt: Halt) -> Summary:
    settings, shards = order.choices.settings, find_shards(order)
    with open_state(Path(settings.state_dir)) as state, ExitStack() as stack:
        stack.enter_context(exclusive(jobs.lock_of(state, order.job), "This job is running already."))
        folder_lock = state.scratch(order.job.output).with_suffix(".lock")
        stack.enter_context(exclusive(folder_lock, f"Another job is writing {order.job.output}."))
        folders = [shard.state_dir for shard in shards]
        # An earlier driver may have died before it could.
        shard_ledgers.absorb(state, order.job.id or 0, folders)
        return Driver(order, state, levels.watched(listener, settings, state), halt, stack).run(shards)


class Driver:
    def __init__(self, order: Order, state: State, listener: Listener, halt: Halt, stack: ExitStack) -> None:
        self._order, self._job, self._settings = order, order.job, order.choices.settings
        self._state, self._listener, self._halt = state, listener, halt
        spent = ledger.spend_by(state, "tenant", ledger.Scope(self._job.id or 0))
        self._spent_before = ledger.total(spent.values()).known_cost_usd
        self._crew = Crew.muster(f"{self._job.created_at!r} {self._job.output}", order.choices, spent)
        stack.enter_context(connected(self._settings.ray or ""))
        self._progress: dict[str, Progress] = {}
        self._slowest_reply = 0.0
        self._begun: set[str] = set()

    def run(self, shards: Sequence[Shard]) -> Summary:
        job, state, halt = self._job, self._state, self._halt
        checked = self._check(shards)
        number = self._begin(checked)
        try:
            summaries = self._answer(list(checked))
        finally:
            shard_ledgers.absorb(state, number, [shard.state_dir for shard in checked])
        if len(summaries) == len(checked) and not any(summary.stop for summary in summaries.values()):
            halt.reason = None  # it came too late to leave anything undone
        seconds, spend = halt.seconds, ledger.spend_in(state, ledger.Scope(number))
        whole = Summary(
            number, job.output, job.simulated, self._total().rows, seconds, spend, stop=halt.reason
        )
        summary = levels.judge(total_summary(whole, summaries), self._settings, state, self._listener)
        save_job(state, job, self._total(), summary)
        return summary

    def _check(self, shards: Sequence[Shard]) -> dict[Shard, Checked]:
        checked: dict[Shard, Checked] = {}
        if left := self._settings.limit:  # where one shard's share ends depends on those before it
            for shard in shards:
                checked |= self._check_all([replace(shard, limit=left)])
                if not (left := self._settings.limit - sum(found.records for found in checked.values())):
                    break
            return checked
        return self._check_all(shards)

    def _check_all(self, shards: Sequence[Shard]) -> dict[Shard, Checked]:
        checked: dict[Shard, Checked] = {}

        def meanwhile() -> None:
            self._listener.checking(sum(found.records for found in checked.values()))
            self._halt.watch_time(self._settings.time_limit, 0)
            if self._halt.reason:
                raise Interrupted(self._halt.reason)

        for shard, task in self._each(check_shard, shards, meanwhile):
            checked[shard] = _outcome(task, shard.input)
        return {shard: checked[shard] for shard in shards}

    def _begin(self, checked: dict[Shard, Checked]) -> int:
        job, resumed, parts = self._job, self._job.id is not None, checked.values()
        self._progress = {str(shard.input): found.progress for shard, found in checked.items()}
        job.settings, total = self._order.choices.to_store(), self._total()
        number = save_job(self._state, job, total)
        models = sorted({model for part in parts for model in part.models})
        ignored = sorted({name for part in parts for name in part.ignored_fields})
        server = pool_for(self._settings).name
        self._listener.started(Briefing.of(job, resumed, total, server, models, ignored))
        for shard in () if resumed else checked:
            Output(str(shard.output)).set_aside()
        return number

    def _answer(self, shards: Sequence[Shard]) -> dict[Path, Summary]:
        mailbox = open_mailbox()
        summaries = {}
        for shard, task in self._each(run_shard, shards, lambda: self._hear(mailbox), mailbox):
            try:
                summary = _outcome(task, shard.input)
            except LlmbatchError as error:
                self._halt.stop(Stop("worker", str(error)))
                continue
            if summary:
                summaries[shard.input] = summary
                if summary.stop and not summary.stop.only_tenants:
                    self._halt.stop(summary.stop)
        for stop in filter(None, (summary.stop for summary in summaries.values())):
            self._halt.stop(stop)
        self._hear(mailbox)
        return summaries

    def _each(
        self, work: Callable[..., Any], shards: Sequence[Shard], meanwhile: Callable[[], None], *more: Any
    ) -> Iterator[tuple[Shard, Any]]:
        """Each shard with its task, as they end."""
        start = ray.remote(work).options(max_retries=TASK_RETRIES).remote
        tasks = {start(shard, self._order, self._crew, *more): shard for shard in shards}
        try:
            while tasks:
                meanwhile()
                for task, shard in tasks.items() if self._halt.reason else ():
                    if str(shard.input) not in self._begun:  # it may never get a turn in which to notice
                        self._begun.add(str(shard.input))
                        ray.cancel(task)
                for task in ray.wait(list(tasks), num_returns=len(tasks), timeout=REPORT_SECONDS)[0]:
                    yield tasks.pop(task), task
        finally:
            for task in tasks:
                ray.cancel(task, force=True)

    def _hear(self, mailbox: Any) -> None:
        halt, listener = self._halt, self._listener
        halt.watch_time(self._settings.time_limit, 1.5 * self._slowest_reply + 1, CLOSING_SECONDS)
        news = _outcome(mailbox.collect.remote(halt.reason, halt.abandon), "the job")
        self._begun |= news.begun
        self._progress |= news.progress
        self._slowest_reply = max([self._slowest_reply, *(attempt.latency or 0 for attempt in news.attempts)])
        listener.attempted(news.attempts)
        for note in dict.fromkeys(news.notes):
            listener.noted(note)
        listener.progressed(total := self._total())
        save_job(self._state, self._job, total)

    def _total(self) -> Progress:
        return total_progress(self._progress.values(), self._spent_before)


def _outcome(task: Any, subject: object) -> Any:
    try:
        return ray.get(task)
    except TaskCancelledError:
        return None
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise StoppedError(f"Ray could not finish {subject}: {str(error).splitlines()[0]}") from error
