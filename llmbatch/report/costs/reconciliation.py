"""The organisation's daily charges, beside what the ledger says of the same days."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmbatch.engine.levels import daily_cost, day_of
from llmbatch.jsonio import Json
from llmbatch.providers.organisation import Charged, admin_server, charges
from llmbatch.report.alerts.incidents import Incidents
from llmbatch.report.alerts.receivers import Alert
from llmbatch.report.costs.sheet import Bar, Bars, Sheet, Table
from llmbatch.report.costs.spend import caveats, cost_briefly
from llmbatch.report.words import dollars
from llmbatch.settings import Settings
from llmbatch.store import ledger
from llmbatch.store.ledger import DAY, Scope, Spend, utc
from llmbatch.store.state import State

DAYS_SHOWN = 7
LEVEL = {"level": "max_daily_cost"}
COSTS = ("Organisation", "Ledger", "Difference")
COUNTS = ("Org. requests", "Ledger requests", "Org. tokens", "Ledger tokens")
EXPLANATION = (
    "The difference is spend that this state folder does not know of, such as that of other programs. "
    "The provider's figures can lag."
)


class Comparison(NamedTuple):
    label: str
    charged: Charged
    spend: Spend
    answered: int

    @property
    def difference_usd(self) -> float | None:
        cost = self.spend.cost_usd
        return None if cost is None else round(self.charged.cost_usd - cost, 9) or 0.0

    def record(self) -> Json:
        ours = ("cost_usd", "known_cost_usd", "unconfirmed_usd", "input_tokens", "output_tokens")
        return {
            **{f"organisation_{name}": figure for name, figure in vars(self.charged).items()},
            **{name: getattr(self.spend, name) for name in ours},
            "answered_requests": self.answered,
            "difference_usd": self.difference_usd,
        }

    def cells(self) -> list[str]:
        costs = dollars(self.charged.cost_usd), cost_briefly(self.spend), dollars(self.difference_usd)
        tokens = (side.input_tokens + side.output_tokens for side in (self.charged, self.spend))
        return [self.label, *costs, *(f"{n:,}" for n in (self.charged.requests, self.answered, *tokens))]


def reconcile(state: State, since: float, settings: Settings) -> Sheet:
    """Each day above --max-daily-cost is an incident, and is listed in the sheet's `missed`."""
    server, today = admin_server(), day_of(time.time())
    incidents = Incidents(settings)
    first = min(day_of(since), today) if since else today - (DAYS_SHOWN - 1) * DAY
    scope = Scope(since=first, server=server.name)
    charged = charges(server, first)
    spent, answered = ledger.spend_by(state, "day", scope), ledger.answered_by_day(state, scope)
    days = {
        day: Comparison(utc(day), charged.get(day, Charged()), spent.get(day, Spend()), answered.get(day, 0))
        for day in range(first, today + DAY, DAY)
    }
    missed: dict[str, str] = {}
    if (limit := settings.max_daily_cost) is not None:
        for day, both in days.items():
            if (verdict := daily_cost(day, both.charged.cost_usd, limit, "The organisation's")).missed:
                missed[both.label] = verdict.message
        incidents.concern(server.name)
        _alert(incidents, missed)
    sheet = _sheet(list(days.values()), list(missed.values()))
    sheet.notes += incidents.close()
    return sheet


def _alert(incidents: Incidents, missed: Mapping[str, str]) -> None:
    for day, message in missed.items():
        incidents.open(day, Alert("level_missed", message, LEVEL))
    for day in incidents.others_than(missed):
        message = f"The organisation's spend on {day} is within the level, or is no longer watched."
        incidents.resolve(day, Alert("resolved", message, LEVEL))


def _sheet(days: Sequence[Comparison], missed: Sequence[str]) -> Sheet:
    labels, charged, spent, answered = zip(*days, strict=True)
    all_charged = Charged(*(sum(getattr(day, name) for day in charged) for name in vars(Charged())))
    total = Comparison("Total", all_charged, ledger.total(spent), sum(answered))
    records = [{"day": day.label, **day.record()} for day in days]
    bars = [Bar(day.label, day.charged.cost_usd, dollars(day.charged.cost_usd)) for day in days]
    return Sheet(
        f"The organisation's spend and the ledger's since {labels[0]} (UTC)",
        {"since": labels[0], "total": total.record(), "days": records, "missed": missed},
        list(records[0]),
        records,
        figures=list(zip(COSTS, total.cells()[1:], strict=False)),
        tables=[Table("By day", ("Day", *COSTS, *COUNTS), [day.cells() for day in days], total.cells())],
        bars=[Bars("The organisation's spend by day", bars)],
        notes=[*missed, *caveats(total.spend), EXPLANATION],
    )
