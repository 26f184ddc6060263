"""The engine as a step of a Ray Data pipeline."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from llmbatch.cluster.crew import Crew
from llmbatch.engine.forms import Form, schema_of
from llmbatch.errors import UsageError
from llmbatch.rows.writers.columns import Columns
from llmbatch.settings import Choices
from llmbatch.settings.fields import flag

Batch = Mapping[str, NDArray[Any]]
Answerer = Callable[[Iterable[Mapping[str, Any]], Choices], Iterable[bytes]]


class Stage:
    """Adds the `llm_*` columns to each batch."""

    def __init__(self, choices: Choices, answer: Answerer) -> None:
        if unfit := choices.flags.keys() & {"limit", "output", *Crew.DRIVERS_OWN}:
            raise UsageError(
                f"{flag(min(unfit))} is about a whole job, and a stage sees one batch at a time."
            )
        schema = schema_of(choices.settings)
        self._answer_fields = () if schema is None else Form(schema).fields
        self._choices, self._answer = choices.but(keep=[], limit=None), answer
        self._crew = Crew.muster(uuid.uuid4().hex, choices, {})
        self._batches: Counter[str | None] = Counter()  # each try at a task gets a fresh copy of the stage

    def __call__(self, batch: Batch) -> Batch:
        task = ray.get_runtime_context().get_task_id()
        self._batches[task] += 1
        run = ray.data.DataContext.get_current().dataset_logger_id  # a lazy dataset may be executed again
        choices = self._crew.join(self._choices, f"{task} {self._batches[task]}", run or "")
        samples = choices.settings.samples
        columns = Columns(list(batch), self._answer_fields, bool(samples))
        results = [columns.values(line)[1] for line in self._answer(self._rows(batch), choices)]
        added = zip(columns.names[len(batch) :], zip(*results, strict=True), strict=False)
        return {
            **{name: np.repeat(cells, samples or 1, axis=0) for name, cells in batch.items()},
            **{name: _column(cells) for name, cells in added},
        }

    def _rows(self, batch: Batch) -> Iterable[Mapping[str, Any]]:
        """Ray fills the fields that a row lacks with nulls. They are data only to a template."""
        templated = self._choices.settings.template is not None
        for cells in zip(*batch.values(), strict=True):
            yield {
                name: cell for name, cell in zip(batch, cells, strict=True) if templated or cell is not None
            }


def _column(cells: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(cells, dtype=object, count=len(cells))
