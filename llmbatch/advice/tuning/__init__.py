"""Measures, on a sample, how far packing can go before answers change."""

from llmbatch.advice.tuning.experiment import experiment
from llmbatch.advice.tuning.findings import Findings
from llmbatch.advice.tuning.question import Question
from llmbatch.engine.events import Briefing
from llmbatch.engine.halt import Halt
from llmbatch.engine.thread import EngineThread
from llmbatch.report.console import ConsoleReport
from llmbatch.report.meter import Meter
from llmbatch.settings import Choices

__all__ = ["Findings", "Question", "tune"]


class TrialsReport(ConsoleReport):
    def started(self, briefing: Briefing) -> None:
        """The trials are announced together, and each counts from nothing."""
        self._meter = Meter()


def tune(source: str, question: Question, choices: Choices) -> Findings:
    halt, listener = Halt(), TrialsReport(choices.settings)
    try:
        return EngineThread(lambda: experiment(source, question, choices, listener, halt), halt).result()
    finally:
        listener.closed()
