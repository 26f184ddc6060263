"""The parts that the online and the batch lanes share while a job runs."""

import asyncio
import time

from llmbatch.engine.budgets import Budgets
from llmbatch.engine.events import Listener
from llmbatch.engine.halt import Halt
from llmbatch.engine.intake import INVALID_ROW
from llmbatch.engine.preparation import Preparation
from llmbatch.engine.routes import Routes, attempt_timeout
from llmbatch.engine.scheduler import Scheduler
from llmbatch.engine.settlement import Settlement
from llmbatch.engine.work import Row
from llmbatch.errors import RowError
from llmbatch.providers.failures import Failure, Kind
from llmbatch.providers.pools import Pool
from llmbatch.rows.records import parse_fields
from llmbatch.rows.shapes import Request
from llmbatch.store import ledger
from llmbatch.store.journal import Journal
from llmbatch.store.worklist import Queued


class Pipeline:
    def __init__(
        self, prepared: Preparation, pool: Pool, journal: Journal, listener: Listener, halt: Halt
    ) -> None:
        assert prepared.job.id is not None
        settings = self.settings = prepared.settings
        self.job, self.job_number = prepared.job, prepared.job.id
        self.state, self.worklist, self.journal = prepared.state, prepared.worklist, journal
        self.form, self.progress = prepared.form, prepared.progress
        self.listener, self.halt = listener, halt
        self.pool, self.survey = pool, prepared.intake.survey
        self.woken = asyncio.Event()
        self.slowest_reply = 0.0
        self._prepared = prepared

        spent = ledger.spend_by(self.state, "tenant", ledger.Scope(self.job_number))
        self.progress.spent = self.progress.spent_before = ledger.total(spent.values()).known_cost_usd
        self.budgets = Budgets(settings, spent)
        self.commons = prepared.commons
        self.commons.share_caps(self.budgets, attempt_timeout(settings))
        self.routes = Routes(pool, settings, prepared.prices, self.commons)
        self.scheduler = Scheduler(
            self.worklist, self.survey.lanes, self._load, settings.pack, settings.pack_window
        )
        self.settlement = Settlement(
            settings,
            journal,
            self.worklist,
            self.scheduler,
            self.progress,
            listener,
            halt,
            raw=prepared.raw,
            # What is left of a finished job are its failures, so there a run of them is no surprise.
            guard_health=not (settings.keep_going or prepared.had_finished),
        )

    @staticmethod
    def clock() -> float:
        """The wall clock, by which batches and deadlines go."""
        return time.time()

    def _load(self, lane: int, queued: Queued) -> Row | None:
        """Shapes the record a second time: that is cheaper than keeping every request on disk too."""
        rank, number, key, sample, history, record = queued
        try:
            request = self._prepared.shaper.request(parse_fields(record))
            if request.attachments and self._prepared.keys.of(request)[0] != key:
                raise RowError("an attachment changed while the job was running")
        except RowError as error:
            unshaped = Request(self._prepared.shaper.wire, self.survey.lanes[lane].model, {})
            row = Row(number, lane, rank, key, sample, unshaped, 0)
            self.settlement.give_up([row], Failure(Kind.ROW, INVALID_ROW, str(error)))
            return None
        row = Row(number, lane, rank, key, sample, request, len(record))
        if history:
            row.recall(history)
        return row
