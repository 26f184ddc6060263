"""Puts a plan together: the input is checked and looked up as a run would, alone and in packs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from llmbatch.advice.planning.assumptions import assumptions
from llmbatch.advice.planning.disk import disk_needed
from llmbatch.advice.planning.rehearsal import Rehearsal, rehearse
from llmbatch.advice.planning.ways import Way, way_of
from llmbatch.engine.events import Listener
from llmbatch.engine.file_jobs import checked, order_run
from llmbatch.engine.halt import Halt
from llmbatch.settings import Choices
from llmbatch.store import batches, jobs
from llmbatch.store.jobs import Job
from llmbatch.store.state import State, is_kept_input

USUAL_PACK = 10


@dataclass(frozen=True)
class Plan:
    input: str
    asked: Rehearsal  # of the job as its settings stand
    ways: list[Way]
    chosen: Way
    disk_bytes: int
    disk_free_bytes: int
    assumptions: list[str]
    would_refuse: bool  # it has bad rows, and no --skip-invalid


def plan(state: State, source: str, choices: Choices, listener: Listener) -> Plan:
    settings = choices.settings
    choices = choices.but(state_dir=state.folder, skip_invalid=True)
    with _job(state, source, choices) as job, TemporaryDirectory(dir=state.subfolder("work")) as scratch:

        def rehearsed(pack: int | None) -> Rehearsal:
            with checked(
                state, job, choices.but(pack=pack), Path(scratch, "plan"), listener, Halt()
            ) as prepared:
                return rehearse(prepared, listener)

        asked = rehearsed(settings.pack)
        rehearsals = [asked]
        if converses := any(share.converses for share in asked.shares.values()):
            rehearsals = [rehearsed(None), asked] if asked.pack else [asked, rehearsed(USUAL_PACK)]

    has_lanes = "messages" not in asked.survey.endpoints and not any(
        share.is_self_hosted for share in asked.shares.values()
    )
    modes = {"online": True, "flex": has_lanes and converses, "batch": has_lanes}
    ways = [
        way_of(mode, rehearsal, settings)
        for mode, offered in modes.items()
        for rehearsal in rehearsals
        if offered or mode == settings.mode
    ]
    assumed = list(assumptions(asked, ways, settings))
    if job.id and batches.has_open_batches(state, job):
        assumed.append(f"Job {job.id} has batches at the provider. Their rows count here as still to send.")
    return Plan(
        source,
        asked,
        ways,
        way_of(settings.mode, asked, settings),
        disk_needed(asked, batched=settings.mode == "batch"),
        shutil.disk_usage(_nearest_folder(Path(settings.state_dir))).free,
        assumed,
        bool(asked.rejected) and not settings.skip_invalid,
    )


@contextmanager
def _job(state: State, source: str, choices: Choices) -> Iterator[Job]:
    """The job that `run` would start or continue. It is not recorded, and a piped input is not kept."""
    job = order_run(source, choices).job
    try:
        yield job
    finally:
        if is_kept_input(Path(job.input), state.folder) and not jobs.select(state, "input = ?", job.input):
            Path(job.input).unlink()


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())
