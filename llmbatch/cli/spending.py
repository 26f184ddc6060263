"""The command that reports spend."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from llmbatch.cli.housekeeping import existing_state
from llmbatch.cli.options import with_settings
from llmbatch.errors import UsageError
from llmbatch.settings import parsers, resolve
from llmbatch.settings.sources import parse

commands = typer.Typer()

By = Annotated[
    Literal["job", "model", "day", "tenant"] | None,
    typer.Option(help="What each line stands for. Default: job."),
]
Since = Annotated[
    str | None, typer.Option(metavar="TIME|DATE", help="Only spend since then: 7d, or 2027-01-31 (UTC).")
]
JobNumber = Annotated[int | None, typer.Option(metavar="N", min=1, help="Only this job.")]
Format = Annotated[Literal["table", "json", "csv", "markdown", "html"], typer.Option(help="How to print it.")]
Reconcile = Annotated[
    bool,
    typer.Option(
        "--reconcile", help="Set the organisation's daily spend beside the ledger's. Needs OPENAI_ADMIN_KEY."
    ),
]


@commands.command()
@with_settings("simulate", "max_daily_cost", "alert", "state_dir")
def cost_report(
    by: By = None,
    since: Since = None,
    job: JobNumber = None,
    format: Format = "table",
    reconcile: Reconcile = False,
    **flags: Any,
) -> None:
    """Show spend and savings. With --simulate, those of simulated jobs."""
    from llmbatch.report.costs.reports import ledger_sheet, print_sheet
    from llmbatch.store.ledger import Scope
    from llmbatch.store.state import open_state

    settings = resolve(flags).settings
    start = parse(_moment, since, "--since") if since else 0
    if reconcile and (job or by not in (None, "day") or "simulate" in flags):
        raise UsageError(
            "--reconcile compares whole days of real spend: it takes no --job, --by or --simulate."
        )
    if not reconcile and flags.keys() & {"max_daily_cost", "alert"}:
        raise UsageError("--max-daily-cost and --alert judge the organisation's spend: add --reconcile.")
    remembers_incidents = reconcile and settings.alert
    with open_state(Path(settings.state_dir)) if remembers_incidents else existing_state(flags) as state:
        if reconcile:
            from llmbatch.report.costs import reconciliation

            sheet = reconciliation.reconcile(state, start, settings)
        else:
            sheet = ledger_sheet(state, Scope(job, start, settings.simulate), by or "job", format)
    print_sheet(sheet, format)
    raise typer.Exit(4 if sheet.data.get("missed") else 0)


def _moment(typed: str) -> float:
    try:
        moment = datetime.fromisoformat(typed)
        return max(1, moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp())
    except (ValueError, OverflowError):
        try:
            return max(1, time.time() - parsers.duration(typed))
        except ValueError:
            raise ValueError("expected a time such as 24h or 7d, or a date such as 2027-01-31") from None
