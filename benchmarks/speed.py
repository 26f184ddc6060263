"""How fast llmbatch goes when the provider sets no limit."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks.arena import arena, medians, trial
from benchmarks.contestants import BARE_LOOP, CLI, LIBRARY, LIMITED_PEERS, LLMBATCH
from benchmarks.scale import Scale
from benchmarks.workloads import Prompts, Tenanted


def rate(scale: Scale) -> Iterator[dict[str, str]]:
    """Replies take 20 ms. Peers keep 256 requests in flight; llmbatch is told nothing. Medians."""
    workloads = {"100 B": Prompts(scale.rows(20_000)), "50 kB": Prompts(scale.rows(2_000), 50_000)}
    for size, workload in workloads.items():
        outcomes = medians(
            scale, [CLI, *LIBRARY, BARE_LOOP, *LIMITED_PEERS], partial(trial, workload=workload)
        )
        for contestant, outcome in outcomes.items():
            yield {
                "Prompt": size,
                "Program": contestant.name,
                **outcome.cells,
                "Against the bare loop": f"{outcome.rate / outcomes[BARE_LOOP].rate:.2f}x",
            }


def replay(scale: Scale) -> Iterator[dict[str, str]]:
    """The same file as a second job, answered from the cache."""
    workload = Prompts(scale.rows(100_000))
    with arena() as shared:
        first = shared.play(CLI, workload)
        second = shared.play(CLI, workload)
    requests = first.served("requests")
    for run, outcome, sent in (
        ("first", first, requests),
        ("second", second, second.served("requests") - requests),
    ):
        yield {
            "Run": run,
            **outcome.cells,
            "Requests": f"{sent:,}",
            "Cost": f"${outcome.cost_usd:.4f}",
            "Against the first": f"{outcome.rate / first.rate:.1f}x",
        }


def small(scale: Scale) -> Iterator[dict[str, str]]:
    """From start to exit, when start-up is most of the work. Replies take 20 ms. Medians."""
    outcomes = medians(scale, [CLI, BARE_LOOP, *LIMITED_PEERS], partial(trial, workload=Prompts(100)))
    for contestant, outcome in outcomes.items():
        yield {"Command": f"{contestant.name}, 100 rows", "Seconds": f"{outcome.seconds:.2f}"}
    with arena() as place:
        seconds = median(place.execute(LLMBATCH, "--help").seconds for _ in range(3 * scale.repeats))
    yield {"Command": "`llmbatch --help`", "Seconds": f"{seconds:.2f}"}


def report(scale: Scale) -> Iterator[dict[str, str]]:
    """`cost-report` on one job of a million attempts over 1,000 tenants, in seconds."""
    with arena() as place:
        place.play(CLI, Tenanted(1_000))
        with closing(sqlite3.connect(place.folder / ".llmbatch/state.db")) as db, db:
            attempts = db.execute("SELECT * FROM attempts").fetchall()
            copies = (
                (None, job, at - 3 * n, *rest)
                for n in range(1, scale.rows(1_000))
                for _, job, at, *rest in attempts
            )
            db.executemany(f"INSERT INTO attempts VALUES ({', '.join('?' * len(attempts[0]))})", copies)
        for by in ("job", "tenant"):
            runs = {
                format: place.execute(LLMBATCH, "cost-report", "--by", by, "--format", format)
                for format in ("json", "table", "html")
            }
            yield {"`--by`": by} | {format: f"{run.seconds:.2f}" for format, run in runs.items()}
