"""The spend caps of a job and of its tenants, and what an attempt may cost at worst."""

import math
from collections.abc import Mapping

from llmbatch.engine.halt import Stop
from llmbatch.engine.work import Payload, Refusal, Scope
from llmbatch.limits.leases import Binds, Wait
from llmbatch.limits.spend import Budget
from llmbatch.providers.prices import Price
from llmbatch.settings import Settings
from llmbatch.store.ledger import Spend, total

TENANT_RECHECK_SECONDS = 0.05
TENANTS_NAMED = 10


class Budgets:
    def __init__(self, settings: Settings, spent_by_tenant: Mapping[str, Spend]) -> None:
        def budget(cap: float, spend: Spend) -> Budget:
            return Budget(cap, spend.known_cost_usd + spend.unconfirmed_usd)

        self.job = (
            None if settings.max_cost is None else budget(settings.max_cost, total(spent_by_tenant.values()))
        )
        self.tenants = {
            tenant: budget(limits["max_cost"], spent_by_tenant.get(tenant, Spend()))
            for tenant, limits in (settings.tenants or {}).items()
            if "max_cost" in limits
        }
        self.any = has_spend_cap(settings)
        self.exhausted_tenants: set[str] = set()

    def refusal(self, tenant: str, worst_case: float, now: float) -> Refusal | None:
        if (own := self.tenants.get(tenant)) and not own.has_room(worst_case):
            if own.could_afford(worst_case):
                return Refusal(Scope.TENANT, Wait(now + TENANT_RECHECK_SECONDS, Binds.SPEND))
            self.exhausted_tenants.add(tenant)
            return Refusal(Scope.TENANT, Wait(math.inf, Binds.SPEND))
        if self.job and not self.job.has_room(worst_case):
            return Refusal(Scope.JOB, Wait(math.inf, Binds.SPEND))
        return None

    def could_afford(self, worst_case: float) -> bool:
        return self.job is None or self.job.could_afford(worst_case)

    def reserve(self, tenant: str, worst_case: float) -> None:
        for budget in (self.job, self.tenants.get(tenant)):
            if budget:
                budget.reserve(worst_case)

    def settle(self, tenant: str, worst_case: float, cost: float) -> None:
        for budget in (self.job, self.tenants.get(tenant)):
            if budget:
                budget.settle(worst_case, cost)

    def job_stop(self) -> Stop:
        assert self.job
        return Stop(
            "spend_cap",
            f"The next request could take the job past its cap of ${self.job.cap:g}.",
            f"--max-cost {2 * self.job.cap or 1:g}",
        )

    def tenant_stop(self) -> Stop | None:
        if not self.exhausted_tenants:
            return None
        names = sorted(self.exhausted_tenants)
        more = f" and {len(names) - TENANTS_NAMED:,} more" if len(names) > TENANTS_NAMED else ""
        return Stop(
            "spend_cap",
            f"These tenants have reached their max_cost: {', '.join(names[:TENANTS_NAMED])}{more}. "
            "Every other row is done. To go on, raise it in llmbatch.toml.",
            only_tenants=True,
        )


def has_spend_cap(settings: Settings) -> bool:
    return settings.max_cost is not None or any(
        "max_cost" in limits for limits in (settings.tenants or {}).values()
    )


def worst_case(price: Price | None, payload: Payload) -> float:
    """0 when nothing bounds it. A job with a spend cap has refused such requests before it began."""
    cap = payload.demand.output_cap
    return price.at_most(payload.most_input_tokens, cap) if price and cap is not None else 0.0
