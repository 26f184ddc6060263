"""The text of `--metrics-file`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import Metric, generate_latest

from llmbatch.engine.events import Briefing, Progress, Summary
from llmbatch.report.metrics.tally import Tally
from llmbatch.report.words import printable

COUNTERS = {
    "requests": "Attempts, whether or not they were answered.",
    "input_tokens": "Input tokens, cached ones included.",
    "cached_tokens": "Input tokens from the provider's prompt cache.",
    "output_tokens": "Output tokens, reasoning included.",
    "known_cost_usd": "The cost of the requests that have a price.",
    "unpriced_requests": "Requests billed at an unknown price.",
    "unconfirmed_usd": "The most that attempts with no bill may have cost.",
}


@dataclass
class Exposition:
    briefing: Briefing
    tally: Tally
    progress: Progress = field(default_factory=Progress)
    missed: dict[str, bool] = field(default_factory=dict)
    summary: Summary | None = None
    running: bool = True

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        yield from self._attempts()

    def _gauges(self) -> Iterator[Metric]:
        progress, summary = self.progress, self.summary
        done = sum(summary.statuses.values()) if summary else progress.done
        for name, value, help in (
            ("running", self.running, "1 until the job ends."),
            ("exit_code", summary.exit_code if summary else None, "How the job ended."),
            ("updated_timestamp_seconds", time.time(), "When this file was written."),
            ("rows", max(progress.rows, self.briefing.rows), "Rows in the job."),
            ("rows_done", done, "Rows that have a result."),
            (
                "rows_not_ok",
                done - summary.ok if summary else progress.failed,
                "Rows whose result is not ok.",
            ),
            ("rows_cached", progress.cached, "Rows answered from the cache."),
            ("requests_in_flight", progress.in_flight, "Requests that await a reply."),
            ("rpm_limit", progress.rpm_limit, "The requests a minute allowed."),
            ("tpm_limit", progress.tpm_limit, "The tokens a minute allowed."),
        ):
            if value is not None:
                gauge = Metric(f"llmbatch_{name}", help, "gauge")
                self._add(gauge, "", {}, value)
                yield gauge
        levels = Metric("llmbatch_level_missed", "1 while a service level is missed.", "gauge")
        for level, missed in self.missed.copy().items():
            self._add(levels, "", {"level": level}, missed)
        yield levels

    def _attempts(self) -> Iterator[Metric]:
        counters = {name: Metric(f"llmbatch_{name}", help, "counter") for name, help in COUNTERS.items()}
        errors = Metric("llmbatch_errors", "Attempts that failed, by cause.", "counter")
        latency = Metric(
            "llmbatch_latency_seconds", "Of attempts that were answered or timed out.", "summary"
        )
        for named, figures in self.tally.series():
            labels = {label: printable(name) for label, name in named._asdict().items()}
            for name, counter in counters.items():
                if value := getattr(figures, name):
                    self._add(counter, "_total", labels, value)
            for cause, count in dict(figures.errors).items():
                self._add(errors, "_total", labels | {"cause": cause}, count)
            if ranks := figures.latencies.percentiles():
                for rank, seconds in ranks.items():
                    self._add(latency, "", labels | {"quantile": str(rank / 100)}, seconds)
                self._add(latency, "_sum", labels, figures.latencies.seconds)
                self._add(latency, "_count", labels, sum(figures.latencies.counts))
        yield from (*counters.values(), errors, latency)

    def _add(self, metric: Metric, suffix: str, labels: Mapping[str, str], value: float) -> None:
        # Prometheus keeps `job` for itself.
        own = {"job_number": str(self.briefing.job)} | (
            {"simulated": "true"} if self.briefing.simulated else {}
        )
        metric.add_sample(metric.name + suffix, {**own, **labels}, value)
