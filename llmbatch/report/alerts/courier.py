"""Posts to one receiver, in order, on a thread that nothing waits long for."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from llmbatch import jsonio
from llmbatch.jsonio import Json
from llmbatch.limits.backoff import backoff
from llmbatch.providers.ratelimits import retry_after

ATTEMPTS, TIMEOUT_SECONDS, LONGEST_WAIT = 5, 10, 60
THREAD_NAME = "llmbatch-alerts"

# The client logs each address that it posts to, and these are secrets.
logging.getLogger("httpx2").addFilter(lambda record: record.threadName != THREAD_NAME)


class Courier:
    def __init__(self, url: str) -> None:
        self._url = url
        self._parcels: SimpleQueue[tuple[Sequence[Json], Callable[[], None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)
        self._undelivered: list[Sequence[Json]] = []
        self._trouble = "no reply in time"

    def send(self, bodies: Sequence[Json], on_delivery: Callable[[], None]) -> None:
        self._undelivered.append(bodies)
        self._parcels.put((bodies, on_delivery))
        if not self._thread.ident:
            self._thread.start()

    def flush(self, deadline: float) -> str | None:
        """Returns what went wrong, if anything is undelivered by then."""
        self._parcels.put(None)
        if self._thread.ident:
            self._thread.join(max(0, deadline - time.monotonic()))
        return self._trouble if self._undelivered else None

    def _work(self) -> None:
        while parcel := self._parcels.get():
            bodies, on_delivery = parcel
            if all(map(self._deliver, bodies)):
                on_delivery()
                self._undelivered.remove(bodies)

    def _deliver(self, body: Json) -> bool:
        import httpx2  # slow to import

        headers = {"content-type": "application/json", "user-agent": "llmbatch"}
        for attempt in range(1, ATTEMPTS + 1):
            asked = None
            try:
                with httpx2.stream(
                    "POST", self._url, content=jsonio.dumps(body), headers=headers, timeout=TIMEOUT_SECONDS
                ) as reply:
                    if reply.is_success:
                        return True
                    self._trouble, asked = f"HTTP {reply.status_code}", retry_after(reply.headers.get)
                    if not (reply.is_server_error or reply.status_code in (408, 429)):
                        return False
            except Exception as error:  # whatever it is, its message may hold the address
                self._trouble = type(error).__name__
            if attempt < ATTEMPTS:
                time.sleep(min(backoff(attempt, asked), LONGEST_WAIT))
        return False
