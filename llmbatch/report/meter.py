"""Rates and forecasts, from a job's recent progress."""

from collections import deque

from llmbatch.engine.events import Progress
from llmbatch.phrases import counted
from llmbatch.report.words import dollars, span

WINDOW_SECONDS = 90  # a quota may be spent in one burst a minute


class Meter:
    def __init__(self) -> None:
        self._readings: deque[tuple[float, int, int, int]] = deque()

    def read(self, progress: Progress, now: float) -> None:
        self._readings.append((now, progress.settled, progress.requests, progress.tokens))
        # A slow job keeps older readings, so that the window always spans some progress.
        while now - self._readings[0][0] > WINDOW_SECONDS and progress.settled - self._readings[1][1] >= 5:
            self._readings.popleft()
        if len(self._readings) > 2 and self._readings[-3][1:] == self._readings[-1][1:]:
            del self._readings[-2]

    def position(self, progress: Progress) -> str:
        rows_a_minute = self._per_minute(1)
        left = (
            f", {span(progress.waiting / rows_a_minute * 60)} left"
            if rows_a_minute and progress.waiting
            else ""
        )
        return f"{progress.done:,}/{progress.rows:,} rows{left}"

    def pace(self, progress: Progress) -> str:
        if progress.activity:
            return progress.activity
        rates = [
            f"{self._per_minute(column):,.0f}{f' of {limit:,.0f}' if limit else ''} {unit}"
            for column, limit, unit in ((2, progress.rpm_limit, "RPM"), (3, progress.tpm_limit, "TPM"))
        ]
        bound = [f"bound by {progress.binds}"] if progress.binds else []
        return ", ".join([*rates, f"{progress.in_flight:,} in flight", *bound])

    def counts(self, progress: Progress) -> str:
        throttled = f" ({progress.throttled:,} after a 429)" if progress.throttled else ""
        return (
            f"{progress.cached:,} cached, {counted(progress.retries, 'retry', 'retries')}{throttled}, "
            f"{progress.failed:,} not ok"
        )

    def money(self, progress: Progress) -> str:
        if progress.unpriced:
            return "cost unknown"
        if not (progress.settled and progress.waiting):
            return f"{dollars(progress.spent)} spent"
        each = (progress.spent - progress.spent_before) / progress.settled
        return f"{dollars(progress.spent)} spent, about {dollars(progress.spent + each * progress.waiting)} in all"

    def _per_minute(self, column: int) -> float:
        first, last = self._readings[0], self._readings[-1]
        return 60 * (last[column] - first[column]) / (last[0] - first[0]) if last[0] > first[0] else 0
