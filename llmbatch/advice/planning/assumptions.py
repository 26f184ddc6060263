"""What a plan had to take for granted, in words."""

from collections.abc import Iterator

from llmbatch.advice.planning import prompts
from llmbatch.advice.planning.rehearsal import ASSUMED_ANSWER, ASSUMED_DIMENSIONS, Rehearsal, Share
from llmbatch.advice.planning.ways import Way, assumes_limits
from llmbatch.engine.budgets import has_spend_cap
from llmbatch.limits.deadline import ASSUMED_RPM, ASSUMED_TPM
from llmbatch.phrases import counted
from llmbatch.report.words import dollars
from llmbatch.settings import Settings


def assumptions(rehearsal: Rehearsal, ways: list[Way], settings: Settings) -> Iterator[str]:
    shares, modes = rehearsal.shares.values(), {way.mode for way in ways}
    if not shares:
        return
    yield (
        f"A token is {prompts.FEWEST_BYTES_A_TOKEN} to {prompts.MOST_BYTES_A_TOKEN} bytes of text, "
        "and no row has to be asked twice."
    )
    for share in shares:
        yield from (f"{share.model}: {words}" for words in _about(share, settings, "flex" in modes))
    if any(share.has_media for share in shares):
        yield "Images and files count as nothing at the low end, and as the most that they can be at the high end."
    if any(share.may_be_cached for share in shares):
        yield "The low end has the provider's prompt cache hold every start that requests share."
    if any(share.vector_numbers for share in shares):
        yield f"For disk space, a vector has {ASSUMED_DIMENSIONS:,} numbers unless `dimensions` says otherwise."
    if pack := max(way.pack or 0 for way in ways):
        yield f"A pack is {pack} rows. Packing can change answers: `llmbatch tune` measures how far it can go."
    uncapped = rehearsal.survey.first_uncapped
    if uncapped and has_spend_cap(settings):
        yield f"`run` will refuse a spend cap without --max-tokens, since line {uncapped} has no output cap."
    if "batch" in modes:
        yield "The server has a Batch API, and its queue takes the whole job at once. If not, it goes in turns."
        reserved = sum(share.reserved_usd for share in shares)
        if settings.max_cost is not None and reserved > settings.max_cost and not uncapped:
            yield (
                f"Batches go in turns under --max-cost {settings.max_cost:g}, each of up to 24 h. "
                f"To go at once, they need a cap above their worst case of {dollars(reserved)}."
            )


def _about(share: Share, settings: Settings, with_flex: bool) -> Iterator[str]:
    if share.converses:
        yield _answer_length(share)
    if assumes_limits(share, settings):
        yield f"no job has seen its limits, so they are a low tier's: {ASSUMED_RPM} RPM and {ASSUMED_TPM:,} TPM."
    if not share.costs:
        yield "it has no listed price. Add --price IN,OUT, in dollars a million tokens."
    elif with_flex and share.converses and (flex := share.price("flex")) and flex.factor != 1:
        yield "no flex price is listed, so it is half. The provider may not offer flex for this model."


def _answer_length(share: Share) -> str:
    history = share.history
    if history and history.same_task:
        low, _, high = history.tokens
        seen = f"{counted(history.answers, 'answer')} to the same task, up to job {history.job}"
        return f"the average answer is {low:,.0f} to {high:,.0f} tokens, going by {seen}."
    likely = f"{history.tokens.likely:,.0f}, as in other jobs" if history else f"{ASSUMED_ANSWER.likely}"
    most = f"{max(ASSUMED_ANSWER.high, 2 * history.tokens.likely if history else 0):,.0f}"
    lengths = (
        f"1 to {most} tokens, and likely {likely}. Nothing holds it there without --max-tokens"
        if share.uncapped
        else f"from 1 token up to its cap, and likely {likely}, if the cap allows"
    )
    return f"an answer is {lengths}. A run with --limit 20 would narrow this."
