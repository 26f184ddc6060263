"""A trial is one job: the sample, answered at one pack size. Size 1 asks each row alone, twice."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from llmbatch.advice.tuning.sampling import Sample
from llmbatch.engine.budgets import worst_case
from llmbatch.engine.composing import compose
from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.execution import Execution
from llmbatch.engine.halt import Halt
from llmbatch.engine.packing import Packer
from llmbatch.engine.preparation import Preparation
from llmbatch.engine.work import Call, Row
from llmbatch.jsonio import Json
from llmbatch.limits.tokens import TokenEstimate
from llmbatch.providers.dialects import Dialect
from llmbatch.rows.records import parse_fields
from llmbatch.store.provenance import Effort, effort_behind

ALONE = 1
FULL_ENOUGH = 0.75


@dataclass(frozen=True)
class Forecast:
    requests: float
    prompts_usd: float | None
    at_most_usd: float | None  # if nothing has to be asked again


class Trial:
    is_full = False  # as a sink

    def __init__(self, size: int, prepared: Preparation, sample: Sample) -> None:
        self.size, self.prepared = size, prepared
        self.results: list[Json] = []
        prepared.shaper.tabular = sample.tabular
        records = iter(sample.records)
        while prepared.intake.take(records):
            pass
        prepared.look_up()
        self._records = sample.records

    @cached_property
    def calls(self) -> list[Call]:
        """The requests that the sample makes when none is cached and none fails. Rows count from 0."""
        shaper, keys = self.prepared.shaper, self.prepared.keys
        packers: dict[tuple[str, str], Packer] = defaultdict(lambda: Packer(self.prepared.settings.pack))
        packs = []
        for number, record in enumerate(self._records):
            request, (tenant, _) = shaper.request(record.fields), shaper.turn(record.fields)
            row = Row(number, 0, 0, keys.of(request)[0], 1, request, 0)
            packs += packers[tenant, request.model].add(row, 0)
        packs += [pack for packer in packers.values() for pack in packer.flush(math.inf)]
        return [Call(rows, "") for rows in packs]

    @property
    def packs(self) -> list[list[int]]:
        return [[row.number for row in call.rows] for call in self.calls]

    @property
    def fills(self) -> bool:
        """Whether the average row is in a pack of nearly this size. If not, the trial says nothing of it."""
        return sum(len(pack) ** 2 for pack in self.packs) >= FULL_ENOUGH * self.size * len(
            self._records
        ) and (self.size == ALONE or len(self.calls) < len(self._records))

    def forecast(self) -> Forecast:
        prepared, place = self.prepared, self.prepared.pool.places[0]
        uncached = prepared.progress.waiting / len(self._records)
        prompts = at_most = 0.0
        for call in self.calls if uncached else ():
            price = prepared.prices[place.server.name].price(place.model or call.request.model)
            if price is None:
                return Forecast(uncached * len(self.calls), None, None)
            payload = compose(call, Dialect(place.server.preset, place.model, price, None), prepared.form)
            prompts += price.at_most(round(TokenEstimate().cost(payload.demand)[2]), 0)
            at_most += worst_case(price, payload) if payload.demand.output_cap else math.inf
        return Forecast(
            uncached * len(self.calls), uncached * prompts, uncached * at_most if at_most < math.inf else None
        )

    async def run(self, spent: dict[str, float], listener: Listener, halt: Halt, began: float) -> Summary:
        """`spent` is what earlier trials used, by tenant, of the caps that they all share."""
        settings = self.prepared.settings
        self.prepared.settings = replace(
            settings,
            max_cost=settings.max_cost and max(0, settings.max_cost - sum(spent.values())),
            tenants={
                tenant: {**own, "max_cost": own["max_cost"] - spent.get(tenant, 0)}
                if "max_cost" in own
                else own
                for tenant, own in (settings.tenants or {}).items()
            },
        )
        return await Execution(self.prepared, self, listener, halt, began).run()

    def effort(self) -> Effort | None:
        return effort_behind(self.prepared.state, [row.key for call in self.calls for row in call.rows])

    def write(self, lines: Sequence[bytes]) -> None:
        self.results += map(parse_fields, lines)

    def close(self, whole: bool) -> str:
        return self.prepared.job.output
