"""Runs a command that kills itself after its n-th step. A fork server imports this once, for every run."""

import inspect
import itertools
import os
import signal
from functools import wraps
from pathlib import Path

import openai.resources  # noqa: F401 - the SDK would import these again in each run
from genai_prices.data_snapshot import get_snapshot

from llmbatch.cli import main
from llmbatch.engine.batches import collecting, lane
from llmbatch.providers.batch_api import BatchApi
from llmbatch.rows.output import Output
from llmbatch.store import batches, schema  # noqa: F401
from llmbatch.store.journal import Journal

get_snapshot()

# Whatever changes something at the provider or on the disk.
STEPS = {
    BatchApi: ("upload", "create", "cancel", "download", "delete"),
    batches: ("save", "save_calls", "delete"),
    Journal: ("commit",),
    Output: ("publish",),
}


def run_and_die(fatal_step, environment, args):
    """Leaves the name of the last step in a file."""
    os.environ.update(environment)
    collecting.ROWS_A_COMMIT, lane.FIRST_POLL = 4, 0.001
    steps = itertools.count(1)

    def taken(name):
        if next(steps) == fatal_step:
            Path("died-after").write_text(name)
            os.kill(os.getpid(), signal.SIGKILL)

    for owner, names in STEPS.items():
        for name in names:
            setattr(owner, name, _then(getattr(owner, name), taken))
    main(args)


def _then(step, taken):
    @wraps(step)
    def plain(*args):
        outcome = step(*args)
        taken(step.__qualname__)
        return outcome

    @wraps(step)
    async def awaited(*args):
        outcome = await step(*args)
        taken(step.__qualname__)
        return outcome

    return awaited if inspect.iscoroutinefunction(step) else plain
