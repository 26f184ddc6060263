"""Measures a whole process, start-up included."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

LONGEST_SECONDS = 1800
WATCH_SECONDS = 0.02


@dataclass(frozen=True)
class Process:
    exit_code: int
    printed: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command: Sequence[str], folder: Path, environment: dict[str, str]) -> Process:
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as child:
            watcher = _Watcher(child)
            watcher.start()
            try:
                _, status, usage = os.wait4(child.pid, 0)
            finally:
                watcher.ended.set()
            seconds = time.perf_counter() - started
            child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        return Process(
            child.returncode, log.read(), seconds, usage.ru_utime + usage.ru_stime, watcher.peak_mb
        )


class _Watcher(threading.Thread):
    """Follows the kernel's high-water mark. `ru_maxrss` will not do: a child inherits its parent's."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        super().__init__(daemon=True)
        self.ended = threading.Event()
        self.peak_mb = 0.0
        self._child = child

    def run(self) -> None:
        status, deadline = Path(f"/proc/{self._child.pid}/status"), time.monotonic() + LONGEST_SECONDS
        while not self.ended.wait(WATCH_SECONDS):
            with suppress(OSError):
                if mark := re.search(r"VmHWM:\s*(\d+) kB", status.read_text()):
                    self.peak_mb = int(mark[1]) * 1024 / 1e6
            if time.monotonic() > deadline:
                self._child.kill()
