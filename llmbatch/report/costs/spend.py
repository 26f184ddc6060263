"""Spend and savings in a part of the ledger."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmbatch.jsonio import Json
from llmbatch.phrases import counted
from llmbatch.report.closing import cost_in_words
from llmbatch.report.costs.sheet import Bar, Bars, Sheet, Table
from llmbatch.report.words import dollars, source_name
from llmbatch.store import jobs, ledger
from llmbatch.store.ledger import Scope, Spend, utc
from llmbatch.store.state import State

CAUSES = {
    "cache": "Cache",
    "dedupe": "Dedupe",
    "packing": "Packing",
    "prompt_cache": "Provider's prompt cache",
    "discount": "Batch or flex",
}
FIGURES = ("Requests", "Input tokens", "Output tokens", "Saved", "Cost")


def spend_sheet(state: State, scope: Scope, by: str) -> Sheet:
    groups = ledger.spend_by(state, by, scope)
    whole = ledger.total(groups.values())
    if by in ("model", "tenant"):
        groups = dict(sorted(groups.items(), key=lambda group: -group[1].known_cost_usd))
    if by == "day":
        groups = {utc(day): spend for day, spend in groups.items()}
    records = [{by: name, **record(spend), "simulated": scope.simulated} for name, spend in groups.items()]
    data = {
        "simulated": scope.simulated,
        "job": scope.job,
        "since": utc(scope.since, "%FT%TZ") if scope.since else None,
        "by": by,
        "total": record(whole),
        "groups": records,
    }
    sheet = Sheet(_title(scope), data, [by, *record(whole), "simulated"], records)
    sheet.notes += _notes(state, scope, whole, empty=not groups)
    if groups:
        sheet.figures += _headlines(whole)
        sheet.tables.append(_table(state, by, groups, whole))
    if savings := list(_savings(whole)):
        sheet.bars.append(Bars("Savings by cause", savings))
    return sheet


def record(spend: Spend) -> Json:
    """Rounded, because adding floats leaves dust: 6e-05 would read 5.9999999999999995e-05."""
    figures = {"cost_usd": spend.cost_usd, "saved_usd": spend.saved_usd, **vars(spend)}
    return {name: figure and round(figure, 14) for name, figure in figures.items()}


def cost_briefly(spend: Spend) -> str:
    if spend.cost_usd is None and spend.known_cost_usd:
        return f"{dollars(spend.known_cost_usd)} + unknown"
    return dollars(spend.cost_usd)


def caveats(spend: Spend) -> Iterator[str]:
    if spend.unpriced_requests:
        yield f"The cost is {cost_in_words(spend)}."
    if spend.unconfirmed_requests:
        attempts = counted(spend.unconfirmed_requests, "attempt")
        yield f"Unconfirmed: {attempts} brought no bill and may have been charged. The cost leaves that out."


def _title(scope: Scope) -> str:
    job = "" if scope.job is None else f" of job {scope.job}"
    since = utc(scope.since, " since %F %H:%M UTC") if scope.since else ""
    return f"{'Simulated spend' if scope.simulated else 'Spend'}{job}{since}"


def _headlines(whole: Spend) -> Iterator[tuple[str, str]]:
    yield "Cost", cost_briefly(whole)
    if whole.unconfirmed_requests:
        yield "Unconfirmed", _unconfirmed(whole)
    yield "Saved", dollars(whole.saved_usd)
    yield "Requests", f"{whole.requests:,}"
    yield "Tokens", f"{whole.input_tokens + whole.output_tokens:,}"


def _table(state: State, by: str, groups: dict[Any, Spend], whole: Spend) -> Table:
    def figures(spend: Spend) -> list[str]:
        counts = (f"{count:,}" for count in (spend.requests, spend.input_tokens, spend.output_tokens))
        unconfirmed = [_unconfirmed(spend)] if whole.unconfirmed_requests else []
        return [*counts, dollars(spend.saved_usd), cost_briefly(spend), *unconfirmed]

    listed = jobs.select(state) if by == "job" else []
    names = {job.id: f"{job.id} {Path(source_name(job.input, state.folder)).name}" for job in listed}
    return Table(
        f"By {by}",
        [by.capitalize(), *FIGURES, *(["Unconfirmed"] if whole.unconfirmed_requests else [])],
        [[names.get(name, str(name) or "(none)"), *figures(spend)] for name, spend in groups.items()],
        ["Total", *figures(whole)],
    )


def _unconfirmed(spend: Spend) -> str:
    if spend.unconfirmed_usd and not spend.unbounded_requests:
        return f"up to {dollars(spend.unconfirmed_usd)}"
    return counted(spend.unconfirmed_requests, "attempt") if spend.unconfirmed_requests else ""


def _savings(whole: Spend) -> Iterator[Bar]:
    spared = {
        "cache": whole.cached_rows,
        "dedupe": whole.deduped_rows,
        "packing": whole.packing_saved_requests,
    }
    for cause, label in CAUSES.items():
        amount, requests = getattr(whole, f"{cause}_saved_usd"), spared.get(cause, 0)
        if amount or requests > 0:
            fewer = f" ({counted(requests, 'request')} fewer)" if requests > 0 else ""
            yield Bar(label + fewer, amount, dollars(amount) if amount else "no price")


def _notes(state: State, scope: Scope, whole: Spend, *, empty: bool) -> Iterator[str]:
    if empty:
        if scope.job is None and not scope.simulated and jobs.select(state, "simulated"):
            yield "There is no real spend, only simulated spend: add --simulate to see it."
        else:
            yield "Nothing was spent, as far as this state folder knows."
    elif scope.simulated:
        yield "This spend is simulated: none of it was billed."
    yield from caveats(whole)
