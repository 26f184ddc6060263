"""Who listens to a job, by its settings."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from llmbatch.engine.events import Audience, Listener
from llmbatch.errors import UsageError
from llmbatch.report.console import ConsoleReport
from llmbatch.report.step_summary import StepSummary
from llmbatch.report.words import printable
from llmbatch.settings import Settings


def audience(settings: Settings, on_console: bool) -> Listener:
    listeners: list[Listener] = [ConsoleReport(settings)] if on_console else []
    if on_console and (page := os.environ.get("GITHUB_STEP_SUMMARY")):
        listeners.append(StepSummary(Path(page), _warn))
    if settings.summary or settings.metrics_file:
        from llmbatch.report.metrics.files import MetricsFiles

        listeners.append(MetricsFiles(settings, _warn))
    if settings.alert:
        from llmbatch.report.alerts.jobs import JobAlerts

        listeners.append(JobAlerts(settings, _warn))
    elif settings.alert_on_finish:
        raise UsageError("--alert-on-finish needs someone to tell: add --alert, such as --alert slack.")
    return Audience(*listeners)


def _warn(message: str) -> None:
    """Even with --quiet."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr)
