"""Runs the trials, under one spend cap and one time limit."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmbatch.advice.tuning import words
from llmbatch.advice.tuning.comparing import Baseline, labelled_field
from llmbatch.advice.tuning.findings import Findings, Measurement, Question
from llmbatch.advice.tuning.sampling import Sample, draw
from llmbatch.advice.tuning.trials import ALONE, Trial
from llmbatch.engine.events import Listener
from llmbatch.engine.file_jobs import readable_input, shown
from llmbatch.engine.halt import Halt
from llmbatch.engine.preparation import Preparation, prepare
from llmbatch.errors import UsageError
from llmbatch.providers.wires import EMBEDDINGS
from llmbatch.rows.records import find_field, no_such_field
from llmbatch.settings import Choices
from llmbatch.store import jobs, journal, ledger
from llmbatch.store.jobs import Job
from llmbatch.store.state import State, exclusive, open_state


async def experiment(
    source: str, question: Question, choices: Choices, listener: Listener, halt: Halt
) -> Findings:
    began = time.monotonic()
    # The environment or llmbatch.toml may hold settings that are meant for a run.
    choices = choices.but(pack=None, samples=None, keep=(), raw=False, output_format=None, no_wait=False)
    if choices.settings.mode == "batch":
        choices = choices.but(mode="online")
    with open_state(Path(choices.settings.state_dir)) as state, ExitStack() as stack:
        journal.recover(state)
        path = readable_input(state, source)
        is_file = Path(source).expanduser().is_file()
        folder, name = (path.parent, shown(path)) if is_file else (Path.cwd(), source)
        with _prepared(state, choices, folder) as whole:
            whole.read(path, name, listener, halt)
            sample = draw(whole, question.sample, question.seed)
            _check(whole, sample, name)
            labels = _labels(whole, sample, question.label_field)

        alone, *packed = (
            Trial(size, stack.enter_context(_prepared(state, choices.but(**flags), folder)), sample)
            for size, flags in [(ALONE, {"samples": 2}), *((size, {"pack": size}) for size in question.sizes)]
        )
        trials = [alone, *(trial for trial in packed if trial.fills)]
        if trials == [alone]:
            raise UsageError(words.unfilled(question.sizes) + " Nothing was sent.")
        for trial in trials:
            if trial.prepared.progress.waiting and not choices.settings.cache_only:
                trial.prepared.check_can_send()
        listener.noted(words.intention(name, sample, trials))
        findings = Findings(question, choices.settings, sample, [t.size for t in packed if not t.fills])
        await _run(trials, labels, findings, listener, halt, began)
        return findings


async def _run(
    trials: Sequence[Trial],
    labels: list[Any],
    findings: Findings,
    listener: Listener,
    halt: Halt,
    began: float,
) -> None:
    spent: dict[str, float] = defaultdict(float)
    for trial in trials:
        listener.noted(words.trial_name(trial.size) + "…")
        summary = await trial.run(spent, listener, halt, began)
        findings.spend = ledger.total([findings.spend, summary.spend])
        if stop := summary.stop:
            capped = stop.cause == "spend_cap" and stop.flags
            findings.stop = replace(stop, message=words.capped(findings.settings)) if capped else stop
            return
        for tenant, spend in ledger.spend_by(
            trial.prepared.state, "tenant", ledger.Scope(summary.job)
        ).items():
            spent[tenant] += spend.known_cost_usd + spend.unconfirmed_usd

        if trial.size == ALONE:
            baseline = Baseline(trial.results, labels, findings.question.label_field, trial.prepared.form)
            scores = baseline.own_scores() if baseline.rows and not baseline.is_free_text else None
            findings.alone = Measurement(ALONE, baseline.rows, scores, trial.effort())
            findings.rows_compared, findings.causes = baseline.rows, list(summary.causes)
            findings.free_text, findings.free_fields = baseline.is_free_text, baseline.free_fields
            if findings.obstacle:
                return
        else:
            scores = baseline.scores(trial.results, trial.packs)
            findings.packed.append(Measurement(trial.size, len(trial.packs), scores, trial.effort()))


@contextmanager
def _prepared(state: State, choices: Choices, folder: Path) -> Iterator[Preparation]:
    job = Job(jobs.FROM_TUNE, uuid.uuid4().hex, choices.settings.simulate)
    with (
        exclusive(lock := jobs.lock_of(state, job), "The job is running already."),
        prepare(state, job, choices, lock, folder) as prepared,
    ):
        yield prepared


def _check(whole: Preparation, sample: Sample, name: str) -> None:
    if EMBEDDINGS.name in whole.intake.survey.endpoints:
        raise UsageError("Embeddings need no tuning: they are batched by default, which changes no vector.")
    if not sample.records:
        raise UsageError(f"{name} has no rows to sample.")


def _labels(whole: Preparation, sample: Sample, label_field: str | None) -> list[Any]:
    if label_field is None:
        return []
    rows = [record.fields for record in sample.records]
    labels = [fields.get(find_field(fields, label_field) or label_field) for fields in rows]
    if all(label is None for label in labels):
        raise UsageError(f"--label-field: {no_such_field(rows[0], label_field)}.")
    answer_fields = dict.fromkeys(whole.form.fields if whole.form else ())
    whole_answers = any(isinstance(label, dict) for label in labels)
    if answer_fields and not (whole_answers or labelled_field(answer_fields, label_field)):
        raise UsageError(
            f"--label-field must be named like the answer's field that it labels: {', '.join(answer_fields)}."
        )
    return labels
