"""How many requests to keep in flight: more, for as long as more in flight means more answered.

Latency alone says little, since it varies with every prompt. So the window moves by experiment:
time a cohort of requests, change the window, time another. By Little's law, throughput is the
number in flight over the latency, and the larger window is kept only if it raised throughput.
"""

import math
from collections import deque

from llmbatch.limits.cohort import TICK, Cohort, Reading
from llmbatch.limits.leases import Lease, Outcome, Unit
from llmbatch.limits.ramp import Ramp

SMALLEST, FIRST_WAVE = 2, 10
SLOWEST_TURN_SECONDS = 60  # the first wave survives a server that takes this long over each in turn
HARMLESS_SECONDS = 0.05  # replies this quick have met no queue worth avoiding
FILL_SECONDS = 0.3  # while a wider window fills, the rate of sending grows e-fold in this time
LONGEST_STRIDE = 12  # unless a roomy server announces limits
SLOW_SECONDS = 5  # replies this slow leave no time to wait for a whole cohort
QUEUE_SHARE = 0.4  # of the timeout, that newcomers would wait if they only queued
HANDFUL = 4  # of slots, on a small server
BUSY_WINDOW, BUSY_RATE = 160, 2000  # beyond these, the client's own event loop may be the queue
LONGEST_REST = 16  # cohorts between experiments, when they keep failing

WORTHWHILE, UNHINDERED = 0.2, 0.6  # see Reading.gain_over


class Concurrency:
    def __init__(self, most: int, timeout: float, *, few_slots: bool) -> None:
        self._most = most
        self._timeout = timeout
        self._few_slots = few_slots
        self._first_wave = min(most, max(SMALLEST, int(min(FIRST_WAVE, timeout / SLOWEST_TURN_SECONDS))))
        self.in_flight = 0
        self.window = self._first_wave
        self.ramp = Ramp()
        self._promised = math.inf  # requests a second, if the server announces a limit
        self._answered = False
        self._landed = 0
        self._answers: deque[float] = deque()  # when they came, over the time of one reply
        self._began_at = 0.0
        self._roomy = False  # it has served more than a handful at once
        self._latency, self._quickest = 0.0, math.inf
        self._unqueued = math.inf  # the lowest latency of any cohort
        self._patience = timeout / 4  # beyond this latency, a small gain no longer justifies a queue
        # A small server loads its model during the first wave, so those that follow are timed instead.
        self._cohort = Cohort(self.window, hasty=not few_slots, least_crowd=self.window if few_slots else 0)
        self._best: Reading | None = None
        self._bold = not few_slots  # no queue has shown itself, so steps are long
        self._upward = not few_slots
        self._rest, self._next_rest = 0, 1
        self._timeouts, self._retreated_at = 0.0, -math.inf

    def promise(self, requests_a_second: float) -> None:
        """A roomy server that announces a limit is taken to serve that much, so the window may leap."""
        self._promised = min(self._promised, requests_a_second)

    def enter(self, lease: Lease) -> None:
        self.in_flight = lease.crowd = self.in_flight + 1
        if self.ramp.speed:
            if self.in_flight < self.window:
                self.ramp.advance(lease.granted_at)
            else:
                self.ramp.end()
        if self._cohort.vacancies:
            self._cohort.offer(lease)

    def leave(self, lease: Lease, outcome: Outcome, now: float) -> None:
        self.in_flight -= 1
        self._landed += 1
        if outcome is Outcome.ANSWERED:
            self._timeouts *= 0.8
            if not self._answered:
                self._begin(lease, now)
            if not self._roomy:
                self._look_for_room(lease, now)
            if self._latency > SLOW_SECONDS and self._bold:
                self._step_ahead(now)
        elif outcome is Outcome.TIMED_OUT and lease.granted_at >= self._retreated_at:
            self._timeouts += 1
            if self._timeouts > 3 or self._latency > self._timeout / 4:  # not just a reply that hung
                self._retreat(now)
        if reading := self._cohort.land(lease, outcome, now):
            self._latency = reading.latency
            self._unqueued = min(self._unqueued, reading.latency)
            self._try(self._next_window(self._judge(reading)))

    def restart(self) -> None:
        """Back to the first wave. The first answer starts the climb to where the window was."""
        self.window = min(self.window, self._first_wave)
        self._answered = False
        self.ramp.end()
        self._try(self._cohort.window)

    def _begin(self, lease: Lease, now: float) -> None:
        self._answered = True
        self._answers.clear()
        self._began_at = lease.granted_at
        self._latency = self._latency or now - lease.granted_at + TICK
        self._aim(self._cohort.window)

    def _look_for_room(self, lease: Lease, now: float) -> None:
        """A small server would have kept this request until a handful ahead of it had been answered."""
        latency = now - lease.granted_at + TICK
        self._quickest = min(self._quickest, latency)
        overtook = lease.sent[Unit.REQUESTS] - self._landed >= HANDFUL
        kept_up = lease.crowd > HANDFUL and latency < 1.2 * self._quickest + HARMLESS_SECONDS
        self._roomy = overtook or kept_up
        if self._trusting:
            self._aim(max(self.window, min(self._most, math.ceil(self.window * self._stride()))))

    def _step_ahead(self, now: float) -> None:
        """Takes as much of the next step as the latest answers show to be safe."""
        seconds = min(now - self._began_at, self._latency) + TICK
        self._answers.append(now)
        while self._answers[0] < now - seconds:
            self._answers.popleft()
        drained = len(self._answers) / seconds * self._timeout * QUEUE_SHARE
        window = int(min(self._most, self._cohort.window * LONGEST_STRIDE, drained))
        if self._roomy and window > self.window:
            self._aim(window)

    def _judge(self, reading: Reading) -> Reading:
        """The better of a new reading and the best so far."""
        best = self._best
        if reading.latency < HARMLESS_SECONDS:  # so quick a server leaves the client to be the queue
            self._patience = min(self._patience, 2 * HARMLESS_SECONDS)
        if best is None:  # so few replies can look served in turn by chance
            self._bold = self._bold and (self._roomy or not reading.served_in_turn)
        elif reading.window != best.window:
            smaller, larger = sorted((best, reading))
            gain = larger.gain_over(smaller)
            if larger.latency < HARMLESS_SECONDS or (self._bold and larger.crowd < 1.5 * smaller.crowd):
                gain = 1  # nothing to lose, or too small a step to tell
            if self._is_own_queue(larger) and smaller.window > BUSY_WINDOW:
                gain = 0
            self._bold = gain >= UNHINDERED and larger is reading and not self._few_slots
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
        if (self._upward or best.latency < HARMLESS_SECONDS) and not self._is_own_queue(best):
            wanted = best.window * self._stride()
            if not self._trusting:
                # Even if the newcomers only queue, they are answered well within the timeout.
                drained = (
                    (best.window if self._bold else best.crowd) / best.latency * self._timeout * QUEUE_SHARE
                )
                wanted = min(
                    wanted, best.window * LONGEST_STRIDE, max(drained, best.window * 1.25 * self._bold)
                )
            window = min(self._most, math.ceil(wanted)) if wanted >= best.window * 1.25 else best.window
        else:
            window = min(best.window, max(SMALLEST, math.ceil(best.window * 0.6)))
        if window == best.window and not self._bold:
            self._turn()
        return max(window, self.window) if self._bold else window

    def _is_own_queue(self, reading: Reading) -> bool:
        """Requests wait for this process's CPU. More would hold more memory, and any gain would be noise."""
        is_busy = reading.window > BUSY_WINDOW and reading.crowd / reading.latency > BUSY_RATE
        return is_busy and reading.latency > 1.6 * self._unqueued

    def _turn(self) -> None:
        """Tries the other direction next: up at once, down after a rest, as that costs throughput."""
        if self._upward:
            self._rest, self._next_rest = self._next_rest, min(LONGEST_REST, 4 * self._next_rest)
        self._upward = not self._upward

    @property
    def _trusting(self) -> bool:
        return self._bold and self._roomy and self._promised < math.inf

    def _stride(self) -> float:
        """Where each experiment takes long, there is time for only a few."""
        if not self._bold:
            return 2.0
        return 2 * (1 + self._latency) ** (4 if self._roomy else 2)

    def _retreat(self, now: float) -> None:
        window = min(self.window // 2, self._best.window if self._best else self.window)
        self._best, self._bold, self._upward = None, False, False
        self._timeouts, self._retreated_at = 0.0, now
        self._try(min(self._most, max(SMALLEST, window)))

    def _try(self, window: int) -> None:
        # The first wave was timed in haste, and like is compared with like.
        best = self._best
        hasty = self._bold or bool(best and best.served_in_turn and window > best.window)
        rate = best.crowd / best.latency if best and window > BUSY_WINDOW else 0
        least_crowd = window * (0.5 if self._bold else 0.9)
        self._cohort = Cohort(window, hasty=hasty, least_crowd=least_crowd, busy_rate=rate)
        self._aim(window)

    def _aim(self, window: int) -> None:
        if window <= self.window:
            self.window = window
        elif self._answered:
            self.window = window
            e_fold = FILL_SECONDS + self._latency / 20
            if self._promised == math.inf:  # there may be no limit, and then full speed is wanted at once
                e_fold = min(e_fold, 2 * self._latency)
            speed = max(self.in_flight, self._first_wave) * (1 / self._latency + 0.5 / e_fold)
            self.ramp.begin(max(speed, self._promised) if self._trusting else speed, e_fold)
