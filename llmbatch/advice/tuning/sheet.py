"""The findings as a table and as JSON."""

import math
from collections.abc import Callable

from llmbatch.advice.tuning import words
from llmbatch.advice.tuning.findings import Findings, Measurement
from llmbatch.advice.tuning.statistics import Estimate
from llmbatch.jsonio import Json
from llmbatch.phrases import counted
from llmbatch.report.costs.sheet import Sheet, Table
from llmbatch.report.words import dollars, span

SCORES = ("agreement", "loss", "accuracy", "accuracy_change")


def _shares(figure: Json) -> str:
    return "{value:z.1%} ({low:z.1%} to {high:z.1%})".format_map(figure)


COLUMNS: dict[str, tuple[str, Callable[..., str]]] = {
    "pack": ("Pack", lambda size: "alone" if size == 1 else str(size)),
    "standing": ("Tolerance", str),
    "agreement": ("Agreement", _shares),
    "loss": ("Lost to packing", _shares),
    "accuracy": ("Accuracy", _shares),
    "cost_per_1k_usd": ("1,000 rows", dollars),
    "seconds_for_input": ("Whole input", span),
}


def sheet_of(findings: Findings) -> Sheet:
    question, sample = findings.question, findings.sample
    sizes = [_described(findings, found) for found in (findings.alone, *findings.packed) if found]
    data = {
        "verdict": findings.verdict,
        "recommended_pack": findings.recommended and findings.recommended.size,
        "tolerance": question.tolerance,
        "seed": question.seed,
        "sample": len(sample.records),
        "rows_compared": findings.rows_compared,
        "rows_in_input": sample.rows_to_send,
        "sizes": sizes,
        "sizes_not_filled": findings.unfilled,
        "fields_not_compared": findings.ignored_fields,
        "requests": findings.spend.requests,
        "cost_usd": findings.spend.cost_usd,
        "simulated": findings.settings.simulate,
    }
    shown = [name for name in COLUMNS if any(size[name] is not None for size in sizes)]
    rows = [["" if size[name] is None else COLUMNS[name][1](size[name]) for name in shown] for size in sizes]
    return Sheet(
        f"{'Simulated trials' if findings.settings.simulate else 'Trials'} on "
        f"{len(sample.records):,} of {counted(sample.rows_to_send, 'row')}, with 95% intervals",
        data,
        (),
        (),
        tables=[Table("", [COLUMNS[name][0] for name in shown], rows)] if rows else [],
        notes=[words.conclusion(findings), *words.remarks(findings)],
    )


def _described(findings: Findings, found: Measurement) -> Json:
    effort, standing = found.effort, None if found is findings.alone else findings.standing(found)
    to_settle = findings.sample_to_settle(found) if standing == "unsure" else math.inf
    return {
        "pack": found.size,
        "standing": standing,
        "sample_to_settle": None if to_settle == math.inf else to_settle,
        **{name: _interval(getattr(found.scores, name, None)) for name in SCORES},
        "requests_per_1k": effort and 1000 * effort.requests,
        "cost_per_1k_usd": effort and effort.cost_usd and 1000 * effort.cost_usd,
        "seconds_for_input": effort and findings.seconds_for_input(effort),
    }


def _interval(estimate: Estimate | None) -> Json | None:
    if estimate is None:
        return None
    return {"value": round(estimate.mean, 6), "low": round(estimate.low, 6), "high": round(estimate.high, 6)}
