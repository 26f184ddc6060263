"""A job's closing report on the page of a GitHub Actions run."""

from collections.abc import Callable
from pathlib import Path

from llmbatch.engine.events import Listener, Summary
from llmbatch.report import closing
from llmbatch.report.markdown import escaped, table


class StepSummary(Listener):
    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path = path
        self._warn = warn

    def finished(self, summary: Summary) -> None:
        blocks = (
            f"### {escaped(closing.headline(summary))}",
            table(("llmbatch", f"exit {summary.exit_code}"), closing.figures(summary), labels=2),
            "\n".join(f"- {escaped(trouble)}" for trouble in closing.troubles(summary)),
            escaped(closing.whereabouts(summary)),
        )
        try:
            with self._path.open("a", encoding="utf-8") as page:
                page.writelines(f"\n{block}\n" for block in blocks if block)
        except OSError as error:
            self._warn(f"Cannot write GITHUB_STEP_SUMMARY: {error.strerror}.")
