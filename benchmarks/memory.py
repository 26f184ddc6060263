"""Whether memory stays flat, and the rate holds, as jobs grow and use more features."""

from collections.abc import Iterator
from functools import partial

from benchmarks.arena import medians, trial
from benchmarks.contestants import CLI
from benchmarks.scale import Scale
from benchmarks.workloads import Embeddings, Prompts, Table, Tenanted
from llmbatch.simulator import Behaviour


def csv(scale: Scale) -> Iterator[dict[str, str]]:
    """The same prompts from JSONL and from a templated CSV file, at two sizes. Medians."""
    for rows in (10_000, 100_000):
        plain, table = Prompts(scale.rows(rows)), Table(scale.rows(rows))
        outcomes = medians(scale, [plain, table], partial(trial, CLI))
        for workload, outcome in outcomes.items():
            yield {
                "Input": workload.file,
                **outcome.cells,
                "Against JSONL": f"{outcome.rate / outcomes[plain].rate:.2f}x",
            }


def embeddings(scale: Scale) -> Iterator[dict[str, str]]:
    """Vectors of 3,072 numbers, at two sizes."""
    for rows in (5_000, 25_000):
        outcome = trial(CLI, Embeddings(scale.rows(rows)))
        yield {**outcome.cells, "Requests": f"{outcome.served('requests'):,}"}


def tenants(scale: Scale) -> Iterator[dict[str, str]]:
    """Plain rows, and the same rows spread over 1,000 tenants and three priorities."""
    rows = scale.rows(1_000_000)
    plain, mixed = trial(CLI, Prompts(rows)), trial(CLI, Tenanted(rows))
    for name, outcome in (("plain", plain), ("tenants and priorities", mixed)):
        yield {"Input": name, **outcome.cells, "Against plain": f"{outcome.rate / plain.rate:.2f}x"}


def batch(scale: Scale) -> Iterator[dict[str, str]]:
    """The Batch API, which completes at once here, against online requests. Each cost matches the bill."""
    outcomes = {
        mode: trial(CLI, Prompts(scale.rows(120_000)), "--mode", mode) for mode in ("online", "batch")
    }
    for mode, outcome in outcomes.items():
        yield {
            "Mode": mode,
            **outcome.cells,
            "Requests": f"{outcome.served('requests'):,}",
            "Cost": f"${outcome.cost_usd:.4f}",
            "Cost against online": f"{outcome.cost_usd / outcomes['online'].cost_usd:.2f}x",
        }


def flight(scale: Scale) -> Iterator[dict[str, str]]:
    """Replies take 1 s, and `--concurrency` sets how many are awaited at once."""
    for most in (100, 1_000, 3_000):
        workload = Prompts(scale.rows(15 * most))
        outcome = trial(CLI, workload, "--concurrency", str(most), against=Behaviour(latency=1))
        yield {"In flight": f"{outcome.served('peak_in_flight'):,}", **outcome.cells}
