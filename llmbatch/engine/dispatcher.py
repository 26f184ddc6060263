"""The online loop: land what has come back, commit it, then send whatever has room."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence

from llmbatch.engine.admission import Admission, Flight, TooLargeError
from llmbatch.engine.intake import INVALID_ROW
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.recovery import Recovery
from llmbatch.engine.settlement import Heading
from llmbatch.engine.work import Call, Refusal, Scope
from llmbatch.errors import RowError
from llmbatch.limits.leases import Feedback, Outcome
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.http import Connection, Exchange
from llmbatch.store.journal import SENT, Attempt

SENDS_A_PASS = 40  # then they leave, and the server works while the next are written
GROUP, GROUP_SECONDS = 40, 0.004  # with many in flight, replies wait this briefly to share a commit
LONGEST_NAP = 0.1  # a stop is noticed this soon
ABANDONED = Failure(Kind.TRANSIENT, Code.TIMEOUT, "The time limit came before the reply.")


class Dispatcher:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._halt, self._progress = pipeline.halt, pipeline.progress
        self._scheduler, self._settlement, self._routes = (
            pipeline.scheduler,
            pipeline.settlement,
            pipeline.routes,
        )
        settings = pipeline.settings
        self._mode = "flex" if settings.mode == "flex" else "online"
        self._admission = Admission(pipeline)
        self._recovery = Recovery(
            settings, self._routes, self._scheduler, self._progress, pipeline.listener, self._halt
        )
        self._flying: dict[int, tuple[Flight, asyncio.Task[None]]] = {}
        self._landed: deque[tuple[Flight, Exchange, float]] = deque()
        self._woken = pipeline.woken
        self._sends_left = math.inf

    async def run(self, most_calls: float = math.inf) -> None:
        self._sends_left = most_calls
        halt, scheduler, loop = self._halt, self._scheduler, asyncio.get_running_loop()
        while True:
            self._woken.clear()
            until = math.inf
            with halt.catching(self._pipeline.state.folder):
                if halt.abandon:
                    self._abandon()
                if self._landed and (self._group_is_full or time.monotonic() >= self._group_due):
                    self._land()
                if not halt.reason:
                    until = await self._send()
            until = min(until, self._group_due)
            self._progress.in_flight = len(self._flying)
            if not self._flying:
                if halt.reason or scheduler.is_drained or not self._sends_left:
                    return
                if not scheduler.more_to_come and scheduler.hurry():
                    continue
            if (nap := min(until - time.monotonic(), LONGEST_NAP)) <= 0:
                await asyncio.sleep(0)
            elif not self._woken.is_set():
                alarm = loop.call_later(max(nap, 0.001), self._woken.set)
                await self._woken.wait()
                alarm.cancel()

    async def _send(self) -> float:
        """Returns when to try again, if no reply lands sooner."""
        scheduler, admitted = self._scheduler, list[Flight]()
        blocked: set[str] = set()
        until, binds = math.inf, None
        for _ in range(SENDS_A_PASS):
            now = time.monotonic()
            if self._halt.reason or not self._sends_left or (call := scheduler.peek(now, blocked)) is None:
                break
            try:
                granted = await self._admission.ask(call, now)
            except RowError as error:
                self._reject(call, error)
                continue
            if not isinstance(granted, Refusal):
                scheduler.take(call)
                admitted.append(granted)
                self._sends_left -= 1
                continue
            binds = granted.wait.binds
            if granted.scope is Scope.TENANT:
                scheduler.hold(call, granted.wait.until)
                continue
            until = min(until, granted.wait.until)
            if granted.scope is Scope.JOB:
                break
            blocked.add(model := call.request.model)
            for member in self._routes.members(model):
                self._recovery.watch_daily_limit(member, model, now)
        else:
            until = 0
        self._progress.binds = binds or self._progress.binds
        self._launch(admitted)
        self._settlement.commit()
        return min(until, scheduler.next_timer)

    def _reject(self, call: Call, error: RowError) -> None:
        self._scheduler.take(call)
        self._admission.forget(call)
        code = Code.TOO_LARGE if isinstance(error, TooLargeError) else INVALID_ROW
        self._settlement.give_up(call.rows, Failure(Kind.ROW, code, str(error)))

    def _launch(self, flights: Sequence[Flight]) -> None:
        if flights and self._pipeline.budgets.any:  # recorded first, so that a crash cannot lift the cap
            held = [Attempt(*self._heading(f), SENT, unconfirmed_usd=f.worst_case) for f in flights]
            for flight, reservation in zip(flights, self._pipeline.journal.reserve(held), strict=True):
                flight.reservation = reservation
        for flight in flights:
            connection = self._routes.connection(flight.member, flight.call.request.wire)
            self._flying[id(flight)] = flight, asyncio.create_task(self._fly(flight, connection))

    async def _fly(self, flight: Flight, connection: Connection) -> None:
        try:
            exchange = await connection.exchange(flight.payload.content)
        except Exception as error:  # one strange reply must not leave the job waiting for it
            exchange = Exchange(
                Failure(Kind.TRANSIENT, Code.DISCONNECTED, f"The reply broke the client: {error!r}")
            )
        self._landed.append((flight, exchange, time.monotonic()))
        if len(self._landed) == 1 or self._group_is_full:
            self._woken.set()

    @property
    def _group_is_full(self) -> bool:
        return len(self._landed) >= min(len(self._flying) // 4, GROUP)

    @property
    def _group_due(self) -> float:
        return self._landed[0][2] + GROUP_SECONDS if self._landed else math.inf

    def _abandon(self) -> None:
        for flight, task in self._flying.values():
            if task.cancel():
                self._landed.append((flight, Exchange(ABANDONED), time.monotonic()))

    def _land(self) -> None:
        """Nothing new is sent until these are committed."""
        try:
            while self._landed:
                flight, exchange, now = self._landed.popleft()
                del self._flying[id(flight)]
                self._settle(flight, exchange, now)
        finally:
            self._settlement.commit()

    def _settle(self, flight: Flight, exchange: Exchange, now: float) -> None:
        call, member, outcome = flight.call, flight.member, exchange.outcome
        heading, latency = self._heading(flight), now - flight.lease.granted_at
        member.governor.settle(flight.lease, _feedback(exchange), now)
        if isinstance(outcome, Failure):
            at_most = self._admission.worst_case(call, member, flight.payload) if outcome.maybe_billed else 0
            self._admission.landed(flight, self._settlement.failed(heading, outcome, latency, at_most))
            if outcome is ABANDONED:
                return
            if outcome.kind is Kind.THROTTLED:
                self._admission.throttled(flight, now)
            if (again := self._recovery.failed(flight, outcome, now)) is not None:
                self._progress.retries += 1
                self._scheduler.retry(call, self._admission.next_try(flight, again, now))
                return
            self._settlement.give_up(call.rows, outcome)
        else:
            form, reserved = self._pipeline.form, flight.worst_case
            cost = self._settlement.answered(heading, call.rows, outcome, member, form, latency, reserved)
            self._admission.landed(flight, cost)
            self._recovery.answered(flight, now)
            self._pipeline.slowest_reply = max(latency, self._pipeline.slowest_reply * 0.999)
            if outcome.vectors:
                self._admission.vector_bytes = outcome.size // len(outcome.vectors)
        self._admission.forget(call)

    def _heading(self, flight: Flight) -> Heading:
        call, member, job = flight.call, flight.member, self._pipeline.job_number
        server = member.place.server.name
        return (
            flight.reservation,
            job,
            flight.sent_at,
            server,
            member.model,
            call.tenant,
            self._mode,
            len(call.rows),
        )


def _feedback(exchange: Exchange) -> Feedback:
    outcome, announced = exchange
    if not isinstance(outcome, Failure):
        if (usage := outcome.usage) is None:
            return Feedback(Outcome.ANSWERED, announced)
        return Feedback(
            Outcome.ANSWERED,
            announced,
            None,
            None,
            usage.input_tokens,
            usage.cached_tokens,
            usage.output_tokens,
        )
    if outcome.kind is Kind.THROTTLED and outcome.code != Code.NO_CAPACITY:
        return Feedback(Outcome.THROTTLED, announced, outcome.retry_after, outcome.throttled_by)
    return Feedback(Outcome.TIMED_OUT if outcome.code == Code.TIMEOUT else Outcome.FAILED, announced)
