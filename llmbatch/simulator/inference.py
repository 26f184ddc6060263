"""One inference request from start to finish: checks, limits, faults, the answer, the bill, the wait."""

import heapq
import time
from collections.abc import Callable
from random import Random

from llmbatch.jsonio import Json
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.dialects import Dialect
from llmbatch.simulator.exchange import Headers, Rejection, Reply, Request
from llmbatch.simulator.ledger import Account, Ledger, Usage
from llmbatch.simulator.model import Model, Question
from llmbatch.simulator.quota import Quota

SLOW_SECONDS = 2


def server_error() -> Rejection:
    return Rejection(500, None, "The server had an error while processing your request.")


def overloaded() -> Rejection:
    return Rejection(503, "server_is_overloaded", "The server is overloaded.", "service_unavailable_error")


FAULTS: tuple[Callable[[Dialect], Reply], ...] = (
    lambda dialect: dialect.error(server_error()),
    lambda dialect: dialect.error(overloaded()),
    lambda dialect: Reply(200, dialect.error(server_error()).body),
    lambda _: Reply(502, b"<html><body>502 Bad Gateway</body></html>", {"content-type": "text/html"}),
    lambda _: Reply(200, b"<html><body>Back soon.</body></html>", {"content-type": "text/html"}),
    lambda _: Reply(200, {"id": "cut-short", "object": "simulated"}, ending="half"),
    lambda _: Reply(ending="reset"),
)


class Inference:
    def __init__(self, behaviour: Behaviour, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._behaviour = behaviour
        self._ledger = ledger
        self._clock = clock
        self._random = Random(behaviour.seed)
        self._model = Model(behaviour, self._random)
        self._quota = Quota(behaviour)
        self._slots_free_at: list[float] = []

    def online(self, dialect: Dialect, request: Request) -> Reply:
        question = dialect.read(request.body, request.headers)
        self._model.check(question)
        self.check_credit()
        now = self._clock()
        try:
            self._admit(question, now)
        except Rejection as rejection:
            self._ledger.stats.throttled += 1
            rejection.headers |= self._limit_headers(dialect, now)
            raise
        if self._fails(question):
            fault = FAULTS[0] if question.marked("[[poison]]") else self._random.choice(FAULTS)
            reply = fault(dialect)
        else:
            body, usage = self._answer(dialect, question, "flex" if question.flex else "default", now)
            if not (self._behaviour.charges_cap and question.cap):
                self._quota.charge(usage.output_tokens)
            reply = Reply(200, body, self._limit_headers(dialect, now))
        reply.delay = self._delay(question)
        return reply

    def batched(self, dialect: Dialect, body: Json) -> tuple[Json, Usage]:
        """One line of a batch, to which rate limits and latency do not apply."""
        question = dialect.read(body, {})
        self._model.check(question)
        self.check_credit()
        if self._fails(question):
            raise server_error()
        return self._answer(dialect, question, "batch", self._clock())

    def check_credit(self) -> None:
        if self._behaviour.credit is not None and self._ledger.requests_billed >= self._behaviour.credit:
            message = "You exceeded your current quota, please check your plan and billing details."
            raise Rejection(429, "insufficient_quota", message, "insufficient_quota")

    def _admit(self, question: Question, now: float) -> None:
        if question.flex and self._random.random() < self._behaviour.flex_unavailable:
            message = "Resource Unavailable: flex has no capacity now. You were not charged."
            raise Rejection(429, "resource_unavailable", message, "resource_unavailable")
        reserved = (question.cap or 0) * question.choices if self._behaviour.charges_cap else 0
        self._quota.admit(question.input_tokens + reserved, now)

    def _fails(self, question: Question) -> bool:
        fails = question.marked("[[poison]]") or self._random.random() < self._behaviour.faults
        self._ledger.stats.faults += fails
        return fails

    def _answer(self, dialect: Dialect, question: Question, tier: str, now: float) -> tuple[Json, Usage]:
        work = self._model.embed if dialect.product == "embeddings" else self._model.complete
        outcome = work(question)
        self._ledger.bill(Account(dialect.product, question.model, tier), outcome.usage, outcome.answered)
        return dialect.write(question, outcome, self._ledger.requests_billed, int(now)), outcome.usage

    def _limit_headers(self, dialect: Dialect, now: float) -> Headers:
        headers: Headers = {}
        for reading in self._quota.readings():
            headers |= dialect.limit_headers(reading, now)
        return headers

    def _delay(self, question: Question) -> float:
        behaviour = self._behaviour
        work = behaviour.latency + SLOW_SECONDS * question.marked("[[slow]]")
        if behaviour.spread:
            work += behaviour.latency * (self._random.lognormvariate(0, behaviour.spread) - 1)
        if not behaviour.slots:
            return work
        start = now = time.monotonic()
        while len(self._slots_free_at) >= behaviour.slots:
            start = max(now, heapq.heappop(self._slots_free_at))
        heapq.heappush(self._slots_free_at, start + work)
        return start + work - now
