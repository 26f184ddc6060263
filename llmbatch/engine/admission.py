"""A call asks each of its scopes for room, and gets a flight or a time to ask again."""

import math
import time
from dataclasses import dataclass

from llmbatch.engine.budgets import worst_case
from llmbatch.engine.composing import compose
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.routes import Member
from llmbatch.engine.work import Call, Payload, Refusal, Scope
from llmbatch.errors import RowError
from llmbatch.limits.ceilings import Ceiling
from llmbatch.limits.leases import Binds, Lease, Wait
from llmbatch.providers.failures import Code
from llmbatch.providers.prices import STANDARD
from llmbatch.providers.wires import EMBEDDINGS

MEMORY_BYTES = 16 << 20  # of requests and expected replies; each is held two or three times over
BYTES_A_CALL, BYTES_A_ROW = 1000, 500
LONGEST_SHARED_PAUSE = 120


@dataclass(slots=True)
class Flight:
    call: Call
    member: Member
    payload: Payload
    lease: Lease
    ticket: int | None
    worst_case: float
    sent_at: float  # by the wall clock
    reservation: int | None = None


class TooLargeError(RowError):
    """A call that could never fit under a stated limit."""


class Admission:
    def __init__(self, pipeline: Pipeline) -> None:
        self.in_flight = 0
        self.vector_bytes = 16_384  # in a reply, until one has shown the real size
        self._settings = settings = pipeline.settings
        self._routes = pipeline.routes
        self._budgets = pipeline.budgets
        self._commons = pipeline.commons
        self._form = pipeline.form
        self._halt = pipeline.halt
        self._account = pipeline.pool.name
        self._ceiling = self._commons.ceiling(self._account, settings.rpm, settings.tpm)
        self._tenant_ceilings: dict[str, Ceiling] = {}
        self._weight = 0

    async def ask(self, call: Call, now: float) -> Flight | Refusal:
        """Raises RowError for a call that can never be sent."""
        if self.in_flight >= self._routes.most_in_flight:
            return Refusal(Scope.JOB, Wait(math.inf, Binds.CONCURRENCY))
        member, member_wait = self._best_member(call, now)
        payload = call.payloads[member.dialect]
        tenant = self._tenant_ceiling(call.tenant)
        ceilings = [limit for limit in (tenant, member.ceiling, self._ceiling) if limit.paces]
        tokens = member.governor.tokens(payload.demand) if ceilings else 0
        for limit in ceilings:
            if limit.tpm and tokens > limit.tpm:
                raise TooLargeError(
                    f"It needs about {tokens:,.0f} tokens, over the limit of {limit.tpm:,.0f} a minute."
                )

        if tenant.paces and (wait := tenant.wait(tokens, now)):
            return Refusal(Scope.TENANT, wait)
        if member_wait:
            return Refusal(Scope.MODEL, member_wait)
        worst = 0.0
        if self._budgets.any:
            worst = self.worst_case(call, member, payload)
            if refusal := self._budgets.refusal(call.tenant, worst, now):
                if refusal.scope is Scope.JOB and not self._budgets.could_afford(worst):
                    self._halt.stop(self._budgets.job_stop())
                return refusal
        weight = call.weight or self._weigh(call, payload)
        if not call.weight and self.in_flight and self._weight + weight > MEMORY_BYTES:
            return Refusal(Scope.JOB, Wait(math.inf, Binds.CONCURRENCY))
        if ceilings:
            if wait := self._ceiling.wait(tokens, now):
                return Refusal(Scope.JOB, wait)
            if not self._commons.claim(ceilings, tokens, now):
                return await self.ask(call, now)  # a ceiling now knows how long to wait
            for limit in ceilings:
                await limit.spend(tokens)

        if self._budgets.any:
            self._budgets.reserve(call.tenant, worst)
        self.in_flight += 1
        self._weight += weight - call.weight
        call.weight = weight
        lease, ticket = (
            member.governor.grant(payload.demand, now),
            member.breaker.ticket(_tells_of_server(call)),
        )
        return Flight(call, member, payload, lease, ticket, worst, time.time())

    def landed(self, flight: Flight, cost: float) -> None:
        self.in_flight -= 1
        if self._budgets.any:
            self._budgets.settle(flight.call.tenant, flight.worst_case, cost)

    def throttled(self, flight: Flight, now: float) -> None:
        """Other runners wait for as long as this one's governor now does."""
        wait = flight.member.governor.wait(flight.payload.demand, now)
        if wait and wait.binds in (Binds.RPM, Binds.TPM):
            self._commons.pause(flight.member.ceiling, min(wait.until - now, LONGEST_SHARED_PAUSE))

    def next_try(self, flight: Flight, at: float, now: float) -> float:
        """A wait that one member asks for does not keep the call from the others."""
        call, member = flight.call, flight.member
        barred = call.barred = (call.barred or {}) | {member: at}
        peers = (peer for peer in self._routes.usable(call.request.model) if peer.is_up)
        return min([at, *(barred.get(peer, now) for peer in peers)])

    def forget(self, call: Call) -> None:
        """The call will not be tried again."""
        self._weight -= call.weight

    def worst_case(self, call: Call, member: Member, payload: Payload) -> float:
        tier = call.request.body.get("service_tier", STANDARD)
        # A request for the cheap tier may be served, and billed, by the standard one.
        return worst_case(
            member.prices.price(member.model, STANDARD if tier == "flex" else str(tier)), payload
        )

    def _best_member(self, call: Call, now: float) -> tuple[Member, Wait | None]:
        """The least busy member with room, or else the one that will have room first."""
        members = self._routes.members(call.request.model)
        if len(members) > 1:
            members = sorted(self._routes.usable(call.request.model), key=lambda m: m.governor.in_flight)
        soonest: tuple[Member, Wait] | None = None
        for member in members:
            payload = call.payloads.get(member.dialect)
            if payload is None:
                payload = call.payloads[member.dialect] = compose(call, member.dialect, self._form)
            wait = member.breaker.wait(now) or member.governor.wait(payload.demand, now)
            if member.ceiling.paces:
                tokens = member.governor.tokens(payload.demand)
                if member.ceiling.tpm and tokens > member.ceiling.tpm:
                    continue
                wait = wait or member.ceiling.wait(tokens, now)
            if not wait and call.barred and call.barred.get(member, 0) > now:
                wait = Wait(call.barred[member], Binds.SERVER)
            if not wait:
                return member, None
            if soonest is None or wait.until < soonest[1].until:
                soonest = member, wait
        return soonest or (members[0], None)  # it is too large for every one of them

    def _tenant_ceiling(self, tenant: str) -> Ceiling:
        if tenant not in self._tenant_ceilings:
            own = (self._settings.tenants or {}).get(tenant, {})
            self._tenant_ceilings[tenant] = self._commons.ceiling(
                f"{self._account} for {tenant}", own.get("rpm", self._settings.tenant_rpm), own.get("tpm")
            )
        return self._tenant_ceilings[tenant]

    def _weigh(self, call: Call, payload: Payload) -> int:
        each = self.vector_bytes if call.request.wire is EMBEDDINGS else BYTES_A_ROW
        return len(payload.content) + BYTES_A_CALL + each * len(call.rows)


def _tells_of_server(call: Call) -> bool:
    """Whether a failure would point at the server. One of a call that has failed before may not."""
    failure = call.last_failure
    return failure is None or failure.code == Code.UNREACHABLE or failure.http_status in (429, 503, 529)
