"""What a job tells whoever listens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from llmbatch.engine.halt import Stop
from llmbatch.limits.leases import Binds
from llmbatch.store.jobs import Job
from llmbatch.store.journal import Attempt
from llmbatch.store.ledger import Spend


@dataclass(frozen=True)
class Briefing:
    job: int
    resumed: bool
    input: str
    output: str
    models: Sequence[str]
    server: str
    simulated: bool
    rows: int
    to_send: int
    ignored_fields: Sequence[str]

    @classmethod
    def of(
        cls,
        job: Job,
        resumed: bool,
        progress: "Progress",
        server: str,
        models: Iterable[str],
        ignored: Iterable[str],
    ) -> "Briefing":
        assert job.id is not None
        where = job.input, job.output, list(models), server
        return cls(job.id, resumed, *where, job.simulated, progress.rows, progress.waiting, list(ignored))


@dataclass(slots=True)
class Progress:
    """Counted since this process took up the job, except rows and spend, which cover the whole job."""

    rows: int = 0
    waiting: int = 0  # rows that still need a request
    cached: int = 0
    settled: int = 0  # rows given a result by this process
    failed: int = 0
    requests: int = 0
    tokens: int = 0
    retries: int = 0
    throttled: int = 0
    in_flight: int = 0
    spent_before: float = 0.0
    spent: float = 0.0
    unpriced: bool = False
    binds: Binds | None = None
    rpm_limit: float | None = None
    tpm_limit: float | None = None
    activity: str = ""  # what the job is busy with, if not sending requests

    @property
    def done(self) -> int:
        return self.rows - self.waiting


@dataclass(frozen=True)
class Cause:
    """Rows that are not `ok` for one reason, with the first of them as an example."""

    status: str
    code: str
    rows: int
    line: int
    message: str


@dataclass(frozen=True)
class Verdict:
    level: str  # its setting, such as `max_p99`
    missed: bool
    message: str


@dataclass(frozen=True)
class Summary:
    job: int
    output: str  # where the results are: the partial file, after an early stop
    simulated: bool
    rows: int
    seconds: float
    spend: Spend  # of the whole job
    statuses: dict[str, int] = field(default_factory=dict)
    causes: Sequence[Cause] = ()
    oldest_cached_at: float | None = None
    repeats: int = 0  # identical rows that were asked separately
    repeats_usd: float = 0.0
    highest_cap: int = 0
    stop: Stop | None = None
    missed: Sequence[str] = ()  # service levels
    tolerated: bool = False  # the rows that are not `ok` are within --max-error-rate

    @property
    def ok(self) -> int:
        return self.statuses.get("ok", 0)

    @property
    def exit_code(self) -> int:
        if self.stop:
            return self.stop.exit_code
        if self.missed:
            return 4
        return 0 if self.ok == self.rows or self.tolerated else 1


class Listener:
    """Each method is called on the engine's thread, and must return quickly."""

    def checking(self, rows: int) -> None: ...

    def started(self, briefing: Briefing) -> None: ...

    def attempted(self, attempts: Sequence[Attempt]) -> None: ...

    def progressed(self, progress: Progress) -> None: ...

    def noted(self, message: str) -> None: ...

    def judged(self, verdict: Verdict) -> None:
        """When a service level is missed or met again, and for each level when the job has finished."""

    def finished(self, summary: Summary) -> None: ...

    def closed(self) -> None:
        """The last call, however the job ended."""


class Audience(Listener):
    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    def checking(self, rows: int) -> None:
        for listener in self._listeners:
            listener.checking(rows)

    def started(self, briefing: Briefing) -> None:
        for listener in self._listeners:
            listener.started(briefing)

    def attempted(self, attempts: Sequence[Attempt]) -> None:
        for listener in self._listeners:
            listener.attempted(attempts)

    def progressed(self, progress: Progress) -> None:
        for listener in self._listeners:
            listener.progressed(progress)

    def noted(self, message: str) -> None:
        for listener in self._listeners:
            listener.noted(message)

    def judged(self, verdict: Verdict) -> None:
        for listener in self._listeners:
            listener.judged(verdict)

    def finished(self, summary: Summary) -> None:
        for listener in self._listeners:
            listener.finished(summary)

    def closed(self) -> None:
        for listener in self._listeners:
            listener.closed()
