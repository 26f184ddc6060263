"""The files of a job on a cluster, and what a worker does with one."""

import glob
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from llmbatch.cluster.crew import Crew
from llmbatch.cluster.relay import Relay
from llmbatch.engine.events import Listener, Progress, Summary
from llmbatch.engine.file_jobs import Order, ready, run_order
from llmbatch.engine.halt import Halt, Interrupted
from llmbatch.engine.thread import EngineThread
from llmbatch.errors import UsageError
from llmbatch.phrases import shown
from llmbatch.rows.output import default_output
from llmbatch.settings import Choices
from llmbatch.store import jobs
from llmbatch.store.state import SHARDS, open_state

ESCAPED = re.compile(r"\[[*?[]\]")


@dataclass(frozen=True)
class Shard:
    input: Path
    output: Path
    state_dir: Path  # its own, since SQLite cannot be shared between machines
    limit: int | None


class Checked(NamedTuple):
    records: int
    progress: Progress
    models: list[str]
    ignored_fields: list[str]


def find_shards(order: Order) -> list[Shard]:
    """Results mirror the folders below the last one that the pattern spells out."""
    settings, results = order.choices.settings, Path(order.job.output)
    state = Path(settings.state_dir).resolve()
    matches = map(Path, sorted(glob.glob(order.job.input, recursive=True)))  # noqa: PTH207
    inputs = [path for path in matches if path.is_file() and not path.resolve().is_relative_to(results)]
    if not inputs:
        raise UsageError(f"No file outside the output folder matches {shown(Path(order.job.input))}.")
    folders = Path(ESCAPED.sub("_", order.job.input)).parent.parts
    root = Path(*inputs[0].parts[: len(list(takewhile(lambda name: not glob.has_magic(name), folders)))])
    shards: dict[Path, Shard] = {}
    for path in inputs:
        output = default_output(results / path.relative_to(root), settings.output_format)
        if output in shards:
            raise UsageError(
                f"{shown(shards[output].input)} and {shown(path)} would share one output. Rename one."
            )
        name = sha256(f"{path}\n{output}".encode(errors="replace")).hexdigest()[:16]
        shards[output] = Shard(path, output, state / SHARDS / name, settings.limit)
    return list(shards.values())


def check_shard(shard: Shard, whole: Order, crew: Crew) -> Checked:
    """Raises what running it would, but sends nothing."""
    with ExitStack() as stack:
        prepared = ready(_order(shard, whole, crew), stack, Listener(), Halt())
        survey = prepared.intake.survey
        return Checked(survey.records, prepared.progress, list(survey.models), list(prepared.shaper.ignored))


def run_shard(shard: Shard, whole: Order, crew: Crew, mailbox: Any) -> Summary | None:
    """None if the job had stopped before this shard could begin."""
    halt = Halt()
    relay = Relay(str(shard.input), mailbox, halt)
    try:
        relay.send(wait=True)
        if halt.reason:
            return None
        order = _order(shard, whole, crew)
        return EngineThread(lambda: run_order(order, relay, halt), halt).result()
    except Interrupted:
        return None
    finally:
        relay.send(wait=True)


def _order(shard: Shard, whole: Order, crew: Crew) -> Order:
    """The shard's job bears the whole job's number, so Ray's retry of a task is a plain resume."""

    def own(choices: Choices) -> Choices:
        return crew.join(choices, str(shard.input)).but(
            state_dir=str(shard.state_dir), output=str(shard.output), limit=shard.limit
        )

    with open_state(shard.state_dir) as state:
        stored = jobs.select(state, "id = ?", whole.job.id)
    fresh = replace(whole.job, input=str(shard.input), output=str(shard.output), state="running")
    return Order(stored[0] if stored else fresh, own(whole.choices), whole.before and own(whole.before))
