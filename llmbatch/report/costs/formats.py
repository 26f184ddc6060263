"""A sheet as the text of each format."""

import csv
import io
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.cells import cell_len

from llmbatch.report import markdown
from llmbatch.report.costs.sheet import Bars, Curve, Sheet, Table
from llmbatch.report.markdown import one_line
from llmbatch.report.words import aligned, span
from llmbatch.rows.writers.table import never_a_formula

LONGEST_BAR, EIGHTHS, RULE = 40, " ▏▎▍▌▋▊▉", "─"
IN_ASCII = str.maketrans(f"█{EIGHTHS}{RULE}", "# |||####-")


def as_text(sheet: Sheet) -> str:
    blocks = [
        sheet.title,
        *("\n".join(_ruled(table)) for table in sheet.tables),
        *("\n".join([chart.title, *_drawn(chart)]) for chart in sheet.bars),
        "\n".join(map(one_line, sheet.notes)),
    ]
    return _paragraphs(blocks)


def as_json(sheet: Sheet) -> str:
    return json.dumps(sheet.data | {"notes": sheet.notes}, indent=2) + "\n"


def as_csv(sheet: Sheet) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(sheet.columns)
    for record in sheet.records:
        cells = (record[column] for column in sheet.columns)
        writer.writerow(never_a_formula(one_line(cell) if isinstance(cell, str) else cell) for cell in cells)
    return text.getvalue()


def as_markdown(sheet: Sheet) -> str:
    blocks = [f"## {sheet.title}", *map(markdown.escaped, sheet.notes)]
    charts = [
        Table(chart.title, [chart.title, ""], [(bar.label, bar.text) for bar in chart.bars])
        for chart in sheet.bars
    ]
    blocks += [markdown.table(table.header, table.body) for table in (*sheet.tables, *charts)]
    return _paragraphs(blocks)


def as_html(sheet: Sheet) -> str:
    from jinja2 import Environment  # slow to import

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"one_line": one_line, "span": span, "plot": _plot}
    page = Path(__file__).with_name("page.html").read_text("utf-8")
    return environment.from_string(page).render(sheet=sheet) + "\n"


FORMATS: dict[str, Callable[[Sheet], str]] = {
    "table": as_text,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "html": as_html,
}


def _paragraphs(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _ruled(table: Table) -> list[str]:
    cells = [list(map(one_line, row)) for row in (table.header, *table.body)]
    header, *rows = aligned(cells, right=range(1, len(table.header)))
    rule = RULE * cell_len(header)
    if table.total:
        rows.insert(-1, rule)
    return [header, rule, *rows]


def _drawn(chart: Bars) -> list[str]:
    words = max(len(bar.label) for bar in chart.bars) + max(len(bar.text) for bar in chart.bars)
    room = min(max(shutil.get_terminal_size().columns - words - 6, 10), LONGEST_BAR)
    rows = []
    for bar, share in chart.shares():
        whole, part = divmod(max(round(8 * room * share), share > 0), 8)
        rows.append((f"  {bar.label}", "█" * whole + EIGHTHS[part].strip(), bar.text))
    return aligned(rows, right=[2])


def _plot(curve: Curve) -> dict[str, object]:
    """The curve on a square of 100 by 100, with y running down."""
    top = 1.15 * max(*curve.rates, curve.limit or 0) or 1
    step = 100 / len(curve.rates)
    steps = (f"V{100 - 100 * rate / top:.1f}h{step:.3f}" for rate in curve.rates)
    return {
        "path": f"M0 100{''.join(steps)}V100",
        "limit": curve.limit and f"{100 - 100 * curve.limit / top:.1f}",
        "peak": max(curve.rates),
        "mean": sum(curve.rates) / len(curve.rates),
    }
