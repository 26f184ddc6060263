"""Service levels: watched while a job runs, and judged when it has finished."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from llmbatch.engine.events import Audience, Listener, Progress, Summary, Verdict
from llmbatch.settings import Settings
from llmbatch.settings.fields import flag
from llmbatch.store import ledger
from llmbatch.store.journal import Attempt
from llmbatch.store.ledger import DAY, Scope, Spend
from llmbatch.store.state import State

LEVELS = ("max_p99", "max_error_rate", "max_cost_per_1k", "max_daily_cost")
ENOUGH = 100  # rows or requests, before a running job's figures mean something
BEYOND_CHANCE = 3  # standard deviations
RECOVERED = 0.95  # of a limit; a figure that hovers at the limit is one incident, not many


class Watch(Listener):
    """Tells the listener when the job so far misses a level, and when it meets it again. It does no I/O."""

    def __init__(self, settings: Settings, days: Mapping[int, Spend], listener: Listener) -> None:
        self._settings = settings
        self._listener = listener
        self._days = defaultdict(Spend, days)
        self._timed = self._slow = 0
        self._missed: set[str] = set()

    def attempted(self, attempts: Sequence[Attempt]) -> None:
        if limit := self._settings.max_p99:
            for seconds in map(ledger.latency, attempts):
                if seconds is not None:
                    self._timed += 1
                    self._slow += seconds > limit
        if self._settings.max_daily_cost is not None:
            for attempt in attempts:
                spend = self._days[day_of(attempt.at)]
                spend.known_cost_usd += attempt.cost_usd or 0
                spend.unpriced_requests += attempt.cost_usd is None

    def progressed(self, progress: Progress) -> None:
        for verdict in self._clear_verdicts(progress):
            if verdict.missed != (verdict.level in self._missed):
                self._missed ^= {verdict.level}
                self._listener.noted(f"{'So far' if verdict.missed else 'Recovered'}: {verdict.message}")
                self._listener.judged(verdict)

    def _clear_verdicts(self, progress: Progress) -> Iterator[Verdict]:
        settings, rows = self._settings, progress.done
        if settings.max_p99 and _is_clear(self._slow, self._timed, 0.01):
            share = self._slow / self._timed
            message = f"{share:.1%} of requests took longer than --max-p99 {settings.max_p99:g} s."
            yield Verdict("max_p99", share > 0.01, message)
        if settings.max_error_rate is not None and _is_clear(progress.failed, rows, settings.max_error_rate):
            yield error_rate(progress.failed, rows, settings.max_error_rate)
        if (limit := settings.max_cost_per_1k) is not None and progress.settled >= ENOUGH:
            verdict = cost_per_1k(None if progress.unpriced else progress.spent, rows, limit)
            if verdict.missed or 1000 * progress.spent / rows <= RECOVERED * limit:
                yield verdict
        if settings.max_daily_cost is not None and self._days:
            yield _worst_day(self._days, settings.max_daily_cost)


def watched(listener: Listener, settings: Settings, state: State) -> Listener:
    """The listener, with a watch beside it if any level is set."""
    if all(getattr(settings, level) is None for level in LEVELS):
        return listener
    days = {} if settings.max_daily_cost is None else _spend_on({day_of(time.time())}, settings, state)
    return Audience(listener, Watch(settings, days, listener))


def judge(summary: Summary, settings: Settings, state: State, listener: Listener) -> Summary:
    """The summary with its verdicts, which cover the whole job, across resumes."""
    if summary.stop:
        return summary
    verdicts = {verdict.level: verdict for verdict in _final_verdicts(summary, settings, state)}
    for verdict in verdicts.values():
        listener.judged(verdict)
    return replace(
        summary,
        missed=[verdict.message for verdict in verdicts.values() if verdict.missed],
        tolerated="max_error_rate" in verdicts and not verdicts["max_error_rate"].missed,
    )


def p99(seconds: float, limit: float) -> Verdict:
    return _verdict("max_p99", seconds, limit, f"The p99 latency is {seconds:.4g} s", f"{limit:g} s")


def error_rate(failed: int, rows: int, limit: float) -> Verdict:
    rate = failed / (rows or 1)
    finding = f"{failed:,} of {rows:,} rows are not ok: {100 * rate:.3g}%"
    return _verdict("max_error_rate", rate, limit, finding, f"{100 * limit:g}%")


def cost_per_1k(cost: float | None, rows: int, limit: float) -> Verdict:
    each = None if cost is None else 1000 * cost / (rows or 1)
    return _cost_verdict("max_cost_per_1k", each, limit, "The cost of 1,000 rows")


def daily_cost(day: int, cost: float | None, limit: float, whose: str = "The") -> Verdict:
    return _cost_verdict("max_daily_cost", cost, limit, f"{whose} spend on {ledger.utc(day)} (UTC)")


def day_of(at: float) -> int:
    return int(at) // DAY * DAY


def _final_verdicts(summary: Summary, settings: Settings, state: State) -> Iterator[Verdict]:
    if settings.max_p99 and (seconds := ledger.p99(state, summary.job)) is not None:
        yield p99(seconds, settings.max_p99)
    if settings.max_error_rate is not None:
        yield error_rate(summary.rows - summary.ok, summary.rows, settings.max_error_rate)
    if settings.max_cost_per_1k is not None:
        yield cost_per_1k(summary.spend.cost_usd, summary.rows, settings.max_cost_per_1k)
    if settings.max_daily_cost is not None:
        days = {*ledger.cost_over_time(state, DAY, Scope(summary.job)), day_of(time.time())}
        yield _worst_day(_spend_on(days, settings, state), settings.max_daily_cost)


def _spend_on(days: set[int], settings: Settings, state: State) -> dict[int, Spend]:
    """Of every job in the state folder."""
    spent = ledger.cost_over_time(state, DAY, Scope(since=min(days), simulated=settings.simulate))
    return {day: spent.get(day, Spend()) for day in days}


def _worst_day(days: Mapping[int, Spend], limit: float) -> Verdict:
    day = max(days, key=lambda day: (days[day].cost_usd is None, days[day].known_cost_usd))
    return daily_cost(day, days[day].cost_usd, limit)


def _is_clear(bad: int, total: int, share: float) -> bool:
    """Whether a count is within its share, or past it by more than bad luck would explain."""
    excess = bad - total * share
    return total >= ENOUGH and not 0 < excess <= BEYOND_CHANCE * math.sqrt(total * share * (1 - share))


def _cost_verdict(level: str, cost: float | None, limit: float, subject: str) -> Verdict:
    if cost is None:
        return Verdict(level, True, f"{subject} is unknown, so {flag(level)} cannot be met. See --price.")
    return _verdict(level, cost, limit, f"{subject} is ${cost:,.6g}", f"${limit:,g}")


def _verdict(level: str, figure: float, limit: float, finding: str, limit_in_words: str) -> Verdict:
    missed = figure > limit and not math.isclose(figure, limit)
    return Verdict(
        level, missed, f"{finding}, {'above' if missed else 'within'} {flag(level)} {limit_in_words}."
    )
