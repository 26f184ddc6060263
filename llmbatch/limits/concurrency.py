"""How many requests to keep in flight: more, for as long as more in flight means more answered.

Latency alone says little, since it varies with every prompt. So the window moves by experiment:
time a cohort of requests, change the window, time another. By Little's law, throughput is the
number in flight over the latency, and the larger window is kept only if it raised throughput.
"""

import math
from statistics import fmean
from typing import NamedTuple

from llmbatch.limits.leases import Lease, Outcome

SLOWEST_TURN_SECONDS = 50  # the first wave survives a server that takes this long over each in turn
HARMLESS_SECONDS = 0.1  # replies this quick have met no queue worth avoiding
WORTHWHILE_GAIN = 0.15  # the power of the window by which throughput must grow
CATCH_UP_SECONDS = 0.01
SMALLEST = 2
REST_COHORTS = 4


class Reading(NamedTuple):
    """A cohort's geometric means, as logarithms, which a few very slow rows barely move."""

    crowd: float
    latency: float
    error: float  # the standard error of `latency`

    def outruns(self, smaller: "Reading") -> bool:
        """Whether this larger crowd was answered faster. It has the benefit of the doubt."""
        growth = self.crowd - smaller.crowd
        gain = growth - (self.latency - smaller.latency)
        return gain + math.hypot(self.error, smaller.error) > WORTHWHILE_GAIN * growth


class Cohort:
    """Consecutive requests, timed together, so that the quick ones do not speak for the slow."""

    def __init__(self, size: int, least_crowd: float) -> None:
        self.vacancies = self._size = size
        self.least_crowd = least_crowd
        self.out: dict[float, tuple[float, int]] = {}  # by lease number: when it left, and in what crowd
        self._landed: list[tuple[float, int]] = []  # how long it took, and in what crowd

    def land(self, number: float, outcome: Outcome, now: float) -> Reading | None:
        left_at, crowd = self.out.pop(number)
        if outcome is not Outcome.ANSWERED:
            self.vacancies += 1
            return None
        self._landed.append((now - left_at, crowd))
        if len(self._landed) < 0.75 * self._size:
            return None
        members = self._landed + [(now - left_at, crowd) for left_at, crowd in self.out.values()]
        latencies = [math.log(seconds + 1e-4) for seconds, _ in members]
        latency = fmean(latencies)
        error = math.dist(latencies, [latency] * len(members)) / len(members)
        return Reading(fmean([math.log(crowd) for _, crowd in members]), latency, error)


class Concurrency:
    def __init__(self, most: int, timeout: float) -> None:
        self._most = most
        self._timeout = timeout
        self._first_wave = min(most, max(SMALLEST, int(min(12, timeout / SLOWEST_TURN_SECONDS))))
        self.in_flight = 0
        self.window = self._target = self._home = self._first_wave
        self.opens_at = math.inf  # when the window may next widen by one on its way to the target
        self.vouched = False  # a server that announces limits has promised to serve that much
        self._answered = False
        self._latency = 0.0
        self._cohort = Cohort(self.window, 0)
        self._home_reading: Reading | None = None
        self._ramping = self._upward = True
        self._rest = 0
        self._timeouts = 0.0
        self._cut_at = -math.inf

    def enter(self, lease: Lease) -> None:
        self.in_flight = crowd = self.in_flight + 1
        now = lease.granted_at
        if crowd > self.window and self.window < self._target:
            self.window += 1
            # Widening gradually lets a 429 come back before a whole wave has left.
            gap = min(self._latency, 2.0) / self.window
            late = max(self.opens_at, now - CATCH_UP_SECONDS)
            self.opens_at = late + gap if self.window < self._target else math.inf
        cohort = self._cohort
        if cohort.vacancies and crowd >= cohort.least_crowd:
            cohort.least_crowd = 0
            cohort.vacancies -= 1
            cohort.out[lease.sent[0]] = now, crowd

    def leave(self, lease: Lease, outcome: Outcome, now: float) -> None:
        self.in_flight -= 1
        if outcome is Outcome.ANSWERED:
            self._timeouts *= 0.8
            if not self._answered:
                self._answered = True
                self._aim(self._target, now)
        elif outcome is Outcome.TIMED_OUT and lease.granted_at >= self._cut_at:
            self._timeouts += 1
            if self._timeouts >= 2.5 or self._latency > self._timeout / 4:
                self._retreat(now)
        number = lease.sent[0]
        if number in self._cohort.out and (reading := self._cohort.land(number, outcome, now)):
            self._latency = math.exp(reading.latency)
            self._judge(reading)
            self._try(self._next_target(reading), now)

    def restart(self) -> None:
        """Back to the first wave; the first answer starts the climb to where the window was."""
        self.window = min(self.window, self._first_wave)
        self._answered, self.opens_at = False, math.inf
        self._cohort = Cohort(self.window, 0) if not self._latency else self._cohort_for(self._target)

    def _judge(self, reading: Reading) -> None:
        """Makes the target home if it did better than home."""
        home = self._home_reading
        if home is None or self._target == self._home:
            better = True
        elif self._target > self._home:
            better = self._latency < HARMLESS_SECONDS or reading.outruns(home)
        else:
            better = not home.outruns(reading)
        if better:
            self._home, self._home_reading = self._target, reading
        else:
            self._rest = 1 if self._ramping else REST_COHORTS
            self._upward = not self._upward and not self._ramping
            self._ramping = False

    def _next_target(self, reading: Reading) -> int:
        home = self._home
        if self._rest:
            self._rest -= 1
            return home
        if self._upward or self._latency < HARMLESS_SECONDS:
            step = max(2.0, 8 * self._latency) if self._ramping else 2.0
            target = home * step
            if not self.vouched:
                # Even if all the newcomers only queue, they are answered in half the timeout.
                drained = math.exp(reading.crowd - reading.latency) * self._timeout / 2
                target = min(target, home * 8, max(drained, home * 1.25))
            target = min(self._most, math.ceil(target))
        else:
            target = min(home, max(SMALLEST, round(home * 0.6)))
        if target == home:
            self._upward, self._rest = not self._upward, REST_COHORTS
        return target

    def _retreat(self, now: float) -> None:
        self._home = min(self._most, max(SMALLEST, min(self._home, self.window // 2)))
        self._home_reading, self._ramping, self._upward = None, False, False
        self._timeouts, self._cut_at = 0.0, now
        self._try(self._home, now)

    def _try(self, target: int, now: float) -> None:
        self._cohort = self._cohort_for(target)
        self._aim(target, now)

    def _cohort_for(self, target: int) -> Cohort:
        return (
            Cohort(max(12, target // 2), target / 2)
            if self._ramping
            else Cohort(max(16, 2 * target), target * 0.9)
        )

    def _aim(self, target: int, now: float) -> None:
        self._target = target
        self.window = min(self.window, target)
        self.opens_at = now if self._answered and self.window < target else math.inf
