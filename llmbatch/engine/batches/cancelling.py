"""Calls a job's batches off, and keeps what they have finished."""

from contextlib import aclosing
from pathlib import Path

from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.file_jobs import Order, run_order
from llmbatch.engine.halt import Halt
from llmbatch.errors import StoppedError, UsageError
from llmbatch.providers.batch_api import BatchApi
from llmbatch.providers.pools import pool_for
from llmbatch.providers.sdk import CallFailed
from llmbatch.providers.servers import Server
from llmbatch.store import batches, jobs
from llmbatch.store.batches import Batch
from llmbatch.store.state import open_state


async def cancel_order(order: Order, listener: Listener, halt: Halt) -> Summary | None:
    """None: collecting is left to the job's own process, or to a later one.

    The provider is told first. That needs neither the job's input nor its lock, so nothing can hold it up.
    """
    job, settings = order.job, order.choices.settings
    assert job.id is not None
    with open_state(Path(settings.state_dir)) as state:
        open_batches, is_live = batches.of_job(state, job.id), jobs.is_live(state, job)
    cancelled = 0
    if open_batches and not job.simulated:  # a simulator is known only to the process that started it
        cancelled = await _cancel(pool_for(settings).first, open_batches)
    if is_live and not cancelled:
        raise UsageError(
            f"Job {job.id} is running, with no batch to cancel now. Stop it with Ctrl-C or `kill`."
        )
    if not open_batches:
        listener.noted(f"Job {job.id} has no batch at the provider.")
    elif is_live:
        listener.noted(f"Cancelled. The process that runs job {job.id} keeps what was finished, then stops.")
    elif settings.no_wait:
        listener.noted(f"Cancelled. `llmbatch cancel {job.id}` collects what was finished.")
    else:
        listener.noted("Cancelled. The provider may take ten minutes to hand back what was finished.")
        halt.cancel_batches = True
        return await run_order(order, listener, halt)
    return None


async def _cancel(server: Server, open_batches: list[Batch]) -> int:
    """Returns how many are now cancelled, or on their way to it. The others had ended by themselves."""
    server.require_key()
    cancelled, troubles = 0, []
    async with aclosing(BatchApi(server)) as api:
        for batch in (batch for batch in open_batches if batch.state == "ordered"):
            try:
                if batch.server != server.name:
                    troubles.append(
                        f"It is at {batch.server}, and the job's settings now name {server.name}."
                    )
                elif remote := await api.look_up(batch.remote_id, batch.token, batch.created_at):
                    cancelled += (await api.cancel(remote)).is_cancelled
            except CallFailed as failed:
                troubles.append(str(failed))
    if troubles:
        raise StoppedError(f"A batch could not be cancelled, and may still be running. {troubles[0]}")
    return cancelled
