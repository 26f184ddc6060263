"""What `tune` says before and after its trials."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from llmbatch.advice.planning.ranges import Range
from llmbatch.advice.tuning.findings import LEAST_PACKS, Findings, Standing, Verdict
from llmbatch.advice.tuning.sampling import Sample
from llmbatch.advice.tuning.trials import ALONE, Trial
from llmbatch.engine.preparation import Preparation
from llmbatch.phrases import counted
from llmbatch.report.closing import cost_in_words
from llmbatch.report.words import dollars
from llmbatch.settings import Settings


def intention(source: str, whole: Preparation, sample: Sample, trials: Sequence[Trial]) -> str:
    return (
        f"Asking {', '.join(whole.intake.survey.models)} at {whole.pool.name} for "
        f"{counted(len(sample.records), 'row')} of {source}: alone twice, then in packs of "
        f"{_listed([trial.size for trial in trials[1:]])}.\n{_outlay(trials, whole.settings)}"
    )


def trial_name(size: int) -> str:
    return "Alone…" if size == ALONE else f"In packs of {size}…"


def unfilled(sizes: Sequence[int]) -> str:
    return (
        f"Packs of {_listed(sizes)} cannot be tried: the sample does not fill them. A pack takes only rows "
        "with the same instructions, settings and tenant, and is bounded by their length and --max-tokens."
    )


def conclusion(findings: Findings) -> str:
    tolerance = f"--tolerance {100 * findings.question.tolerance:g}%"
    match findings.verdict:
        case Verdict.PACK:
            assert findings.recommended
            return f"Use --pack {findings.recommended.size}: the best of the sizes shown to be within {tolerance}."
        case Verdict.NONE_SAFE:
            return (
                f"No size is safe: packs of {findings.packed[0].size} already change more than {tolerance}."
            )
        case Verdict.NO_SAVING:
            return "Do not pack: so many rows had to be asked again that no safe size saves requests."
        case Verdict.UNSURE:
            return f"No recommendation: this sample cannot show that any size is within {tolerance}."
        case Verdict.FREE_TEXT:
            return (
                "Free text cannot be compared: two wordings may be the same answer. Ask for a fixed form with "
                "--choices or --schema, or run a few rows with --limit and --pack, and read them."
            )
        case Verdict.TOO_NOISY:
            return (
                "No recommendation: the model mostly disagrees with itself, which hides what packing does. "
                "Try --temperature 0, or a better model."
            )
        case Verdict.NO_ANSWERS:
            return "No recommendation: too few rows got an answer alone."
        case Verdict.STOPPED:
            assert findings.stop
            return f"Stopped, with no recommendation. {findings.stop.message} The answers so far are cached."


def remarks(findings: Findings) -> Iterator[str]:
    if best := findings.recommended:
        unseen = 1 - 0.05 ** (1 / len(best.packs))
        yield f"It was tried in {len(best.packs):,} packs: a fault that spoils under {unseen:.0%} of packs could go unseen."
    yield from _way_to_settle(findings)
    if findings.causes:
        left_out, cause = len(findings.sample.records) - findings.rows_compared, findings.causes[0]
        yield f"Left out: {counted(left_out, 'row')} not ok alone. Most were {cause.status}: {cause.message[:200]}"
    if findings.ignored_fields and not (findings.question.compare or findings.verdict is Verdict.FREE_TEXT):
        yield f"Taken for free text, and not compared: {', '.join(findings.ignored_fields)}. See --compare."
    for found in findings.packed:
        if findings.standing(found) is not Standing.BEYOND and found.requests_a_row > 2 / found.size + 0.1:
            yield f"In packs of {found.size}, many rows had to be asked again."
    if findings.unfilled:
        yield unfilled(findings.unfilled)
    cost = "Simulated cost" if findings.settings.simulate else "Cost"
    yield f"{cost} of the trials: {cost_in_words(findings.spend)}, for {counted(findings.spend.requests, 'request')}."


def _way_to_settle(findings: Findings) -> Iterator[str]:
    if findings.stop or not (found := findings.next_to_settle):
        return
    assert found.scores and found.scores.loss
    rows, distinct = findings.sample_to_settle(found), findings.sample.distinct_rows
    undecided = f"Packs of {found.size} are undecided"
    if rows <= distinct:
        yield f"{undecided}: --sample {rows} should settle it, and reuses these answers."
    elif rows == math.inf:
        yield f"{undecided}: their loss is at the tolerance itself, so no sample is likely to settle it."
    elif rows <= 2 * distinct and found.size * LEAST_PACKS <= distinct > len(findings.sample.records):
        yield f"{undecided}: the whole input, --sample {distinct}, may settle it."
    else:
        shortage = (
            f"{undecided}: that would take about {rows:,} rows, and the input has {distinct:,} distinct ones."
        )
        enough = math.ceil(100 * found.scores.loss.high)
        yield shortage + (
            f" They are within --tolerance {enough}%." if len(found.packs) >= LEAST_PACKS else ""
        )


def _outlay(trials: Sequence[Trial], settings: Settings) -> str:
    if not (requests := sum(trial.forecast.requests for trial in trials)):
        return "Every answer is in the cache, so this costs nothing."
    costs = [trial.forecast.cost_usd for trial in trials]
    low, likely, high = map(dollars, reduce(Range.plus, filter(None, costs), Range()))
    cost = "at an unknown price" if None in costs else f"for about {likely} ({low} to {high})"
    cap = "" if settings.max_cost is None else f" It stops short of --max-cost {settings.max_cost:g}."
    return f"That is {counted(requests, 'request')}, {cost}, if no row is asked again.{cap}"


def _listed(sizes: Sequence[int]) -> str:
    *others, last = map(str, sizes)
    return f"{', '.join(others)} and {last}" if others else last
