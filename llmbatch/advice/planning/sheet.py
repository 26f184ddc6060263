"""A plan as text and as JSON."""

import json

from llmbatch.advice.planning.plan import Plan
from llmbatch.advice.planning.ranges import Range
from llmbatch.advice.planning.ways import Way
from llmbatch.jsonio import Json
from llmbatch.phrases import counted
from llmbatch.report.words import aligned, dollars, printable, span

REQUEST_CHARACTERS = 2000
LABELS = {
    "total": "Rows",
    "bad": "Bad",
    "cached": "Answered already",
    "duplicates_shared": "Duplicates that share an answer",
    "to_send": "To send",
    "duplicates_sent": "  of which --dedupe would spare",
}
HEDGES = {"online": "about", "flex": "at least", "batch": "up to"}


def plan_as_json(plan: Plan) -> str:
    asked = plan.asked
    data = {
        "input": plan.input,
        "server": asked.server,
        "models": list(asked.survey.models),
        "rows": _counts(plan),
        "faults": [{"line": fault.line, "message": fault.message} for fault in asked.survey.faults],
        "first_request": asked.first_request,
        "chosen": plan.chosen.name,
        "ways": {way.name: _way(way) for way in plan.ways},
        "disk": {"needed_bytes": plan.disk_bytes, "free_bytes": plan.disk_free_bytes},
        "assumptions": plan.assumptions,
    }
    return json.dumps(data, indent=2) + "\n"


def plan_as_text(plan: Plan) -> str:
    models = ", ".join(plan.asked.survey.models) or "no model"
    sections = [
        f"{plan.input}: {models} at {plan.asked.server}. Nothing was sent.",
        _rows(plan),
        _faults(plan),
        _ways(plan),
        _first_request(plan),
        _needs(plan),
        _listed("Assumed:", plan.assumptions),
    ]
    return printable("\n\n".join(filter(None, sections))) + "\n"


def _rows(plan: Plan) -> str:
    rows = [(LABELS[name], f"{count:,}") for name, count in _counts(plan).items()]
    return "\n".join(aligned(rows, right=[1]))


def _ways(plan: Plan) -> str:
    header = ("Way", "Held back by", "Time", "Rows", "Requests", "Likely cost", "Range")
    rows = [header, *(_cells(way, way == plan.chosen) for way in plan.ways)]
    return "\n".join(aligned(rows, right=[3, 4, 5])) if plan.asked.to_send else ""


def _counts(plan: Plan) -> dict[str, int]:
    asked = plan.asked
    return {
        "total": asked.survey.rows,
        "bad": asked.rejected,
        "cached": asked.cached,
        "duplicates_shared": asked.shared,
        "to_send": asked.to_send,
        "duplicates_sent": asked.repeats,
    }


def _way(way: Way) -> Json:
    def rounded(amount: Range, digits: int | None) -> Json:
        return {name: round(value, digits) for name, value in amount._asdict().items()}

    return {
        "flags": way.flags.split(),
        "rows": way.rows,
        "requests": way.requests,
        "batches": way.batches,
        "input_tokens": rounded(way.input_tokens, None),
        "output_tokens": rounded(way.output_tokens, None),
        "cost_usd": way.cost_usd and rounded(way.cost_usd, 10),
        "seconds": way.seconds and round(way.seconds, 1),
        "binds": way.binds,
    }


def _cells(way: Way, chosen: bool) -> tuple[str, ...]:
    cost = way.cost_usd
    return (
        (way.flags or "online") + " (as asked)" * chosen,
        way.binds,
        "unknown" if way.seconds is None else f"{HEDGES[way.mode]} {span(way.seconds)}",
        f"{way.rows:,}",
        f"{way.requests:,}",
        dollars(cost and cost.likely),
        f"{dollars(cost.low)} to {dollars(cost.high)}" if cost else "",
    )


def _faults(plan: Plan) -> str:
    survey = plan.asked.survey
    faults = [f"line {fault.line}: {fault.message}" for fault in survey.faults]
    if more := survey.fault_count - len(faults):
        faults.append(f"and {counted(more, 'other')}")
    refusal = " (`run` starts only when they are mended, or with --skip-invalid)" * plan.would_refuse
    return _listed(f"Bad rows{refusal}:", faults)


def _first_request(plan: Plan) -> str:
    if not (request := plan.asked.first_request):
        return ""
    body = json.dumps(request["body"], ensure_ascii=False)
    if len(body) > REQUEST_CHARACTERS:
        body = f"{body[:REQUEST_CHARACTERS]} … (--format json has all of it)"
    return _listed(f"The first request, to {request['url']}:", [body])


def _needs(plan: Plan) -> str:
    way, disk = (
        plan.chosen,
        f"about {_size(plan.disk_bytes)} while it runs, of {_size(plan.disk_free_bytes)} free",
    )
    tokens = [f"{amount.low:,.0f} to {amount.high:,.0f}" for amount in (way.input_tokens, way.output_tokens)]
    needs = [f"Tokens: {tokens[0]} in, {tokens[1]} out"] if way.requests else []
    return _listed("As asked, it needs:", [*needs, f"Disk: {disk}"])


def _listed(heading: str, lines: list[str]) -> str:
    return "\n  ".join([heading, *lines]) if lines else ""


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):,.0f} MB"
