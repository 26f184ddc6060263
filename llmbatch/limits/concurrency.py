"""How many requests to keep in flight: more, for as long as more in flight means more answered.

Latency alone says little, since it varies with every prompt. So the window moves by experiment:
time a cohort of requests, change the window, time another. By Little's law, throughput is the
number in flight over the latency, and the larger window is kept only if it raised throughput.
"""

import math

from llmbatch.limits.cohort import TICK, Cohort, Reading
from llmbatch.limits.leases import Lease, Outcome

SMALLEST, FIRST_WAVE = 2, 10
SLOWEST_TURN_SECONDS = 60  # the first wave survives a server that takes this long over each in turn
HARMLESS_SECONDS = 0.05  # replies this quick have met no queue worth avoiding
CATCH_UP_SECONDS = 0.01  # a sender that wakes late may make up this much
BUSY_WINDOW = 160  # beyond this, the client's own event loop may be the queue
LONGEST_REST = 16  # cohorts between experiments, when they keep failing

WORTHWHILE, UNHINDERED = 0.2, 0.6  # see Reading.gain_over


class Concurrency:
    def __init__(self, most: int, timeout: float) -> None:
        self._most = most
        self._timeout = timeout
        self._first_wave = min(most, max(SMALLEST, int(min(FIRST_WAVE, timeout / SLOWEST_TURN_SECONDS))))
        self.in_flight = 0
        self.window = self._target = self._first_wave
        self.opens_at = math.inf  # when the window may next widen by one on its way to the target
        self._promised = math.inf  # requests a second, if the server announces a limit
        self._answered = False
        self._latency = 0.0
        self._patience = timeout / 4  # beyond this latency, a small gain no longer justifies a queue
        self._cohort = Cohort(self.window, hasty=True, least_crowd=0)
        self._best: Reading | None = None
        self._bold = True  # no queue has shown itself, so steps are long
        self._upward = True
        self._rest, self._next_rest = 0, 1
        self._timeouts, self._retreated_at = 0.0, -math.inf

    def promise(self, requests_a_second: float) -> None:
        """A server that announces a limit is taken to serve that much, so the window may leap."""
        self._promised = min(self._promised, requests_a_second)

    def enter(self, lease: Lease) -> None:
        self.in_flight = crowd = self.in_flight + 1
        if crowd > self.window and self.window < self._target:
            self._widen(lease.granted_at)
        if self._cohort.vacancies:
            self._cohort.offer(lease, crowd)

    def leave(self, lease: Lease, outcome: Outcome, now: float) -> None:
        self.in_flight -= 1
        if outcome is Outcome.ANSWERED:
            self._timeouts *= 0.8
            if not self._answered:
                self._begin(now - lease.granted_at, now)
        elif outcome is Outcome.TIMED_OUT and lease.granted_at >= self._retreated_at:
            self._timeouts += 1
            if self._timeouts > 3 or self._latency > self._timeout / 4:  # not just a reply that hung
                self._retreat(now)
        if reading := self._cohort.land(lease, outcome, now):
            self._latency = reading.latency
            self._try(self._next_window(self._judge(reading)), now)

    def restart(self, now: float) -> None:
        """Back to the first wave. The first answer starts the climb to where the window was."""
        self.window = min(self.window, self._first_wave)
        self._answered = False
        self._try(self._cohort.window, now)

    def _widen(self, now: float) -> None:
        """Gradually, so that a 429 comes back before a whole wave has left."""
        self.window += 1
        growth_seconds = 0.25 + self._latency / 20  # for the window to grow e-fold
        if self.window < self._promised * self._latency:  # within the announced rate, there is less to fear
            growth_seconds = min(growth_seconds, self._latency)
        self.opens_at = max(self.opens_at, now - CATCH_UP_SECONDS) + growth_seconds / self.window
        if self.window >= self._target:
            self.opens_at = math.inf

    def _begin(self, latency: float, now: float) -> None:
        self._answered = True
        self._latency = self._latency or latency + TICK
        leaps = self._trusting and self._best is None
        self._aim(min(self._most, math.ceil(self.window * self._stride())) if leaps else self._target, now)

    def _judge(self, reading: Reading) -> Reading:
        """The better of a new reading and the best so far."""
        best = self._best
        if reading.latency < HARMLESS_SECONDS:  # so quick a server leaves the client to be the queue
            self._patience = min(self._patience, 2 * HARMLESS_SECONDS)
        if best is None:
            self._bold = self._bold and not reading.served_in_turn
        elif reading.window != best.window:
            smaller, larger = sorted((best, reading))
            gain = larger.gain_over(smaller)
            if larger.latency < HARMLESS_SECONDS or (self._bold and larger.crowd < 1.5 * smaller.crowd):
                gain = 1  # nothing to lose, or too small a step to tell
            self._bold = gain >= UNHINDERED and larger is reading
            needed = WORTHWHILE if larger.latency < self._patience else UNHINDERED
            if (larger if gain >= needed else smaller) is best:
                self._turn()
                return best
            self._next_rest = 1
        self._best = reading
        return reading

    def _next_window(self, best: Reading) -> int:
        if self._rest:
            self._rest -= 1
            return best.window
        if self._upward or best.latency < HARMLESS_SECONDS:
            wanted = best.window * self._stride()
            if self._trusting:
                wanted *= self._stride() / 2
            else:
                # Even if the newcomers only queue, they are answered well within the timeout.
                drained = (best.window if self._bold else best.crowd) / best.latency * self._timeout * 0.4
                wanted = min(wanted, best.window * 8, max(drained, best.window * 1.25 * self._bold))
            window = min(self._most, math.ceil(wanted)) if wanted >= best.window * 1.25 else best.window
        else:
            window = min(best.window, max(SMALLEST, math.ceil(best.window * 0.6)))
        if window == best.window and not self._bold:
            self._turn()
        return window

    def _turn(self) -> None:
        """Tries the other direction next: up at once, down after a rest, as that costs throughput."""
        if self._upward:
            self._rest, self._next_rest = self._next_rest, min(LONGEST_REST, 4 * self._next_rest)
        self._upward = not self._upward

    @property
    def _trusting(self) -> bool:
        return self._bold and self._promised < math.inf

    def _stride(self) -> float:
        """Where each experiment takes long, there is time for only a few."""
        return 2 * (1 + self._latency) ** 2 if self._bold else 2.0

    def _retreat(self, now: float) -> None:
        window = min(self.window // 2, self._best.window if self._best else self.window)
        self._best, self._bold, self._upward = None, False, False
        self._timeouts, self._retreated_at = 0.0, now
        self._try(min(self._most, max(SMALLEST, window)), now)

    def _try(self, window: int, now: float) -> None:
        # The first wave was timed in haste, and like is compared with like.
        best = self._best
        hasty = self._bold or bool(best and best.served_in_turn and window > best.window)
        rate = best.crowd / best.latency if best and window > BUSY_WINDOW else 0
        least_crowd = window * (0.5 if self._bold else 0.9)
        self._cohort = Cohort(window, hasty=hasty, least_crowd=least_crowd, busy_rate=rate)
        self._aim(window, now)

    def _aim(self, target: int, now: float) -> None:
        self._target = target
        self.window = min(self.window, target)
        self.opens_at = now if self._answered and self.window < target else math.inf
