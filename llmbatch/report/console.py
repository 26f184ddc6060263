"""A job on stderr: a live display on a terminal, and a plain line every few seconds anywhere else."""

import sys
import time
from contextlib import suppress

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from llmbatch.engine.events import Briefing, Listener, Progress, Summary
from llmbatch.phrases import counted
from llmbatch.report import closing
from llmbatch.report.meter import Meter
from llmbatch.report.words import aligned, plain_console, printable, source_name
from llmbatch.rows.records import field_names
from llmbatch.settings import Settings

PLAIN_LINE_SECONDS = 5
CHECKING_SECONDS = 0.2
MODELS_NAMED = 5


class ConsoleReport(Listener):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._console = plain_console(stderr=True)
        self._meter = Meter()
        self._shown_at = time.monotonic()
        self._live = None
        if self._console.is_interactive and not settings.quiet:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
            )

    def checking(self, rows: int) -> None:
        if self._is_due(CHECKING_SECONDS if self._live else PLAIN_LINE_SECONDS):
            self._show(f"Checking the input: {rows:,} rows so far.")

    def started(self, briefing: Briefing) -> None:
        if briefing.output == "-" and sys.stdout.isatty():  # the display would draw over the results
            self.closed()
            self._live = None
        source = source_name(briefing.input, self._settings.state_dir)
        models = ", ".join(briefing.models[:MODELS_NAMED]) + (
            ", …" if len(briefing.models) > MODELS_NAMED else ""
        )
        job = f"{'Simulated job' if briefing.simulated else 'Job'} {briefing.job}"
        self.noted(
            f"{job}{' continues' if briefing.resumed else ''}: {counted(briefing.rows, 'row')} from "
            f"{source}, {briefing.to_send:,} to send to {models or 'no model'} at {briefing.server}."
        )
        if briefing.ignored_fields:
            self.noted(
                f"These fields are kept as your data, and not sent: {field_names(dict.fromkeys(briefing.ignored_fields))}."
            )

    def progressed(self, progress: Progress) -> None:
        meter = self._meter
        meter.read(progress, time.monotonic())
        if not (self._live or self._is_due(PLAIN_LINE_SECONDS)):
            return
        position, *details = (
            say(progress) for say in (meter.position, meter.pace, meter.counts, meter.money)
        )
        if self._live:
            bar = Table.grid(padding=(0, 1))
            bar.add_row(ProgressBar(progress.rows or 1, progress.done, width=36), Text(position, "bold"))
            self._show(Group(bar, *(Text(printable(line)) for line in details)))
        else:
            self._show(printable(" | ".join([position, *details])))

    def noted(self, message: str) -> None:
        if not self._settings.quiet:
            self._print(printable(message))

    def finished(self, summary: Summary) -> None:
        self.closed()
        quiet = self._settings.quiet
        if quiet and not summary.exit_code:
            return
        self._print(Text(closing.headline(summary), "bold red" if summary.exit_code else "bold green"))
        if not quiet:
            for line in aligned(list(closing.figures(summary))):
                name, gap, figure = line.partition("  ")
                self._print(Text.assemble("  ", (name, "dim"), gap, figure))
        for trouble in closing.troubles(summary):
            self._print(Text(trouble, "yellow"))
        self._print(closing.whereabouts(summary))
        self._print(Text.assemble("Next: ", (closing.next_command(summary, self._settings), "bold")))

    def closed(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _is_due(self, seconds: float) -> bool:
        now = time.monotonic()
        if due := now - self._shown_at >= seconds and not self._settings.quiet:
            self._shown_at = now
        return due

    def _show(self, state: RenderableType) -> None:
        if not self._live:
            self._print(state)
            return
        with suppress(OSError):
            self._live.start()
            self._live.update(state, refresh=True)

    def _print(self, content: RenderableType) -> None:
        # A closed or full stderr is no reason to stop a job. On a broken pipe, rich would exit.
        with suppress(OSError, SystemExit):
            self._console.print(content, soft_wrap=isinstance(content, str | Text))
