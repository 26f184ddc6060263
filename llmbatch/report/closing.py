"""The words of a job's closing report, whatever it is drawn on."""

import time
from collections.abc import Iterator

from llmbatch.engine.events import Summary
from llmbatch.phrases import counted
from llmbatch.report.words import command, dollars, printable, short_path, span
from llmbatch.settings import Settings
from llmbatch.store.ledger import Spend

CAUSES_SHOWN, MESSAGE_SHOWN = 8, 300


def headline(summary: Summary) -> str:
    job = f"{'Simulated job' if summary.simulated else 'Job'} {summary.job}"
    counts = [f"{rows:,} {status}" for status, rows in sorted(summary.statuses.items(), key=lambda s: -s[1])]
    if summary.stop and summary.stop.cause != "storage":
        counts.append(f"{summary.rows - sum(summary.statuses.values()):,} to go")
    ended = f"{'stopped after' if summary.stop else 'finished in'} {span(summary.seconds)}"
    return f"{job} {ended}: {counted(summary.rows, 'row')}{', ' if counts else ''}{', '.join(counts)}."


def figures(summary: Summary) -> Iterator[tuple[str, str]]:
    spend = summary.spend
    if spend.requests:
        yield "Requests", f"{spend.requests:,}"
    if spend.input_tokens or spend.output_tokens:
        yield "Input tokens", _of_which(spend.input_tokens, spend.cached_tokens, "from the prompt cache")
        yield "Output tokens", _of_which(spend.output_tokens, spend.reasoning_tokens, "of reasoning")
    yield "Simulated cost" if summary.simulated else "Cost", cost_in_words(spend)
    if spend.unconfirmed_requests:
        amount = "" if spend.unbounded_requests else f": up to {dollars(spend.unconfirmed_usd)} more"
        yield "Unconfirmed", f"{counted(spend.unconfirmed_requests, 'attempt')} may have been billed{amount}"
    if spend.cached_rows and summary.oldest_cached_at:
        age = span(time.time() - summary.oldest_cached_at)
        rows = f"{counted(spend.cached_rows, 'answer')} reused, up to {age} old"
        yield "Saved by the cache", _saving(spend.cache_saved_usd, rows)
    if spend.deduped_rows:
        yield "Saved by dedupe", _saving(spend.dedupe_saved_usd, counted(spend.deduped_rows, "identical row"))
    if spend.packing_saved_requests > 0:
        yield (
            "Saved by packing",
            _saving(spend.packing_saved_usd, counted(spend.packing_saved_requests, "request")),
        )
    if spend.prompt_cache_saved_usd:
        yield "Saved by the prompt cache", dollars(spend.prompt_cache_saved_usd)
    if spend.discount_saved_usd:
        yield "Saved by batch or flex", dollars(spend.discount_saved_usd)
    if summary.repeats:
        yield "--dedupe would save", _saving(summary.repeats_usd, counted(summary.repeats, "identical row"))


def cost_in_words(spend: Spend) -> str:
    if spend.cost_usd is not None:
        return dollars(spend.cost_usd)
    known = f", beyond {dollars(spend.known_cost_usd)}" if spend.known_cost_usd else ""
    return f"unknown{known} ({counted(spend.unpriced_requests, 'request')} had no price or no usage; see --price)"


def troubles(summary: Summary) -> Iterator[str]:
    for cause in summary.causes[:CAUSES_SHOWN]:
        kind = cause.status if cause.code == cause.status else f"{cause.status} ({cause.code})"
        place = f"{'on' if cause.rows == 1 else 'the first on'} line {cause.line}"
        message = " ".join(cause.message.removeprefix(f"Line {cause.line}: ")[:MESSAGE_SHOWN].split())
        yield printable(f"{counted(cause.rows, 'row')} with status {kind}, {place}: {message}")
    if (more := len(summary.causes) - CAUSES_SHOWN) > 0:
        yield f"and {counted(more, 'other cause')}"
    yield from map(printable, summary.missed)
    if summary.stop:
        yield printable(summary.stop.message)


def whereabouts(summary: Summary) -> str:
    place = "stdout" if summary.output == "-" else short_path(summary.output)
    return f"{'Results so far' if summary.stop else 'Results'}: {place}"


def next_command(summary: Summary, settings: Settings) -> str:
    if summary.stop:
        return command(settings, f"resume {summary.job} {summary.stop.flags}")
    if "truncated" in summary.statuses:
        return command(settings, f"resume {summary.job} --max-tokens {max(2000, 2 * summary.highest_cap)}")
    if any(cause.status != "refused" and cause.code != "invalid_row" for cause in summary.causes):
        return command(settings, f"resume {summary.job}")
    return command(settings, "cost-report --simulate" if summary.simulated else "cost-report")


def _of_which(tokens: int, part: int, kind: str) -> str:
    return f"{tokens:,} ({part:,} {kind})" if part else f"{tokens:,}"


def _saving(amount: float, what: str) -> str:
    return f"{dollars(amount)} ({what})" if amount else what
