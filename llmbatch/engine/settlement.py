"""Turns what came back into answers, ledger entries and rows to ask again, and commits them together."""

import time
from collections import deque
from collections.abc import Sequence

from llmbatch.engine import billing, reading
from llmbatch.engine.events import Listener, Progress
from llmbatch.engine.forms import Form
from llmbatch.engine.halt import Halt, Stop
from llmbatch.engine.reading import Reading
from llmbatch.engine.routes import Member
from llmbatch.engine.scheduler import Scheduler
from llmbatch.engine.work import Row
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.wires import Completion, Status, Usage
from llmbatch.rows.results import answer_json, error_json
from llmbatch.settings import Settings
from llmbatch.store.journal import ANSWERED, Answer, Attempt, Journal
from llmbatch.store.worklist import Outcome, Worklist

RECENT_ROWS, NEARLY_ALL = 50, 48
MOST_MISSES = 20  # more than the halvings of the largest pack
NO_USAGE = Usage()

# The start of a ledger entry: id, job, time, server, model, tenant, mode, rows.
Heading = tuple[int | None, int, float, str, str, str, str, int]


class Settlement:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        worklist: Worklist,
        scheduler: Scheduler,
        progress: Progress,
        listener: Listener,
        halt: Halt,
        *,
        raw: bool,
        guard_health: bool,
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._worklist = worklist
        self._scheduler = scheduler
        self._progress = progress
        self._listener = listener
        self._halt = halt
        self._raw = raw
        self._guard_health = guard_health
        self._recent: deque[bool] = deque(maxlen=RECENT_ROWS)
        self._answers: list[Answer] = []
        self._attempts: list[Attempt] = []
        self._outcomes: list[Outcome] = []
        self._returning: list[Row] = []
        self._batch_lines: list[tuple[int, int]] = []

    def answered(
        self,
        heading: Heading,
        rows: Sequence[Row],
        completion: Completion,
        member: Member,
        form: Form | None,
        latency: float | None,
        reserved: float,
    ) -> float:
        """Returns what counts against the spend cap."""
        readings = reading.read(rows, completion, form)
        cost, *savings = billing.bill(
            rows, readings, completion, member.prices, member.model, heading[6], form
        )
        billing.share_out(rows, cost, completion.usage)
        answers = 0
        for row, found in zip(rows, readings, strict=True):
            if found:
                answers += 1
                self._keep(heading[1], row, found, completion, member)
        if answers < len(rows):
            unanswered = [row for row, found in zip(rows, readings, strict=True) if not found]
            self.ask_again(unanswered, split=not answers)

        usage, progress = completion.usage or NO_USAGE, self._progress
        unconfirmed = reserved if cost is None and reserved else None
        self._attempts.append(
            Attempt._make(
                (*heading, ANSWERED, None, latency, cost, unconfirmed, answers, *usage[:5], *savings)
            )
        )
        progress.requests += 1
        progress.tokens += usage.input_tokens + usage.output_tokens
        if cost is None:
            progress.unpriced = True
            return reserved
        progress.spent += cost
        return cost

    def failed(self, heading: Heading, failure: Failure, latency: float | None, at_most: float) -> float:
        """Enters an attempt that brought no answer. Returns what counts against the spend cap."""
        unconfirmed = at_most if failure.maybe_billed else None
        self._attempts.append(
            Attempt(*heading, failure.kind.value, str(failure.code), latency, 0.0, unconfirmed)
        )
        return unconfirmed or 0.0

    def give_up(self, rows: Sequence[Row], failure: Failure) -> None:
        """A call has failed for good. A pack is split, until the row at fault stands alone."""
        if len(rows) > 1:
            self.ask_again(rows, split=True)
            return
        row, code = rows[0], str(failure.code)
        result = error_json(code, failure.message, row.request.model)
        self._finish(
            row, (row.number, Status.ERROR, code, True, row.cost, 0, result, None, None), failure.message
        )

    def ask_again(self, rows: Sequence[Row], *, split: bool) -> None:
        for row in rows:
            if split and len(rows) > 1:
                row.pack_limit = (len(rows) + 1) // 2
            else:
                row.misses += 1
            if row.misses >= min(self._settings.max_attempts + reading.CORRECTIONS, MOST_MISSES):
                self.give_up(
                    [row], Failure(Kind.ROW, Code.BAD_REPLY, "The replies held no answer for this row.")
                )
            else:
                self.put_back(row)

    def put_back(self, row: Row) -> None:
        if row.number:
            self._returning.append(row)

    def collected(self, batch: int, line: int) -> None:
        self._batch_lines.append((batch, line))

    def commit(self) -> None:
        answers, attempts, outcomes, returning = (
            self._answers,
            self._attempts,
            self._outcomes,
            self._returning,
        )
        batch_lines = self._batch_lines
        self._answers, self._attempts, self._outcomes, self._returning, self._batch_lines = [], [], [], [], []
        if attempts or batch_lines:
            self._journal.commit(answers, attempts, batch_lines)
            self._listener.attempted(attempts)
        if outcomes:
            self._worklist.finish(outcomes)
        for row in returning:
            self._scheduler.put_back(row)

    def _keep(self, job: int, row: Row, found: Reading, completion: Completion, member: Member) -> None:
        fallback, now, status = member.place.fallback, time.time(), found.status
        usage = completion.usage and {"input_tokens": row.input_tokens, "output_tokens": row.output_tokens}
        extras = (found.extras or {}) | {"fallback": True} if fallback else found.extras
        model = completion.reply.get("model") or member.model
        result = answer_json(status, found.output, found.error, model, found.finish_reason, usage, extras)
        reply, vector, cost = found.reply, found.vector, row.cost
        self._answers.append(
            Answer(
                row.key,
                row.sample,
                row.request.cap,
                job,
                now,
                not fallback,
                status,
                cost,
                result,
                reply,
                vector,
            )
        )
        outcome = (row.number, status, None, True, cost, now, result, reply if self._raw else None, vector)
        self._finish(
            row, outcome, found.error["message"] if found.error and status == Status.INVALID else None
        )

    def _finish(self, row: Row, outcome: Outcome, trouble: str | None) -> None:
        if not row.number:
            return
        self._outcomes.append(outcome)
        progress = self._progress
        progress.waiting -= 1
        progress.settled += 1
        progress.failed += outcome[1] != Status.OK
        self._recent.append(trouble is not None)
        if (
            trouble
            and self._guard_health
            and sum(self._recent) >= NEARLY_ALL
            and progress.waiting > RECENT_ROWS
        ):
            message = f"Nearly every recent row has failed. The last: {trouble}"
            self._halt.stop(Stop("failing_rows", message, "--keep-going"))
