"""A trial is one job: the sample, answered at one pack size. Size 1 asks each row alone, twice."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from llmbatch.advice.planning.rehearsal import rehearse
from llmbatch.advice.planning.ways import Way, way_of
from llmbatch.advice.tuning.sampling import Sample
from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.execution import Execution
from llmbatch.engine.halt import Halt
from llmbatch.engine.packing import Packer
from llmbatch.engine.preparation import Preparation, prepare_fileless
from llmbatch.engine.work import Row
from llmbatch.jsonio import Json
from llmbatch.rows.records import parse_fields
from llmbatch.settings import Choices
from llmbatch.store import jobs, ledger
from llmbatch.store.provenance import Effort, effort_behind
from llmbatch.store.state import State

ALONE = 1
FULL_ENOUGH = 0.75


@dataclass(frozen=True)
class Trial:
    size: int
    packs: list[list[int]]  # rows, counted from 0, as they travel when none is cached and none fails
    keys: list[bytes]
    forecast: Way

    @property
    def fills(self) -> bool:
        """Whether the average row is in a pack of nearly this size. If not, the trial says nothing of it."""
        return sum(len(pack) ** 2 for pack in self.packs) >= FULL_ENOUGH * self.size * len(self.keys)


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    results: list[Json]
    effort: Effort | None


class Collector(list[Json]):
    is_full = False

    def write(self, lines: Sequence[bytes]) -> None:
        self.extend(map(parse_fields, lines))

    def close(self, whole: bool) -> str:
        return jobs.FROM_TUNE


class Bench:
    """Runs one sample's trials, under spend caps that they share."""

    def __init__(self, state: State, choices: Choices, folder: Path, sample: Sample) -> None:
        self._state, self._choices, self._folder, self._sample = state, choices, folder, sample
        self._spent: dict[str, float] = defaultdict(float)  # by tenant

    def draft(self, size: int) -> Trial:
        """Sends nothing. Raises UsageError if the trial could not be run."""
        with self._prepared(size) as prepared:
            settings = prepared.settings
            packs = self._packs(prepared)
            return Trial(
                size,
                [[row.number for row in pack] for pack in packs],
                [row.key for pack in packs for row in pack],
                way_of(settings.mode, rehearse(prepared, Listener()), settings),
            )

    async def run(self, trial: Trial, listener: Listener, halt: Halt) -> Outcome:
        results = Collector()
        with self._prepared(trial.size) as prepared:
            summary = await Execution(prepared, results, listener, halt).run()
        if stop := summary.stop:
            if stop.cause == "spend_cap" and not stop.only_tenants:  # it names what was left of the cap
                message = f"The next request could take the trials past --max-cost {self._choices.settings.max_cost:g}."
                summary = replace(summary, stop=replace(stop, message=message))
            return Outcome(summary, results, None)
        for tenant, spend in ledger.spend_by(self._state, "tenant", ledger.Scope(summary.job)).items():
            self._spent[tenant] += spend.known_cost_usd + spend.unconfirmed_usd
        return Outcome(summary, results, effort_behind(self._state, trial.keys))

    @contextmanager
    def _prepared(self, size: int) -> Iterator[Preparation]:
        asking = {"samples": 2} if size == ALONE else {"pack": size}
        with prepare_fileless(
            self._state, jobs.FROM_TUNE, self._within_caps().but(**asking), self._folder
        ) as prepared:
            prepared.shaper.tabular = self._sample.tabular
            records = iter(self._sample.records)
            while prepared.intake.take(records):
                pass
            prepared.look_up()
            if prepared.progress.waiting and not prepared.settings.cache_only:
                prepared.check_can_send()
            yield prepared

    def _within_caps(self) -> Choices:
        settings, spent = self._choices.settings, self._spent
        return self._choices.but(
            max_cost=settings.max_cost and max(0, settings.max_cost - sum(spent.values())),
            tenants={
                tenant: {**own, "max_cost": own["max_cost"] - spent[tenant]} if "max_cost" in own else own
                for tenant, own in (settings.tenants or {}).items()
            },
        )

    def _packs(self, prepared: Preparation) -> list[list[Row]]:
        shaper, packs = prepared.shaper, []
        packers: dict[tuple[str, str], Packer] = defaultdict(lambda: Packer(prepared.settings.pack))
        for number, record in enumerate(self._sample.records):
            request, (tenant, _) = shaper.request(record.fields), shaper.turn(record.fields)
            row = Row(number, 0, 0, prepared.keys.of(request)[0], 1, request, 0)
            packs += packers[tenant, request.model].add(row, 0)
        return packs + [pack for packer in packers.values() for pack in packer.flush(math.inf)]
