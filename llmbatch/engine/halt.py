"""Why a job is stopping early. Any thread or signal handler may say so; the engine looks before each send."""

import signal
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from llmbatch.errors import StoppedError
from llmbatch.store.state import explain

CLOSING_SECONDS = 1.0  # kept back from a time limit, for writing up


@dataclass(frozen=True)
class Stop:
    cause: str
    message: str
    flags: str = ""  # what `resume` needs in order to get further
    exit_code: int = StoppedError.exit_code
    only_tenants: bool = False  # it holds up their rows and no others


class Halt:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self.reason: Stop | None = None
        self.abandon = False  # do not wait for the requests in flight
        self.cancel_batches = False  # keep what they have finished, and send nothing more
        self.storage_failed = False
        self.bug: Exception | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_interrupted(self) -> bool:
        return self.reason is not None and self.reason.cause == "interrupted"

    def stop(self, reason: Stop) -> None:
        self.reason = self.reason or reason

    def interrupt(self, number: int = signal.SIGINT) -> None:
        self.reason = Stop(
            "interrupted", f"Interrupted by {signal.Signals(number).name}.", exit_code=128 + number
        )

    def watch_time(
        self, limit: float | None, landing_seconds: float, closing: float = CLOSING_SECONDS
    ) -> None:
        """Sending ends early enough for the last replies to land."""
        if limit:
            left = limit - min(closing, limit / 10) - self.seconds
            if left <= min(landing_seconds, limit / 2):
                self.stop(Stop("time_limit", f"The time limit of {limit:g} s has come."))
            self.abandon |= left <= 0

    @contextmanager
    def catching(self, state_folder: Path) -> Iterator[None]:
        """Turns an error into a stop, so that the requests in flight can still land."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.storage_failed = True
            self.stop(Stop("storage", str(explain(error, state_folder))))
        except Exception as error:
            self.bug = self.bug or error
            self.stop(Stop("error", str(error)))


class Interrupted(StoppedError):
    """A stop that came before the job had begun."""

    def __init__(self, reason: Stop) -> None:
        super().__init__(f"{reason.message} Nothing was sent.")
        self.exit_code = reason.exit_code
