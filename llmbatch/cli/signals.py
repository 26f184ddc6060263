"""The first signal lets requests in flight land. The second leaves at once."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from llmbatch.errors import Signalled

SHOW_CURSOR = b"\x1b[?25h\n"


@contextmanager
def ending_on_signals() -> Iterator[None]:
    received: list[int] = []

    def on_signal(number: int, _frame: FrameType | None) -> None:
        if received:
            if sys.stderr.isatty():
                os.write(2, SHOW_CURSOR)
            os._exit(128 + number)
        received.append(number)
        raise Signalled(number)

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
