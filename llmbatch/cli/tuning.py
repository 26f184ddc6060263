"""The command that measures packing."""

from typing import Annotated, Any, Literal

import typer

from llmbatch.cli.options import with_settings
from llmbatch.cli.running import Input
from llmbatch.settings import parsers, resolve
from llmbatch.settings.sources import parse

commands = typer.Typer()

PANEL = "The trials"
FOR_A_RUN_ONLY = """output output_format keep raw force id_field priority_field samples pack pack_window mode
    deadline no_wait max_p99 max_error_rate max_cost_per_1k max_daily_cost alert alert_on_finish summary
    metrics_file ray""".split()


def _option(metavar: str | None, help: str, **traits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=PANEL, **traits)


@commands.command()
@with_settings(without=FOR_A_RUN_ONLY)
def tune(
    input: Input,
    sizes: Annotated[str, _option("N,N", "The pack sizes to try.")] = "2,5,10,20,50",
    sample: Annotated[int, _option("N", "How many rows to draw.", min=2)] = 500,
    seed: Annotated[int, _option("N", "Another seed draws other rows.")] = 0,
    tolerance: Annotated[
        str, _option("SHARE", "The agreement that packing may lose, beyond the model's own noise.")
    ] = "3%",
    label_field: Annotated[str | None, _option("FIELD", "The right answers, to report accuracy too.")] = None,
    compare: Annotated[
        str,
        _option("FIELDS", "The answer's fields to compare. Default: all but free text.", show_default=False),
    ] = "",
    format: Annotated[Literal["table", "json"], _option(None, "How to print the findings.")] = "table",
    **flags: Any,
) -> None:
    """Measure on a sample how far --pack can go before answers change. Give it the flags of the run."""
    from llmbatch.advice import tuning
    from llmbatch.advice.tuning.sheet import sheet_of
    from llmbatch.report.costs.reports import print_sheet

    question = tuning.Question(
        parse(_sizes, sizes, "--sizes"),
        sample,
        seed,
        parse(_tolerance, tolerance, "--tolerance"),
        label_field,
        parsers.names(compare),
    )
    findings = tuning.tune(input, question, resolve(flags))
    print_sheet(sheet_of(findings), format)
    raise typer.Exit(findings.exit_code)


def _sizes(typed: str) -> list[int]:
    sizes = sorted({parsers.count(size) for size in parsers.names(typed)} - {1})
    if not sizes:
        raise ValueError("expected sizes above 1, such as 5,10,20")
    return sizes


def _tolerance(typed: str) -> float:
    if not 0 < (tolerance := parsers.share(typed)) < 1:
        raise ValueError("expected a share between 0 and 100%, such as 3%")
    return tolerance
