"""The record of each batch, written before the provider hears of it, so that none is bought twice."""

from llmbatch.store.jobs import Job
from llmbatch.store.state import State


def has_open_batches(state: State, job: Job) -> bool:
    return state.db.execute("SELECT 1 FROM batches WHERE job = ?", (job.id,)).fetchone() is not None
