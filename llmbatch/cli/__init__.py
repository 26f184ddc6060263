"""The commands: each parses, calls and prints. The engine is imported late, so that `--help` is quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from llmbatch.cli import housekeeping, planning, running, spending, tuning
from llmbatch.cli.signals import ending_on_signals
from llmbatch.errors import LlmbatchError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(running.commands)
app.add_typer(planning.commands)
app.add_typer(tuning.commands)
app.add_typer(spending.commands)
app.add_typer(housekeeping.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("llmbatch"))
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def llmbatch(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn a file of prompts into a file of answers. Try: llmbatch run prompts.jsonl --simulate"""


def main(args: list[str] | None = None) -> None:
    atexit.register(gc.freeze)  # collecting garbage on the way out takes a tenth of a small job's time
    try:
        with ending_on_signals():
            app(args, prog_name="llmbatch")
    except LlmbatchError as error:
        from llmbatch.report.words import printable

        print(printable(error), file=sys.stderr)
        sys.exit(error.exit_code)
