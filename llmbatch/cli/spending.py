"""The command that reports spend."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer

from llmbatch.cli.housekeeping import existing_state
from llmbatch.cli.options import with_settings
from llmbatch.settings import parsers, resolve
from llmbatch.settings.sources import parse

commands = typer.Typer()

By = Annotated[Literal["job", "model", "day", "tenant"], typer.Option(help="What each line stands for.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME|DATE", help="Only spend since then: 7d, or 2027-01-31 (UTC).")
]
JobNumber = Annotated[int | None, typer.Option(metavar="N", min=1, help="Only this job.")]
Format = Annotated[Literal["table", "json", "csv", "markdown", "html"], typer.Option(help="How to print it.")]


@commands.command()
@with_settings("state_dir", "simulate")
def cost_report(
    by: By = "job", since: Since = None, job: JobNumber = None, format: Format = "table", **flags: Any
) -> None:
    """Show spend and savings. With --simulate, those of simulated jobs."""
    from llmbatch.report.costs.reports import ledger_sheet, print_sheet
    from llmbatch.store.ledger import Scope

    settings = resolve(flags).settings
    start = parse(_moment, since, "--since") if since else 0
    with existing_state(flags) as state:
        sheet = ledger_sheet(state, Scope(job, start, settings.simulate), by, format)
    print_sheet(sheet, format)


def _moment(typed: str) -> float:
    try:
        moment = datetime.fromisoformat(typed)
        return max(1, moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp())
    except (ValueError, OverflowError):
        try:
            return max(1, time.time() - parsers.duration(typed))
        except ValueError:
            raise ValueError("expected a time such as 24h or 7d, or a date such as 2027-01-31") from None
