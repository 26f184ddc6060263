"""How much llmbatch gets out of a provider's limits."""

from collections.abc import Iterator

from benchmarks.arena import MAX_TOKENS, arena, trial
from benchmarks.contestants import CLI, LIMITED_PEERS
from benchmarks.scale import Scale
from benchmarks.workloads import Prompts
from llmbatch.simulator import Behaviour

CHARACTERS = 2_000
LIMITS = {
    "1,200 RPM, a minute's burst": Behaviour(rpm=1_200, latency=0.2),
    "3,000 RPM, a second's burst": Behaviour(rpm=3_000, burst=1, latency=0.2),
    "1,500,000 TPM, 5 s burst": Behaviour(tpm=1_500_000, burst=5, latency=0.2),
    "2,400 RPM, 2 s burst, no headers": Behaviour(rpm=2_400, burst=2, headers=False, latency=0.2),
}
PACED = Behaviour(rpm=600, burst=1, latency=0.2)


def quota(scale: Scale) -> Iterator[dict[str, str]]:
    """Peers are told the limits; llmbatch is told nothing. Prompts are 2 kB and replies take 0.2 s.

    Efficiency is the shortest possible time over the time from the first request to the last reply.
    A run that loses rows has none.
    """
    for name, limits in LIMITS.items():
        workload = Prompts(_rows_for(scale, limits), CHARACTERS)
        for contestant in (CLI, *LIMITED_PEERS):
            outcome = trial(contestant, workload, against=limits)
            tokens_a_row = outcome.served("input_tokens") / outcome.served("answered") + MAX_TOKENS
            shortest = workload.rows / _rows_a_second(limits, tokens_a_row) - limits.burst + limits.latency
            yield {
                "Limit": name,
                "Program": contestant.name,
                "Rows": f"{workload.rows:,}",
                "Seconds": f"{outcome.seconds:.1f}",
                "Efficiency": "" if outcome.lost else f"{shortest / outcome.served('seconds'):.0%}",
                "429s a row": f"{outcome.served('throttled') / workload.rows:.1%}",
                "Rows lost": f"{outcome.lost:,}",
            }


def packing(scale: Scale) -> Iterator[dict[str, str]]:
    """Under 600 RPM, with 1 kB of instructions. Each job is sized to need the same number of requests."""
    rows, system = _rows_for(scale, PACED), ("--system", "Answer with a single word. " * 37)
    alone = trial(CLI, Prompts(rows), *system, against=PACED)
    packed = trial(CLI, Prompts(20 * rows), *system, "--pack", "20", against=PACED)
    for name, outcome in (("none", alone), ("`--pack 20`", packed)):
        yield {
            "Packing": name,
            "Rows": f"{outcome.rows:,}",
            "Rows a minute": f"{60 * outcome.rate:,.0f}",
            "Cost of 1,000 rows": f"${1000 * outcome.cost_usd / outcome.rows:.4f}",
            "Against none": f"{outcome.rate / alone.rate:.1f}x",
        }


def pool(scale: Scale) -> Iterator[dict[str, str]]:
    """A pool of endpoints that allow 600 RPM each. Each job has the same number of rows for an endpoint."""
    outcomes = {}
    for members in (1, 3):
        with arena(PACED, servers=members) as place:
            listing = "".join(f'[[pools.bench]]\nbase_url = "{url}"\n' for url in place.urls)
            (place.folder / "llmbatch.toml").write_text(listing)
            outcomes[members] = place.play(CLI, Prompts(members * _rows_for(scale, PACED)), "--pool", "bench")
    for members, outcome in outcomes.items():
        yield {
            "Endpoints": str(members),
            "Rows answered by each": ", ".join(str(stats.answered) for stats in outcome.servers),
            "Rows a minute": f"{60 * outcome.rate:,.0f}",
            "Against one": f"{outcome.rate / outcomes[1].rate:.2f}x",
        }


def _rows_for(scale: Scale, limits: Behaviour) -> int:
    """Enough rows to spend the burst and then be bound by the limit for the scale's time."""
    return round(_rows_a_second(limits, CHARACTERS / 4 + MAX_TOKENS) * (limits.burst + scale.seconds))


def _rows_a_second(limits: Behaviour, tokens_a_row: float) -> float:
    return (limits.rpm or limits.tpm / tokens_a_row) / 60
