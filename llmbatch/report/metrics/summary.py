"""The JSON of `--summary`."""

import json
from collections import defaultdict

from llmbatch.engine.events import Summary
from llmbatch.jsonio import Json
from llmbatch.report.costs.spend import record
from llmbatch.report.metrics.tally import SUMS, Figures, Labels, Tally, plain_code


def summary_json(summary: Summary, tally: Tally) -> bytes:
    groups: dict[str, defaultdict[str, Figures]] = {label: defaultdict(Figures) for label in Labels._fields}
    for labels, figures in tally.series():
        for group, name in zip(groups.values(), labels, strict=True):
            group[name].merge(figures)
    whole = Figures()
    for figures in groups["status"].values():
        whole.merge(figures)
    content = {
        "job": summary.job,
        "simulated": bool(summary.simulated),
        "exit_code": summary.exit_code,
        "stopped": summary.stop and plain_code(summary.stop.cause),
        "missed": summary.missed,
        "output": summary.output,
        "seconds": summary.seconds,
        "rows": summary.rows,
        "statuses": summary.statuses,
        "causes": [
            {
                "status": cause.status,
                "code": plain_code(cause.code),
                "rows": cause.rows,
                "first_line": cause.line,
            }
            for cause in summary.causes
        ],
        "total": _record(whole) | record(summary.spend),
        **{
            f"by_{label}": {name: _record(figures) for name, figures in group.items()}
            for label, group in groups.items()
        },
    }
    return json.dumps(content, indent=2).encode() + b"\n"


def _record(figures: Figures) -> Json:
    ranks = {f"p{rank}": round(seconds, 6) for rank, seconds in figures.latencies.percentiles().items()}
    return {
        "cost_usd": None if figures.unpriced_requests else figures.known_cost_usd,
        **{name: getattr(figures, name) for name in SUMS},
        "errors": dict(figures.errors.most_common()),
        "latency_seconds": ranks | {"max": round(figures.latencies.longest, 6)} if ranks else None,
    }
