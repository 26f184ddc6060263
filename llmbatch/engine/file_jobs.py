"""Jobs that read a file and write a file: starting one, and taking one up again."""

import hashlib
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.execution import Execution
from llmbatch.engine.halt import Halt
from llmbatch.engine.preparation import Preparation, prepare
from llmbatch.errors import UsageError
from llmbatch.phrases import counted, shown
from llmbatch.rows.output import STANDARD_STREAM, Output, default_output
from llmbatch.rows.writers import open_writer, output_format
from llmbatch.settings import Choices, Settings
from llmbatch.store import jobs, journal
from llmbatch.store.jobs import Job
from llmbatch.store.state import INPUTS, State, exclusive, is_kept_input, open_state

# The settings that leave every row's key as it is.
HARMLESS_ON_RESUME = frozenset(
    """concurrency deadline force keep keep_going limit max_attempts max_cost max_outage mode no_wait output
    output_format price quiet quota_share raw rpm state_dir tenant_rpm time_limit timeout tpm
    alert alert_on_finish max_cost_per_1k max_daily_cost max_error_rate max_p99 metrics_file summary
    ray redis""".split()
)


class FileSink:
    is_full = False

    def __init__(self, output: Output, file: BinaryIO, prepared: Preparation) -> None:
        self._output, self._file = output, file
        self._writer = open_writer(
            _format_of(output, prepared.settings),
            file,
            columns=list(prepared.intake.survey.columns),
            answer_fields=prepared.form.fields if prepared.form else (),
            sampled=bool(prepared.settings.samples),
        )

    def write(self, lines: Sequence[bytes]) -> None:
        self._writer.write(lines)
        self._file.flush()

    def close(self, whole: bool) -> str:
        self._writer.close()
        if whole:
            self._output.publish(self._file)
        return self._output.name


@dataclass(frozen=True)
class Order:
    """A job, and the settings to run it with."""

    job: Job
    choices: Choices
    before: Choices | None = None  # its stored settings, if the new ones may buy answered rows again


def order_run(source: str, choices: Choices) -> Order:
    """The unfinished job with this input and output, or else a new one."""
    settings = choices.settings
    with open_state(Path(settings.state_dir)) as state:
        path = readable_input(state, source)
        default = (
            STANDARD_STREAM
            if is_kept_input(path, state.folder)
            else default_output(path, settings.output_format)
        )
        output = Output(str(settings.output or default))
        job = jobs.unfinished(state, str(path), output.name, settings.simulate)
    return Order(job or Job(str(path), output.name, settings.simulate), choices)


def order_resume(number: int | None, given: Choices) -> Order:
    with open_state(Path(given.settings.state_dir)) as state:
        job = jobs.named(state, number)
    if job.input == jobs.FROM_PYTHON:
        raise UsageError(f"Job {job.id} took its rows from Python. Pass them again: its answers are stored.")
    if job.input == jobs.FROM_TUNE:
        raise UsageError(f"Job {job.id} is part of a `tune`. Run that command again: its answers are stored.")
    choices = given.over(job.settings)
    if choices.settings.simulate != job.simulated:
        raise UsageError(f"Job {job.id} is a real one, and cannot go on with --simulate.")
    on_ray = any("ray" in layer for layer in job.settings.values())
    if "ray" in given.flags and not on_ray:
        raise UsageError(f"Job {job.id} reads one file here, and cannot go on with --ray.")
    if "output" in given.flags and on_ray:
        raise UsageError(f"Job {job.id} runs on Ray, and keeps its output folder.")
    if "output" in given.flags:
        job.output = Output(given.flags["output"]).name
    if "deadline" in given.flags:
        job.deadline_at = None
    if given.settings.force or given.flags.keys() <= HARMLESS_ON_RESUME:
        return Order(job, choices)
    harmless = {name: value for name, value in given.flags.items() if name in HARMLESS_ON_RESUME}
    return Order(job, choices, replace(given, flags=harmless).over(job.settings))


@contextmanager
def checked(
    state: State, job: Job, choices: Choices, scratch: Path, listener: Listener, halt: Halt
) -> Iterator[Preparation]:
    """The job's input, read and looked up."""
    path = Path(job.input)
    folder, name = (
        (Path.cwd(), STANDARD_STREAM) if is_kept_input(path, state.folder) else (path.parent, shown(path))
    )
    with prepare(state, job, choices, scratch, folder) as prepared:
        prepared.read(path, name, listener, halt)
        prepared.look_up()
        yield prepared


async def run_order(order: Order, listener: Listener, halt: Halt) -> Summary:
    job, settings, output = order.job, order.choices.settings, Output(order.job.output)
    with ExitStack() as stack:
        prepared = ready(order, stack, listener, halt)
        if settings.deadline and job.deadline_at is None:
            job.deadline_at = time.time() + settings.deadline - halt.seconds
        sink = FileSink(output, stack.enter_context(output.open()), prepared)
        summary = await Execution(prepared, sink, listener, halt).run()
    return replace(summary, output=str(output.partial)) if summary.stop and not output.is_stream else summary


def ready(order: Order, stack: ExitStack, listener: Listener, halt: Halt) -> Preparation:
    """Takes the job's locks and makes every check that comes before sending."""
    job, choices, before = order.job, order.choices, order.before
    settings, output = choices.settings, Output(job.output)
    _format_of(output, settings)
    output.check(Path(job.input), settings.force)
    busy = f"Another llmbatch process is writing {shown(output.path)}. Wait for it, or name another file with -o."
    state = stack.enter_context(open_state(Path(settings.state_dir)))
    stack.enter_context(nullcontext() if output.is_stream else exclusive(output.lock, busy))
    stack.enter_context(exclusive(lock := jobs.lock_of(state, job), busy))
    journal.recover(state)
    prepared = stack.enter_context(checked(state, job, choices, lock, listener, halt))
    if before and prepared.progress.waiting:
        with checked(state, job, before, lock.with_stem(f"{lock.stem}-before"), Listener(), halt) as earlier:
            _refuse_to_buy_again(earlier, prepared)
    if prepared.progress.waiting and not settings.cache_only:
        prepared.check_can_send()
    return prepared


def _format_of(output: Output, settings: Settings) -> str:
    return output_format(None if output.is_stream else output.path, settings.output_format)


def _refuse_to_buy_again(earlier: Preparation, now: Preparation) -> None:
    if (now.settings.samples or 1) > (
        earlier.settings.samples or 1
    ) and now.progress.done >= earlier.progress.done:
        return  # the rows to send are further samples
    answered = earlier.worklist.lines(answered=True)
    again, line = 0, 0
    for wanted in now.worklist.lines(answered=False):
        while 0 <= line < wanted:
            line = next(answered, -1)
        again += line == wanted
    if again:
        raise UsageError(
            f"These settings would buy {counted(again, 'answered row')} again. Add --force to do that."
        )


def readable_input(state: State, source: str) -> Path:
    """Stdin and pipes can be read only once, so they are kept, under their content's name, for `resume`."""
    path = Path(source).expanduser()
    if source != STANDARD_STREAM and not (path.is_fifo() or path.is_char_device() or source == "/dev/stdin"):
        if not path.is_file():
            fault = "it is a folder" if path.is_dir() else "there is no such file"
            hint = " A pattern needs --ray; or pipe the files in, and read -." if "*" in source else ""
            raise UsageError(f"Cannot read {source}: {fault}.{hint}")
        return path.parent.resolve() / path.name
    folder, digest = state.subfolder(INPUTS).resolve(), hashlib.sha256()
    with (
        nullcontext(sys.stdin.buffer) if source == STANDARD_STREAM else path.open("rb") as pipe,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
    ):
        if pipe.isatty():
            raise UsageError("Nothing is piped into llmbatch. Name an input file, or pipe one in.")
        (draft := Path(scratch, "input")).touch(mode=0o600)
        with draft.open("wb") as copy:
            while block := pipe.read(1 << 20):
                digest.update(block)
                copy.write(block)
        return draft.replace(folder / digest.hexdigest()[:32])
