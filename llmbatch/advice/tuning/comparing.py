"""When two answers are the same answer, and what a trial's answers say of its size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from llmbatch import jsonio
from llmbatch.advice.tuning.question import Question
from llmbatch.advice.tuning.statistics import Estimate, estimate
from llmbatch.engine.forms import Form
from llmbatch.jsonio import Json
from llmbatch.providers.wires import Status
from llmbatch.rows.records import as_text, find_field

TRIMMINGS = " .!\"'`*"
PROSE_WORDS = 5
NO_ANSWER = object()


@dataclass(frozen=True)
class Scores:
    agreement: Estimate
    loss: Estimate | None  # of agreement, beyond what asking again loses
    accuracy: Estimate | None
    accuracy_change: Estimate | None


class Baseline:
    """The two answers that each row got alone. A row that lacks one is left out of every comparison."""

    def __init__(
        self, results: Sequence[Json], labels: Sequence[Any], question: Question, form: Form | None
    ) -> None:
        twice = enumerate(zip(results[::2], results[1::2], strict=True))
        self._pairs = {
            row: (plain(first["output"]), plain(second["output"]))
            for row, (first, second) in twice
            if first["status"] == second["status"] == Status.OK
        }
        self._labels = {row: plain(label) for row, label in enumerate(labels) if as_text(label).strip()}
        self._label_field = question.label_field
        self.rows = len(self._pairs)
        self.ignored_fields: list[str] = []

        pairs = list(self._pairs.values())
        if pairs and all(isinstance(answer, dict) for pair in pairs for answer in pair):
            names = dict.fromkeys(name for first, _ in pairs for name in first)
            compared = question.compare or [
                name for name in names if not _is_free([(one.get(name), two.get(name)) for one, two in pairs])
            ]
            self.ignored_fields = [name for name in names if name not in compared]
            self.is_free_text = not compared
        else:
            self.is_free_text = not (form and "enum" in form.schema) and _is_free(pairs)

    def own_scores(self) -> Scores | None:
        if self.is_free_text or not self.rows:
            return None
        rows = [[row] for row in self._pairs]
        return Scores(
            estimate([[self._repeats(row)] for row in self._pairs]),
            None,
            self._over_labelled(rows, self._right_alone),
            None,
        )

    def scores(self, results: Sequence[Json], packs: Sequence[Sequence[int]]) -> Scores:
        answers = [plain(r["output"]) if r["status"] == Status.OK else NO_ANSWER for r in results]
        packs = [kept for pack in packs if (kept := [row for row in pack if row in self._pairs])]

        def agrees(row: int) -> float:
            return fmean(self._same(answers[row], alone) for alone in self._pairs[row])

        def right(row: int) -> float:
            return self._is_right(row, answers[row])

        return Scores(
            estimate([[agrees(row) for row in pack] for pack in packs]),
            # Where the two lone answers differ, a packed one can match at most one of them: hence -0.5.
            estimate([[self._repeats(row) - agrees(row) for row in pack] for pack in packs], (-0.5, 1)),
            self._over_labelled(packs, right),
            self._over_labelled(packs, lambda row: right(row) - self._right_alone(row), (-1, 1)),
        )

    def _over_labelled(
        self,
        packs: Sequence[Sequence[int]],
        score: Callable[[int], float],
        bounds: tuple[float, float] = (0, 1),
    ) -> Estimate | None:
        scores = [kept for pack in packs if (kept := [score(row) for row in pack if row in self._labels])]
        return estimate(scores, bounds) if scores else None

    def _repeats(self, row: int) -> float:
        return self._same(*self._pairs[row])

    def _same(self, one: Any, other: Any) -> bool:
        if isinstance(one, dict) and isinstance(other, dict):
            return all(one.get(name) == other.get(name) for name in {*one, *other} - {*self.ignored_fields})
        return bool(one == other)

    def _right_alone(self, row: int) -> float:
        return fmean(self._is_right(row, answer) for answer in self._pairs[row])

    def _is_right(self, row: int, answer: Any) -> bool:
        label = self._labels[row]
        if isinstance(answer, dict) and isinstance(label, dict):
            return all(answer.get(name) == value for name, value in label.items())
        if isinstance(answer, dict):
            answer = answer.get(labelled_field(answer, self._label_field or "") or "")
        return bool(answer == label)


def labelled_field(fields: Json, label_field: str) -> str | None:
    """The field of an answer that a label stands for: the one of the same name, or the only one."""
    return find_field(fields, label_field) or (next(iter(fields)) if len(fields) == 1 else None)


def plain(value: Any) -> Any:
    """Without what makes no difference: case, spacing, quotes, a full stop, and whether 7 is text."""
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    return " ".join(text.casefold().split()).rstrip(TRIMMINGS).lstrip(TRIMMINGS.replace(".", ""))


def _is_free(pairs: Sequence[tuple[Any, Any]]) -> bool:
    """Answers that differ from row to row, and are sentences or seldom come out the same twice."""
    pairs = [pair for pair in pairs if any(pair)]  # a field may be empty on most rows
    texts = [jsonio.canonical(first) for first, _ in pairs]
    if len(set(texts)) <= len(texts) / 2:
        return False
    return median(len(text.split()) for text in texts) > PROSE_WORDS or fmean(a == b for a, b in pairs) < 0.5
