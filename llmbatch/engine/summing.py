"""Sums a job up once it has ended."""

import time
from collections import Counter
from collections.abc import Sequence

from llmbatch import jsonio
from llmbatch.engine.events import Cause, Summary
from llmbatch.engine.halt import Halt
from llmbatch.engine.preparation import Preparation
from llmbatch.providers.wires import Status
from llmbatch.store import ledger
from llmbatch.store.worklist import Tally, Worklist


def sum_up(prepared: Preparation, halt: Halt, output: str, seconds: float) -> Summary:
    job, state = prepared.job, prepared.state
    assert job.id is not None
    tallies: Sequence[Tally] = ()
    spend = ledger.Spend(known_cost_usd=prepared.progress.spent)
    if not halt.storage_failed:
        with halt.catching(state.folder):
            tallies = prepared.worklist.tally()
            ledger.record_reuse(state, job.id, _reuse(prepared, job.id, tallies))
            spend = ledger.spend_in(state, ledger.Scope(job.id))
    statuses: Counter[str] = Counter()
    for tally in tallies:
        statuses[tally.status] += tally.rows
    repeats = [t for t in tallies if t.repeats and t.bought and t.status != Status.ERROR]
    return Summary(
        job.id,
        output,
        job.simulated,
        prepared.progress.rows,
        seconds,
        spend,
        dict(statuses),
        _causes(prepared.worklist, tallies),
        min((tally.oldest_at for tally in tallies if not tally.bought), default=None),
        sum(tally.rows for tally in repeats),
        sum(tally.worth or 0 for tally in repeats),
        max(prepared.intake.survey.caps, default=0),
        halt.reason,
    )


def _reuse(prepared: Preparation, job: int, tallies: Sequence[Tally]) -> list[ledger.Reused]:
    lanes: dict[int, list[float]] = {}
    for tally in tallies:
        if tally.status != Status.ERROR and (tally.follows or not tally.bought):
            sums = lanes.setdefault(tally.lane, [0, 0.0, 0, 0.0])
            column = 2 if tally.follows else 0
            sums[column] += tally.rows
            sums[column + 1] += tally.worth or 0
    names = prepared.intake.survey.lanes
    return [
        ledger.Reused._make((job, time.time(), names[lane].model, names[lane].tenant, *sums))
        for lane, sums in lanes.items()
    ]


def _causes(worklist: Worklist, tallies: Sequence[Tally]) -> list[Cause]:
    groups: dict[tuple[str, str | None], list[Tally]] = {}
    for tally in tallies:
        if tally.status != Status.OK:
            groups.setdefault((tally.status, tally.code), []).append(tally)
    causes = []
    for (status, _), parts in groups.items():
        line, result = worklist.example(min(part.first for part in parts))
        error = jsonio.loads(result)["error"]
        causes.append(
            Cause(status, error["code"], sum(part.rows for part in parts), line, str(error["message"]))
        )
    return sorted(causes, key=lambda cause: -cause.rows)
