"""The commands that answer rows."""

from typing import Annotated, Any

import typer

import llmbatch
from llmbatch.cli.options import with_settings

commands = typer.Typer()

Input = Annotated[
    str, typer.Argument(metavar="INPUT", help="JSONL, JSON, CSV, TSV, text or Parquet; - is stdin.")
]
JobNumber = Annotated[
    int | None, typer.Argument(metavar="[JOB]", help="Default: the newest.", show_default=False)
]


@commands.command()
@with_settings()
def run(input: Input, **flags: Any) -> None:
    """Answer every row of a file. The same command continues an unfinished job."""
    raise typer.Exit(llmbatch.run(input, **flags).exit_code)


@commands.command()
@with_settings()
def resume(job: JobNumber = None, **flags: Any) -> None:
    """Continue a job with its stored settings, and try its failed rows again."""
    raise typer.Exit(llmbatch.resume(job, **flags).exit_code)
