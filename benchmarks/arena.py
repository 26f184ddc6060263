"""Runs a contestant against simulators of its own, and checks what it wrote."""

import math
import tempfile
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TypeVar

import orjson

from benchmarks.contestants import PEERS_PYTHON, Contestant
from benchmarks.process import Process, measure
from benchmarks.scale import Scale
from benchmarks.workloads import Prompts
from llmbatch.simulator import Behaviour, Stats, spawn

T = TypeVar("T")

MAX_TOKENS = 16
UNLIMITED = Behaviour(latency=0.02)


class WrongError(Exception):
    """A run failed or gave wrong results, so its figures mean nothing."""


@dataclass(frozen=True)
class Outcome(Process):
    rows: int
    lost: int
    cost_usd: float  # By the contestant's own account.
    servers: list[Stats]  # Since they started.

    @property
    def rate(self) -> float:
        return (self.rows - self.lost) / self.seconds

    @property
    def cells(self) -> dict[str, str]:
        return {
            "Rows": f"{self.rows:,}",
            "Rows/s": f"{self.rate:,.0f}",
            "CPU µs a row": f"{self.cpu_seconds / self.rows * 1e6:,.0f}",
            "Peak MB": f"{self.peak_mb:,.0f}",
        }

    def served(self, figure: str) -> float:
        return sum(getattr(stats, figure) for stats in self.servers)


@dataclass(frozen=True)
class Arena:
    folder: Path
    urls: list[str]
    behaviour: Behaviour

    def execute(self, *command: str) -> Process:
        # Nothing is inherited, so no real key, server or proxy can reach a contestant.
        environment = {
            "HOME": str(self.folder),
            "OPENAI_BASE_URL": self.urls[0],
            "OPENAI_API_KEY": "simulated-key",
            "LLMBATCH_MODEL": "gpt-4.1-mini",
            "LLMBATCH_MAX_TOKENS": str(MAX_TOKENS),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on any system
        }
        process = measure(command, self.folder, environment)
        if process.exit_code:
            raise WrongError(
                f"{' '.join(command)} exited with {process.exit_code}:\n{process.printed[-2000:]}"
            )
        return process

    def play(self, contestant: Contestant, workload: Prompts, *flags: str) -> Outcome:
        if contestant.is_peer:
            if not PEERS_PYTHON.exists():
                raise WrongError("the peers are not installed: `make bench` installs them.")
            limits = {"rpm": self.behaviour.rpm, "tpm": self.behaviour.tpm}
            flags += tuple(f"--{name}={limit:.0f}" for name, limit in limits.items() if limit)
        workload.write(self.folder)
        process = self.execute(*contestant.command, workload.file, *workload.flags, *flags)
        lost, cost_usd = check(self.folder / "out.jsonl", workload, contestant)
        servers = [_stats(url) for url in self.urls]
        outcome = Outcome(**vars(process), rows=workload.rows, lost=lost, cost_usd=cost_usd, servers=servers)
        if not contestant.is_peer and (lost or outcome.served("answered") != workload.rows):
            bought = outcome.served("answered")
            raise WrongError(
                f"{contestant.name} bought {bought} answers to {workload.rows} rows and lost {lost}."
            )
        return outcome


@contextmanager
def arena(behaviour: Behaviour = UNLIMITED, servers: int = 1) -> Iterator[Arena]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="llmbatch-bench-")))
        yield Arena(folder, [stack.enter_context(spawn(behaviour)) for _ in range(servers)], behaviour)


def trial(contestant: Contestant, workload: Prompts, *flags: str, against: Behaviour = UNLIMITED) -> Outcome:
    """One run from nothing: a new folder, a new server."""
    with arena(against) as fresh:
        outcome = fresh.play(contestant, workload, *flags)
    billed = outcome.served("billed_usd")
    if not contestant.is_peer and not math.isclose(outcome.cost_usd, billed, rel_tol=1e-4):
        raise WrongError(f"{contestant.name} reports ${outcome.cost_usd:.6f}; the bill is ${billed:.6f}.")
    return outcome


def medians(scale: Scale, entries: Iterable[T], run: Callable[[T], Outcome]) -> dict[T, Outcome]:
    """Runs the entries in turns, so that a machine whose speed drifts treats them alike."""
    runs: dict[T, list[Outcome]] = {entry: [] for entry in entries}
    for _ in range(scale.repeats):
        for entry, outcomes in runs.items():
            outcomes.append(run(entry))
    return {entry: _median(outcomes) for entry, outcomes in runs.items()}


def _median(outcomes: list[Outcome]) -> Outcome:
    figures = ("seconds", "cpu_seconds", "peak_mb", "lost")
    return replace(
        outcomes[0], **{name: median(getattr(each, name) for each in outcomes) for name in figures}
    )


def check(output: Path, workload: Prompts, contestant: Contestant) -> tuple[int, float]:
    """Returns the number of rows without an answer, and the cost that the results state."""
    answered, cost_usd = bytearray(workload.rows), 0.0
    with output.open("rb") as lines:
        for position, result in enumerate(map(orjson.loads, lines)):
            number = int(result["id"])
            if number != position and not contestant.is_peer:
                raise WrongError(f"{contestant.name} wrote row {number} in place of row {position}.")
            if result["output"] is None:
                continue
            if result["output"] != workload.answer(number):
                raise WrongError(f"{contestant.name} gave row {number} a wrong answer.")
            answered[number] = True
            cost_usd += result.get("cost_usd") or 0
    return answered.count(False), cost_usd


def _stats(url: str) -> Stats:
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxies.open(url.removesuffix("/v1") + "/stats") as reply:
        return Stats(**orjson.loads(reply.read()))
