"""Tells an outage from scattered faults, and lets one probe at a time through while it lasts."""

import math

from llmbatch.limits.leases import Binds, Wait

RUN_TO_OPEN = 12
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
REMEMBERED_FAILURES = 4096


class Breaker:
    """Opens when attempts that were *sent* one after another have all failed.

    The order of arrival would mislead: faults come back at once, while answers take their time.
    """

    def __init__(self) -> None:
        self.opened_at: float | None = None
        self._sent = 0
        self._failed: dict[int, None] = {}
        self._first_in_doubt = 0
        self._probe: int | None = None
        self._pause = FIRST_PAUSE
        self._next_probe_at = 0.0

    def wait(self, now: float) -> Wait | None:
        if self.opened_at is None:
            return None
        if self._probe is not None:
            return Wait(math.inf, Binds.SERVER)
        return Wait(self._next_probe_at, Binds.SERVER) if now < self._next_probe_at else None

    def ticket(self, telling: bool) -> int | None:
        """Numbers an attempt. One for a call that may itself be at fault tells nothing, and gets none."""
        if not telling and self.opened_at is None:
            return None
        self._sent += 1
        if self.opened_at is not None:
            self._probe = self._sent
        return self._sent

    def responded(self, ticket: int | None) -> bool:
        """Returns whether this ends an outage."""
        if ticket is None or ticket != self._probe:
            return False
        self.opened_at = self._probe = None
        self._first_in_doubt = ticket
        return True

    def failed(self, ticket: int | None, now: float) -> bool:
        """Returns whether the failure is an outage's, and so no fault of the call."""
        if self.opened_at is not None:
            if ticket is not None and ticket == self._probe:
                self._probe = None
                self._pause = min(2 * self._pause, LONGEST_PAUSE)
                self._next_probe_at = now + self._pause
            return True
        if ticket is None:
            return False
        if ticket < self._first_in_doubt:
            return True  # a straggler from an outage that is over
        self._failed[ticket] = None
        if len(self._failed) > REMEMBERED_FAILURES:
            del self._failed[next(iter(self._failed))]
        if self._run_from(ticket, -1) + self._run_from(ticket + 1, 1) < RUN_TO_OPEN:
            return False
        self._failed.clear()
        self.opened_at, self._pause, self._next_probe_at = now, FIRST_PAUSE, now + FIRST_PAUSE
        return True

    def _run_from(self, ticket: int, step: int) -> int:
        length = 0
        while ticket + length * step in self._failed:
            length += 1
        return length
