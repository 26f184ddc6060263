"""What an attempt's outcome means for its server and for its call: try again, give up, or stop the job."""

import math

from llmbatch.engine.admission import Flight
from llmbatch.engine.events import Listener, Progress
from llmbatch.engine.halt import Halt, Stop
from llmbatch.engine.routes import Member, Routes, clock_time
from llmbatch.engine.scheduler import Scheduler
from llmbatch.limits.backoff import backoff
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.settings import Settings

# A server that has never answered is more likely a wrong address than an outage, so it gets less patience.
PATIENCE_UNREACHED, PATIENCE_UNPROVEN = 5.0, 30.0
RETRY_FOR_SECONDS = 1800
PACK_ATTEMPTS = 3  # then it is split, in case one row brings the server down
ABOUT_THE_CONTENT = "context|too (long|large|many)|content.?(filter|policy)|moderat"

ADVICE: dict[str, tuple[str, str]] = {
    Code.NO_CREDIT: ("The account has no credit left, or is past its spend limit. Check its billing.", ""),
    Code.BAD_KEY: ("The key was refused. {key}", ""),
    Code.UNKNOWN_MODEL: (
        "There is no model {model} at {server}. Check --model and --base-url.",
        "--model NAME",
    ),
    Code.DAILY_LIMIT: ("The daily limit for {model} is spent. Resume {when}.", ""),
}


class Recovery:
    def __init__(
        self,
        settings: Settings,
        routes: Routes,
        scheduler: Scheduler,
        progress: Progress,
        listener: Listener,
        halt: Halt,
    ) -> None:
        self._settings = settings
        self._routes = routes
        self._scheduler = scheduler
        self._progress = progress
        self._listener = listener
        self._halt = halt
        self._answered_at = -math.inf

    def answered(self, flight: Flight, now: float) -> None:
        member = flight.member
        member.answered_at = self._answered_at = now
        member.troubled_since, member.lost = math.inf, member.lost if member.retired else None
        if flight.payload.with_schema:
            member.dialect.takes_schemas = True
        elif flight.call.schemaless and member.dialect.takes_schemas is None:
            member.dialect.takes_schemas = False
            self._listener.noted(
                f"{member.place.server.name} refuses schemas, so answers are checked here only."
            )
        self._responded(flight)

    def failed(self, flight: Flight, failure: Failure, now: float) -> float | None:
        """Returns when to try the call again, or None to give it up."""
        if failure.kind is Kind.TRANSIENT:
            return self._transient(flight, failure, now)
        self._responded(flight)
        if failure.kind is Kind.THROTTLED:
            return self._throttled(flight, failure, now)
        if failure.kind is Kind.ROW:
            return now if self._reworded(flight, failure) else None
        if failure.code == Code.UNKNOWN_MODEL and self._settings.keep_going and not self._has_others(flight):
            return None
        self._lose(flight.member, flight.call.request.model, stop_for(flight.member, failure), for_good=True)
        return now

    def watch_daily_limit(self, member: Member, model: str, now: float) -> None:
        until = member.governor.day_spent_until
        if until is not None and not member.retired:
            failure = Failure(Kind.JOB, Code.DAILY_LIMIT, "", retry_after=until - now)
            self._lose(member, model, stop_for(member, failure), for_good=True)

    def _has_others(self, flight: Flight) -> bool:
        members = self._routes.members(flight.call.request.model)
        return any(member is not flight.member and not member.lost for member in members)

    def _responded(self, flight: Flight) -> None:
        if flight.member.breaker.responded(flight.ticket):
            flight.member.governor.restart()
            self._scheduler.probing.discard(flight.call.request.model)
            self._listener.noted(f"{flight.member.place.server.name} is back.")

    def _transient(self, flight: Flight, failure: Failure, now: float) -> float | None:
        call, member = flight.call, flight.member
        was_up = member.is_up
        in_outage = member.breaker.failed(flight.ticket, now)
        if was_up and not member.is_up:
            self._listener.noted(f"{member.place.server.name} seems to be down. {failure.message}")
            if not any(other.is_up for other in self._routes.members(call.request.model)):
                self._scheduler.probing.add(call.request.model)
        call.last_failure = failure
        if not in_outage:
            call.failures += 1
            call.first_failure_at = call.first_failure_at or now

        patience = self._settings.max_outage
        nothing_works = self._progress.done == self._progress.failed and failure.code != Code.TIMEOUT
        if member.answered_at is None and not member.governor.in_flight:
            patience = min(
                patience, PATIENCE_UNREACHED if failure.code == Code.UNREACHABLE else PATIENCE_UNPROVEN
            )
        self._watch_trouble(flight, failure, now, patience if in_outage or nothing_works else math.inf)

        attempts = min(self._settings.max_attempts, PACK_ATTEMPTS if len(call.rows) > 1 else math.inf)
        if not in_outage and (call.failures >= attempts or now - call.first_failure_at > RETRY_FOR_SECONDS):
            if member.answered_at is None and not member.lost and self._has_others(flight):
                self._lose(member, call.request.model, _outage(member, failure, now), for_good=False)
            if member.lost and self._has_others(flight):  # the fault may be the server's and not the row's
                call.failures, call.first_failure_at = 0, 0
                return now + backoff(self._settings.max_attempts, failure.retry_after)
            if nothing_works and self._progress.waiting == 1:
                self._lose(member, call.request.model, _outage(member, failure, now), for_good=False)
                if self._halt.reason:  # the row stays unanswered, so that the job ends as stopped
                    return now
            return None
        return now + backoff(call.failures, failure.retry_after)

    def _throttled(self, flight: Flight, failure: Failure, now: float) -> float:
        """A 429 costs no attempt. It counts against the job only while nothing at all is being answered."""
        call = flight.call
        self._progress.throttled += 1
        progressing = self._answered_at > call.last_stall_at or flight.member.governor.in_flight
        call.stalls = 0 if progressing and failure.code != Code.NO_CAPACITY else call.stalls + 1
        call.last_stall_at = now
        spent = (
            call.stalls > self._settings.max_attempts and not progressing and failure.code != Code.NO_CAPACITY
        )
        self._watch_trouble(flight, failure, now, 0 if spent else self._settings.max_outage)
        return now + backoff(call.stalls, failure.retry_after)

    def _watch_trouble(self, flight: Flight, failure: Failure, now: float, patience: float) -> None:
        member, model = flight.member, flight.call.request.model
        member.troubled_since = min(member.troubled_since, now)
        if (failure.retry_after or 0) > self._settings.max_outage:
            when = clock_time(failure.retry_after or 0)
            message = (
                f"{member.place.server.name} asks for a long wait. Resume after {when}. {failure.message}"
            )
            self._lose(member, model, Stop("long_wait", message), for_good=True)
        elif now - member.troubled_since >= patience:
            self._lose(member, model, _outage(member, failure, now), for_good=False)

    def _reworded(self, flight: Flight, failure: Failure) -> bool:
        """Some refusals are of a way of asking, not of the row. Returns whether there is another way."""
        call, dialect = flight.call, flight.member.dialect
        if not dialect.learn_cap_field(failure, flight.payload.content):
            about_content = failure.code == Code.TOO_LARGE or failure.mentions(ABOUT_THE_CONTENT)
            if dialect.takes_schemas or not flight.payload.with_schema or about_content:
                return False
            call.schemaless = True
        call.payloads.clear()
        return True

    def _lose(self, member: Member, model: str, reason: Stop, *, for_good: bool) -> None:
        news = member.lost is None
        member.lost, member.retired = member.lost if member.retired else reason, member.retired or for_good
        if all(other.lost for other in self._routes.members(model)):
            self._halt.stop(reason)
        elif news:
            self._listener.noted(f"The rest of the pool takes over. {reason.message}")


def stop_for(member: Member, failure: Failure) -> Stop:
    server = member.place.server
    advice, flags = ADVICE.get(failure.code, ("{server} refuses this job.", ""))
    key = (
        f"Check {server.key_variable}."
        if server.key
        else "None was sent: name its variable with --api-key-env."
    )
    waits_long = (failure.retry_after or 0) > 60  # some providers state a few seconds for a spent day
    when = f"after {clock_time(failure.retry_after or 0)}" if waits_long else "when it resets, within a day"
    message = advice.format(server=server.name, model=member.model, key=key, when=when)
    said = f" The server said: {failure.message}" if failure.message else ""
    return Stop(str(failure.code), message + said, flags)


def _outage(member: Member, failure: Failure, now: float) -> Stop:
    seconds = now - member.troubled_since
    return Stop(
        "outage", f"{member.place.server.name} has given no answer for {seconds:.0f} s. {failure.message}"
    )
