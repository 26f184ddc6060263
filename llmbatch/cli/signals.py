"""The first signal lets requests in flight land. The second leaves at once."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from llmbatch.errors import Signalled

SHOW_CURSOR = b"\x1b[?25h\n"
# `timeout` signals the process and then its group, and launchers pass Ctrl-C on: one request comes twice.
ECHO_SECONDS = 0.2


@contextmanager
def ending_on_signals() -> Iterator[None]:
    received: list[int] = []
    first_at = 0.0

    def on_signal(number: int, _frame: FrameType | None) -> None:
        nonlocal first_at
        if not received:
            first_at = time.monotonic()
            received.append(number)
            raise Signalled(number)
        if time.monotonic() - first_at > ECHO_SECONDS:
            if os.isatty(2):
                os.write(2, SHOW_CURSOR)
            os._exit(128 + number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            sys.exit(128 + received[0])
