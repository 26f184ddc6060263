"""Takes a batch's calls off the worklist's hands, and settles them when they come back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from llmbatch import jsonio
from llmbatch.engine.batches.receipts import receipt, rows_of
from llmbatch.engine.forms import Form
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.recovery import stop_for
from llmbatch.engine.work import Row
from llmbatch.providers.failures import Failure, Kind
from llmbatch.providers.wires import Completion
from llmbatch.store import batches
from llmbatch.store.batches import Batch, BatchCall

ROWS_A_COMMIT = 500


class Collector:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._settlement = pipeline.settlement

    def attach(self, batch: Batch) -> None:
        """Finds the rows of an earlier process's batch in today's input, by key, and keeps them from being sent."""
        pipeline = self._pipeline
        for page in batches.pages_of_calls(pipeline.state, batch):
            for call in page:
                pipeline.budgets.reserve(call.tenant, call.reserved_usd)
            self._rewrite(batch, page, self._found_again)

    def detach(self, batch: Batch) -> None:
        """Frees a batch's rows to be sent again, while whatever it still answers will be stored."""

        def freed(row: Row) -> Row:
            self._settlement.put_back(row)
            return replace(row, number=0)

        for page in batches.pages_of_calls(self._pipeline.state, batch):
            self._rewrite(batch, page, freed)
            self._settlement.commit()

    def settle(
        self, batch: Batch, outcomes: Iterable[tuple[int, Completion | Failure | None]]
    ) -> Iterator[None]:
        """Yields after each commit. A line that has been settled before is passed over."""
        pipeline = self._pipeline
        form = pipeline.form
        if batch.schema != (form.text if form else None):
            form = Form(jsonio.loads(batch.schema)) if batch.schema else None
        uncommitted: set[int] = set()
        rows = 0
        for line, outcome in outcomes:
            if (
                outcome is None
                or line in uncommitted
                or not (call := batches.call(pipeline.state, batch, line))
            ):
                continue
            uncommitted.add(line)
            rows += self._settle(batch, call, outcome, form)
            if rows >= ROWS_A_COMMIT:
                self._settlement.commit()
                uncommitted, rows = set(), 0
                yield
        self._settlement.commit()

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
        heading = (
            None,
            batch.job,
            pipeline.clock(),
            batch.server,
            member.model,
            call.tenant,
            "batch",
            len(rows),
        )
        if isinstance(outcome, Completion):
            self._done(
                call, settlement.answered(heading, rows, outcome, member, form, None, call.reserved_usd)
            )
            return len(rows)
        self._done(call, settlement.failed(heading, outcome, None, call.reserved_usd))
        if outcome.kind is Kind.JOB and not pipeline.settings.keep_going:
            pipeline.halt.stop(stop_for(member, outcome))
            for row in rows:
                settlement.put_back(row)
        elif outcome.kind in (Kind.ROW, Kind.JOB) or rows[0].misses + 1 >= pipeline.settings.max_attempts:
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

    def _rewrite(self, batch: Batch, calls: list[BatchCall], change: Callable[[Row], Row]) -> None:
        changed = [call._replace(rows=receipt(list(map(change, rows_of(batch, call))))) for call in calls]
        batches.save_calls(self._pipeline.state, changed)
