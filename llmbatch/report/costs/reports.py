"""Puts a report together and prints it."""

import sys

from llmbatch.report.costs import trends
from llmbatch.report.costs.formats import FORMATS, IN_ASCII
from llmbatch.report.costs.sheet import Sheet
from llmbatch.report.costs.spend import spend_sheet
from llmbatch.store import jobs
from llmbatch.store.ledger import Scope
from llmbatch.store.state import State


def ledger_sheet(state: State, scope: Scope, by: str, format: str) -> Sheet:
    """Each chart takes a pass over the ledger, so only those that the format draws are made."""
    if scope.job is not None:
        scope = Scope(scope.job, scope.since, bool(jobs.named(state, scope.job).simulated))
    sheet = spend_sheet(state, scope, by)
    if format in ("table", "html"):
        sheet.bars[:0] = trends.spend_over_time(state, scope)
    if format == "html":
        sheet.bars += trends.latency(state, scope, sheet.data["total"]["requests"])
        sheet.curves += trends.throughput(state, scope)
    return sheet


def print_sheet(sheet: Sheet, format: str) -> None:
    encoding = sys.stdout.encoding if format == "table" else "utf-8"
    text = FORMATS[format](sheet)
    if not encoding.lower().startswith("utf"):
        text = text.translate(IN_ASCII)
    sys.stdout.buffer.write(text.encode(encoding, "replace"))
    sys.stdout.buffer.flush()
    if format == "csv":  # it has no place for them
        sys.stderr.writelines(f"{note}\n" for note in sheet.notes)
