"""Who listens to a job, by its settings."""

from llmbatch.engine.events import Audience, Listener
from llmbatch.report.console import ConsoleReport
from llmbatch.settings import Settings


def audience(settings: Settings, on_console: bool) -> Listener:
    return Audience(*[ConsoleReport(settings)] if on_console else [])
