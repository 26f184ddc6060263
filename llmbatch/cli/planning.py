"""The commands around the Batch API: what a job would cost, and calling one off."""

import sys
from typing import Annotated, Any

import typer

from llmbatch.cli.housekeeping import Format, existing_state
from llmbatch.cli.options import with_settings
from llmbatch.cli.running import Input
from llmbatch.settings import resolve

commands = typer.Typer()

JobNumber = Annotated[int, typer.Argument(metavar="JOB", help="Its number in `llmbatch jobs`.")]


@commands.command()
@with_settings(without=["ray"])
def plan(input: Input, format: Format = "table", **flags: Any) -> None:
    """Show the rows, cost and time for each way of running, and send nothing. Give it the flags of the run."""
    from llmbatch.advice import planning
    from llmbatch.advice.planning.sheet import plan_as_json, plan_as_text
    from llmbatch.report.console import ConsoleReport

    choices = resolve(flags)
    report = ConsoleReport(choices.settings)
    try:
        with existing_state(flags) as state:
            found = planning.plan(state, input, choices, report)
    finally:
        report.closed()
    text = plan_as_json(found) if format == "json" else plan_as_text(found)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
    raise typer.Exit(2 if found.would_refuse else 0)


@commands.command()
@with_settings("no_wait", "quiet", "state_dir")
def cancel(job: JobNumber, **flags: Any) -> None:
    """Cancel a job's batches, keep what they have finished, and send nothing more."""
    from llmbatch.engine.batches.cancelling import cancel_order
    from llmbatch.engine.batches.lane import CANCELLED
    from llmbatch.engine.file_jobs import order_resume
    from llmbatch.engine.halt import Halt
    from llmbatch.engine.thread import EngineThread
    from llmbatch.report.console import ConsoleReport

    order = order_resume(job, resolve(flags))
    # The console alone: an alert receiver that is not set up here must not stand in the way of a cancel.
    halt, listener = Halt(), ConsoleReport(order.choices.settings)
    try:
        if summary := EngineThread(lambda: cancel_order(order, listener, halt), halt).result():
            listener.finished(summary)
    finally:
        listener.closed()
    raise typer.Exit(summary.exit_code if summary and summary.stop not in (None, CANCELLED) else 0)
