"""Keeps the summary and the metrics file of a job, across its resumes."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from llmbatch.engine.events import Briefing, Listener, Progress, Summary, Verdict
from llmbatch.errors import UsageError
from llmbatch.report.metrics.prometheus import Exposition
from llmbatch.report.metrics.summary import summary_json
from llmbatch.report.metrics.tally import Tally
from llmbatch.settings import Settings
from llmbatch.store import ledger
from llmbatch.store.journal import Attempt
from llmbatch.store.state import open_state

REFRESH_SECONDS = 1.0
REST_FACTOR = 50  # a file with many tenants is slow to make, and gets no more than this fraction of the time


class WholeFile:
    """Whoever reads it sees the old content or the new, never a part."""

    def __init__(self, name: str | Path, flag: str, warn: Callable[[str], None]) -> None:
        self.path, self.flag = Path(name).resolve(), flag
        self._draft = self.path.parent / f".{self.path.name}.{os.getpid()}"
        self._warn = warn
        self._failing = False
        if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):  # noqa: PTH110, PTH113
            raise UsageError(f"{flag} needs the name of a regular file.")
        try:
            self._draft.touch()
            self._draft.unlink()
        except OSError as error:
            raise UsageError(self._trouble(error)) from None

    def write(self, content: bytes) -> None:
        """A failure is told once, and is no reason to stop a job."""
        try:
            self._draft.write_bytes(content)
            self._draft.replace(self.path)
        except OSError as error:
            with suppress(OSError):
                self._draft.unlink()
            if not self._failing:
                self._failing = True
                self._warn(self._trouble(error))

    def _trouble(self, error: OSError) -> str:
        return f"{self.flag}: cannot write {self.path}: {error.strerror}."


class MetricsFiles(Listener):
    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        """Raises UsageError if a file cannot be written."""
        self._state_folder = Path(settings.state_dir)
        self._summary = WholeFile(settings.summary, "--summary", warn) if settings.summary else None
        self._metrics = (
            WholeFile(settings.metrics_file, "--metrics-file", warn) if settings.metrics_file else None
        )
        self._tally = Tally()
        self._shown: Exposition | None = None
        self._ended = threading.Event()
        self._refresher = threading.Thread(target=self._refresh, name="llmbatch-metrics", daemon=True)

    def started(self, briefing: Briefing) -> None:
        with open_state(self._state_folder) as state:
            self._refuse_to_overwrite(briefing.input, briefing.output, state.path)
            self._tally.add(ledger.attempts(state, briefing.job))
            if self._summary:
                self._summary.path.unlink(missing_ok=True)  # so that an old one is not taken for this run's
        self._shown = Exposition(briefing, self._tally)
        self._refresher.start()

    def attempted(self, attempts: Sequence[Attempt]) -> None:
        self._tally.add(attempts)

    def progressed(self, progress: Progress) -> None:
        assert self._shown
        self._shown.progress = progress

    def judged(self, verdict: Verdict) -> None:
        assert self._shown
        self._shown.missed[verdict.level] = verdict.missed

    def finished(self, summary: Summary) -> None:
        assert self._shown
        self._shown.summary = summary
        if self._summary:
            self._summary.write(summary_json(summary, self._tally))

    def closed(self) -> None:
        if self._shown:
            self._shown.running = False
            self._ended.set()
            self._refresher.join()

    def _refuse_to_overwrite(self, *names: str | Path) -> None:
        taken = {Path(name).resolve() for name in names}
        for file in filter(None, (self._summary, self._metrics)):
            if file.path in taken:
                raise UsageError(f"{file.flag}: the job uses {file.path} for something else.")
            taken.add(file.path)

    def _refresh(self) -> None:
        last = False
        while self._metrics and self._shown and not last:
            last, began = self._ended.is_set(), time.thread_time()
            self._metrics.write(self._shown.text())
            self._ended.wait(max(REFRESH_SECONDS, REST_FACTOR * (time.thread_time() - began)))
