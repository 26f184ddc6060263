"""The steps of `tune`: check the input, draw a sample, answer it alone, and answer it in packs."""

from pathlib import Path
from typing import Any

from llmbatch.advice.tuning import words
from llmbatch.advice.tuning.comparing import Baseline, labelled_field
from llmbatch.advice.tuning.findings import Findings, Measurement
from llmbatch.advice.tuning.question import Question
from llmbatch.advice.tuning.sampling import Sample, draw
from llmbatch.advice.tuning.trials import ALONE, Bench, Outcome, Trial
from llmbatch.engine.events import Listener
from llmbatch.engine.file_jobs import readable_input
from llmbatch.engine.halt import Halt
from llmbatch.engine.preparation import Preparation, prepare_fileless
from llmbatch.errors import UsageError
from llmbatch.phrases import shown
from llmbatch.providers.wires import EMBEDDINGS
from llmbatch.rows.records import find_field, no_such_field
from llmbatch.settings import Choices
from llmbatch.store import journal, ledger
from llmbatch.store.jobs import FROM_TUNE
from llmbatch.store.state import open_state

# The environment or llmbatch.toml may hold these, for a run.
NOT_FOR_TRIALS = {"pack": None, "samples": None, "keep": (), "raw": False, "output_format": None, "ray": None}


async def experiment(
    source: str, question: Question, choices: Choices, listener: Listener, halt: Halt
) -> Findings:
    choices = choices.but(**NOT_FOR_TRIALS)
    if choices.settings.mode == "batch":
        choices = choices.but(mode="online", no_wait=False)
    with open_state(Path(choices.settings.state_dir)) as state:
        journal.recover(state)
        path = readable_input(state, source)
        folder, name = (
            (path.parent, shown(path)) if Path(source).expanduser().is_file() else (Path.cwd(), source)
        )
        with prepare_fileless(state, FROM_TUNE, choices, folder) as whole:
            whole.read(path, name, listener, halt)
            sample = draw(whole, question.sample, question.seed)
        _check(whole, sample, question, name)
        labels = _labels(whole, sample, question.label_field)

        bench = Bench(state, choices, folder, sample)
        alone, *drafts = map(bench.draft, [ALONE, *question.sizes])
        findings = Findings(question, choices.settings, sample, [t.size for t in drafts if not t.fills])
        if not (packed := [trial for trial in drafts if trial.fills]):
            raise UsageError(f"{words.unfilled(question.sizes)} Nothing was sent.")
        listener.noted(words.intention(name, whole, sample, [alone, *packed]))

        async def run(trial: Trial) -> Outcome:
            listener.noted(words.trial_name(trial.size))
            outcome = await bench.run(trial, listener, halt)
            findings.spend = ledger.total([findings.spend, outcome.summary.spend])
            findings.stop = outcome.summary.stop
            return outcome

        outcome = await run(alone)
        if findings.stop:
            return findings
        baseline = findings.baseline = Baseline(outcome.results, labels, question, whole.form)
        findings.alone = Measurement(ALONE, alone.packs, baseline.own_scores(), outcome.effort)
        findings.causes = outcome.summary.causes
        for trial in () if findings.obstacle else packed:
            outcome = await run(trial)
            if findings.stop:
                break
            scores = baseline.scores(outcome.results, trial.packs)
            findings.packed.append(Measurement(trial.size, trial.packs, scores, outcome.effort))
        return findings


def _check(whole: Preparation, sample: Sample, question: Question, name: str) -> None:
    if EMBEDDINGS.name in whole.intake.survey.endpoints:
        raise UsageError("Embeddings need no tuning: they are batched by default, which changes no vector.")
    if not sample.records:
        raise UsageError(f"{name} has no rows to sample.")
    fields = whole.form.fields if whole.form else []
    if absent := [field for field in question.compare if field not in fields]:
        raise UsageError(f"--compare takes fields of the --schema, and {absent[0]!r} is not one.")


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
