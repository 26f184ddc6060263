"""Takes a batch's calls off the worklist's hands, and settles them when they come back."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from llmbatch import jsonio
from llmbatch.engine.batches.receipts import receipt, rows_of
from llmbatch.engine.forms import Form
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.recovery import stop_for
from llmbatch.engine.work import Row
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.wires import Completion
from llmbatch.store import batches
from llmbatch.store.batches import Batch, BatchCall

ROWS_A_COMMIT = 500
OLD_CAP = b'"max_tokens":'  # stands for a request that is not kept, when a refusal may be of this name


class Collector:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._settlement = pipeline.settlement

    def attach(self, batch: Batch) -> int:
        """Finds the rows of an earlier process's batch in today's input, by key, and keeps them from being sent.

        Returns how many it found.
        """
        pipeline, found = self._pipeline, 0
        for page in batches.pages_of_calls(pipeline.state, batch):
            for call in page:
                pipeline.budgets.reserve(call.tenant, call.reserved_usd)
            found += self._rewrite(batch, page, self._found_again)
        return found

    def detach(self, batch: Batch) -> None:
        """Frees a batch's rows to be sent again, while whatever it still answers will be stored."""

        def freed(row: Row) -> Row:
            self._settlement.put_back(row)
            return replace(row, number=0)

        for page in batches.pages_of_calls(self._pipeline.state, batch):
            self._rewrite(batch, page, freed)
            self._settlement.commit()

    async def settle(self, batch: Batch, outcomes: Iterable[tuple[int, Completion | Failure]]) -> int:
        """Returns how many rows it settled. A line that has been settled before is passed over."""
        pipeline, form = self._pipeline, self._pipeline.form
        if batch.schema != (form.text if form else None):
            form = Form(jsonio.loads(batch.schema)) if batch.schema else None
        uncommitted: set[int] = set()
        rows = committed = 0
        for line, outcome in outcomes:
            if line in uncommitted or not (call := batches.call(pipeline.state, batch, line)):
                continue
            uncommitted.add(line)
            rows += self._settle(batch, call, outcome, form)
            if rows - committed >= ROWS_A_COMMIT:
                self._settlement.commit()
                uncommitted, committed = set(), rows
                await asyncio.sleep(0)
        self._settlement.commit()
        return rows

    def release(self, batch: Batch, *, as_miss: bool) -> None:
        """Sends the calls that are still in the batch back to the queue."""
        for page in batches.pages_of_calls(self._pipeline.state, batch):
            for call in page:
                rows = rows_of(batch, call)
                if as_miss:
                    self._settlement.ask_again(rows, split=False)
                else:
                    for row in rows:
                        self._settlement.put_back(row)
                self._done(call, 0)
            self._settlement.commit()

    def _settle(self, batch: Batch, call: BatchCall, outcome: Completion | Failure, form: Form | None) -> int:
        pipeline, settlement, rows = self._pipeline, self._settlement, rows_of(batch, call)
        member = pipeline.routes.members(batch.model)[0]
        job, now = batch.job, pipeline.clock()
        heading = (None, job, now, batch.server, member.model, call.tenant, "batch", len(rows))
        if isinstance(outcome, Completion):
            self._done(
                call, settlement.answered(heading, rows, outcome, member, form, None, call.reserved_usd)
            )
            return len(rows)
        self._done(call, settlement.failed(heading, outcome, None, call.reserved_usd))
        hopeless = outcome.kind in (Kind.ROW, Kind.JOB) and not member.dialect.learn_cap_field(
            outcome, OLD_CAP
        )
        skipped = outcome.code == Code.UNKNOWN_MODEL and pipeline.settings.keep_going
        if outcome.kind is Kind.JOB and not skipped:
            pipeline.halt.stop(stop_for(member, outcome))
            for row in rows:
                settlement.put_back(row)
        elif hopeless or rows[0].misses + 1 >= pipeline.settings.max_attempts:
            settlement.give_up(rows, outcome)
        else:
            pipeline.progress.retries += 1
            settlement.ask_again(rows, split=False)
        return len(rows)

    def _done(self, call: BatchCall, cost: float) -> None:
        self._pipeline.budgets.settle(call.tenant, call.reserved_usd, cost)
        self._settlement.collected(call.batch, call.line)

    def _found_again(self, row: Row) -> Row:
        worklist = self._pipeline.worklist
        for lane, rank, number in worklist.unanswered_like((row.key, row.sample, row.request.cap)):
            if worklist.withdraw(lane, rank, number):
                return replace(row, number=number, lane=lane, rank=rank)
        return replace(row, number=0)

    def _rewrite(self, batch: Batch, calls: list[BatchCall], change: Callable[[Row], Row]) -> int:
        """Returns how many of the rows now stand for a row of the input."""
        changed = {call: list(map(change, rows_of(batch, call))) for call in calls}
        batches.save_calls(
            self._pipeline.state, [call._replace(rows=receipt(rows)) for call, rows in changed.items()]
        )
        return sum(bool(row.number) for rows in changed.values() for row in rows)
