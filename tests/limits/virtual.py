"""Providers on a virtual clock, and a loop that runs a job against one through a governor."""

import heapq
import math
import random
from collections import deque
from dataclasses import dataclass, field

from llmbatch.limits.governor import BINDS, Governor
from llmbatch.limits.leases import Announcement, Demand, Feedback, Outcome, Unit


def between(chance, low, high):
    return math.exp(chance.uniform(math.log(low), math.log(high)))


class Bucket:
    """Refills continuously and holds `seconds` of its limit."""

    def __init__(self, per_minute, seconds):
        self.seconds, self.used, self.at = seconds, 0.0, 0.0
        self.resize(per_minute)

    def resize(self, per_minute):
        self.rate = per_minute / 60
        self.size = self.rate * self.seconds

    def advance(self, now):
        self.used = max(0.0, self.used - (now - self.at) * self.rate)
        self.at = now

    def excess(self, amount):
        return self.used + min(amount, self.size) - self.size

    def seconds_to_free(self, amount):
        return amount / self.rate

    def charge(self, amount):
        self.used += amount


class FixedWindow(Bucket):
    def advance(self, now):
        if now // self.seconds != self.at // self.seconds:
            self.used = 0.0
        self.at = now

    def seconds_to_free(self, amount):
        return self.seconds - self.at % self.seconds


class SlidingWindow(Bucket):
    def __init__(self, per_minute, seconds):
        super().__init__(per_minute, seconds)
        self.log = deque()

    def advance(self, now):
        while self.log and self.log[0][0] <= now:
            self.used -= self.log.popleft()[1]
        self.at = now

    def seconds_to_free(self, amount):
        if amount < self.used:
            for expires_at, charged in self.log:
                amount -= charged
                if amount <= 1e-6:
                    return expires_at - self.at
        return self.log[-1][0] - self.at if self.log else 0.0

    def charge(self, amount):
        self.used += amount
        self.log.append((self.at + self.seconds, amount))


class Limit:
    """A limit a minute. Headers show the minute; `burst` seconds of it are enforced unannounced."""

    def __init__(self, unit, per_minute, burst=60, kind=Bucket, announced=True):
        self.unit, self.announced = unit, announced
        self.meters = [kind(per_minute, 60)] + ([kind(per_minute, burst)] if burst < 60 else [])

    def resize(self, per_minute):
        for meter in self.meters:
            meter.resize(per_minute)

    def wait(self, amount, now):
        seconds = 0.0
        for meter in self.meters:
            meter.advance(now)
            if (excess := meter.excess(amount)) > 1e-6:
                seconds = max(seconds, meter.seconds_to_free(excess))
        return seconds

    def charge(self, amount):
        for meter in self.meters:
            meter.charge(amount)

    def announcement(self):
        shown = self.meters[0]
        remaining = max(0, int(shown.size - shown.used))
        return Announcement(self.unit, shown.size, remaining, shown.seconds_to_free(shown.used))


class DailyLimit(Limit):
    def __init__(self, unit, per_day):
        self.unit, self.announced = unit, True
        self.meters = [Bucket(per_day / 1440, 86_400)]


@dataclass
class Provider:
    limits: list = field(default_factory=list)
    latency: float = 0.3
    spread: float = 0.0  # sigma of the log-normal latency
    round_trip: float = 0.02  # of a refusal
    slots: int | None = None  # requests served at once; the others queue
    crowding: float = 0.0  # each request being served slows a new one by this share of the latency
    charges_cap: bool = True
    counts_refusals: bool = False
    explains: bool = True  # a 429 names its limit
    faults: float = 0.0
    stray_429s: float = 0.0  # share of requests refused at any rate
    stray_wait: float | None = None  # their Retry-After
    few_slots: bool = False  # what its preset tells the governor
    seed: int = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.busy_until = []

    def service_seconds(self, now):
        return self.latency * self.random.lognormvariate(0, self.spread)

    def finish_time(self, now):
        if self.slots is None:
            return now + self.service_seconds(now)
        while self.busy_until and self.busy_until[0] <= now:
            heapq.heappop(self.busy_until)
        start = heapq.heappop(self.busy_until) if len(self.busy_until) >= self.slots else now
        finish = start + self.service_seconds(now) * (1 + self.crowding * len(self.busy_until))
        heapq.heappush(self.busy_until, finish)
        return finish

    def charges(self, row):
        output = row.cap if self.charges_cap and row.cap else row.output
        return 1, row.prompt + output, row.prompt, row.output

    def announcements(self):
        return tuple(limit.announcement() for limit in self.limits if limit.announced)

    def receive(self, row, now):
        """When the reply lands, and what it says."""
        if self.stray_429s and self.random.random() < self.stray_429s:
            return now + self.round_trip, Feedback(Outcome.THROTTLED, retry_after=self.stray_wait)
        charges = self.charges(row)
        wait, unit = max(((it.wait(charges[it.unit], now), it.unit) for it in self.limits), default=(0, 0))
        if any(charges[limit.unit] > limit.meters[0].size for limit in self.limits):
            return now + self.round_trip, Feedback(Outcome.FAILED, self.announcements())
        if wait:
            for limit in self.limits:
                if self.counts_refusals and limit.unit is Unit.REQUESTS:
                    limit.charge(1)
            said = self.announcements()
            named = BINDS[unit] if self.explains else None
            return now + self.round_trip, Feedback(Outcome.THROTTLED, said, wait if said else None, named)
        for limit in self.limits:
            limit.charge(charges[limit.unit])
        if self.faults and self.random.random() < self.faults:
            return self.finish_time(now), Feedback(Outcome.FAILED)
        usage = {"input_tokens": row.prompt, "output_tokens": row.output}
        return self.finish_time(now), Feedback(Outcome.ANSWERED, self.announcements(), **usage)


@dataclass(slots=True)
class Row:
    prompt: int = 100
    output: int = 20
    cap: int | None = 50

    @property
    def demand(self):
        return Demand(80 + 3 * self.prompt, self.cap)


def rows(prompt=(100, 100), output=(20, 20), cap=50, seed=0):
    chance = random.Random(seed)
    while True:
        yield Row(int(chance.uniform(*prompt)), int(chance.uniform(*output)), cap)


class Job:
    """Sends rows as fast as the governor allows. A throttled one rests as asked, and then goes first."""

    def __init__(self, provider, source=None, *, share=1.0, max_in_flight=10_000, timeout=600.0, cpu=1e-4):
        self.provider, self.timeout = provider, timeout
        self.governor = Governor(
            share=share, max_in_flight=max_in_flight, timeout=timeout, few_slots=provider.few_slots
        )
        self.source = iter(rows() if source is None else source)
        self.upcoming = next(self.source, None)
        self.resting = []  # (until when, a tie-break, row)
        self.replies = []
        self.now = 0.0
        self.sent = self.throttled = self.timed_out = self.failed = self.peak = 0
        self.accepted = []  # (when it was sent, when it was answered, row)
        self.jitter = random.Random(provider.seed)
        self.arrived_at = 0.0
        self.cpu = cpu  # seconds that sending a request keeps the client busy

    def run(self, until=math.inf):
        governor, replies = self.governor, self.replies
        while self.now < until and governor.day_spent_until is None:
            wake_at = self.send_what_fits()
            if replies and replies[0][0] <= min(wake_at, until):
                self.now = max(self.now, replies[0][0])
                while replies and replies[0][0] <= self.now:
                    self.land(*heapq.heappop(replies)[2:])
            elif wake_at == math.inf and not replies:
                assert not (self.upcoming or self.resting) or governor.day_spent_until, "the job is stuck"
                break
            else:
                self.now = max(self.now, min(wake_at, until))
        return self

    def send_what_fits(self):
        for _ in range(32):  # then the event loop has a turn
            rested_at = self.resting[0][0] if self.resting else math.inf
            row = self.resting[0][2] if rested_at <= self.now else self.upcoming
            if row is None:
                return rested_at
            demand = row.demand
            if wait := self.governor.wait(demand, self.now):
                assert wait.until > self.now
                until = min(wait.until, rested_at) if rested_at > self.now else wait.until
                return until + 0.001  # timers fire late
            if rested_at <= self.now:
                heapq.heappop(self.resting)
            else:
                self.upcoming = next(self.source, None)
            self.send(row, self.governor.grant(demand, self.now))
            self.now += self.cpu
        return self.now

    def send(self, row, lease):
        self.sent += 1
        self.peak = max(self.peak, self.governor.in_flight)
        self.arrived_at = max(self.arrived_at, self.now + 0.003 * self.jitter.random())
        lands_at, feedback = self.provider.receive(row, self.arrived_at)
        if lands_at > self.now + self.timeout:
            lands_at, feedback = self.now + self.timeout, Feedback(Outcome.TIMED_OUT)
        if feedback.outcome is Outcome.ANSWERED:
            self.accepted.append((self.now, lands_at, row))
        heapq.heappush(self.replies, (lands_at, self.sent, lease, feedback, row))

    def land(self, lease, feedback, row):
        self.governor.settle(lease, feedback, self.now)
        if feedback.outcome is Outcome.THROTTLED:
            self.throttled += 1
            heapq.heappush(self.resting, (self.now + (feedback.retry_after or 0), self.throttled, row))
        self.timed_out += feedback.outcome is Outcome.TIMED_OUT
        self.failed += feedback.outcome is Outcome.FAILED

    def used(self, unit, since=0.0, until=math.inf):
        """What the provider charged for the requests it accepted in a span of time."""
        charges = self.provider.charges
        return sum(charges(row)[unit] for sent_at, _, row in self.accepted if since <= sent_at < until)

    def answers_a_second(self, since, until):
        return sum(since <= answered_at < until for _, answered_at, _ in self.accepted) / (until - since)

    @property
    def first_answer_at(self):
        return min(answered_at for _, answered_at, _ in self.accepted)
