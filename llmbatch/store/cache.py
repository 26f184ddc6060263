"""Finding stored answers by key, and looking after them.

Answers are only ever appended. Their index is filled in sorted runs, off the path of a request,
because a random insert for each answer would rewrite a page of the index for each.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from llmbatch.errors import UsageError
from llmbatch.store import jobs
from llmbatch.store.state import DATABASE, INPUTS, SHARDS, State, open_state

RUN_LENGTH = 200_000
KEPT_INPUTS = f"{INPUTS}/" + "[0-9a-f]" * 32  # no wider: the folder may hold the user's own files too


@dataclass(frozen=True)
class Stats:
    answers: int
    worth_usd: float | None
    oldest_at: float | None
    newest_at: float | None
    simulated_answers: int
    bytes: int


def index_answers(state: State) -> None:
    while state.db.execute(
        "SELECT 1 FROM answers WHERE id > (SELECT answer FROM indexed) LIMIT 1"
    ).fetchone():
        with state.transaction() as db:
            (done,) = db.execute("SELECT answer FROM indexed").fetchone()
            run = (done, done + RUN_LENGTH)
            db.execute(
                """INSERT INTO answer_index SELECT substr(key, 1, 8), sample, id FROM answers
                   WHERE id > ? AND id <= ? ORDER BY 1, 2, 3""",
                run,
            )
            db.execute("UPDATE indexed SET answer = max(?, min(?, (SELECT max(id) FROM answers)))", run)


def stats(state: State) -> Stats:
    real = "job NOT IN (SELECT id FROM jobs WHERE simulated)"
    answers, worth, oldest, newest = state.db.execute(
        f"""SELECT count(*), iif(count(cost_usd) = count(*), total(cost_usd), NULL), min(at), max(at)
            FROM answers WHERE {real}"""
    ).fetchone()
    (simulated,) = state.db.execute(f"SELECT count(*) FROM answers WHERE NOT {real}").fetchone()
    return Stats(answers, worth, oldest, newest, simulated, state.path.stat().st_size)


def remove(state: State, older_than: float, *, unfinished_too: bool) -> tuple[int, int]:
    """Returns how many answers went, and how many old ones stayed for the sake of unfinished jobs."""
    if live := [job for job in jobs.select(state, "state = 'running'") if jobs.is_live(state, job)]:
        raise UsageError(f"Job {live[0].id} is running and needs its answers. Try again when it has ended.")
    before = time.time() - older_than
    resumable = [] if unfinished_too else jobs.select(state, f"state != 'finished' AND {jobs.READS_A_FILE}")
    needed = {job.input for job in resumable}
    for kept_input in state.folder.resolve().glob(KEPT_INPUTS):
        if str(kept_input) not in needed and kept_input.stat().st_mtime <= before:
            kept_input.unlink()
    counts = [_remove_answers(state, before, resumable)]
    for database in state.folder.glob(f"{SHARDS}/*/{DATABASE}"):
        with open_state(database.parent) as shard:
            counts.append(_remove_answers(shard, before, resumable))
    removed, kept = map(sum, zip(*counts, strict=True))
    return removed, kept


def _remove_answers(state: State, before: float, spared: Sequence[jobs.Job]) -> tuple[int, int]:
    with state.transaction() as db:
        removed = db.execute(
            "DELETE FROM answers WHERE at <= ? AND job NOT IN (SELECT value FROM json_each(?))",
            (before, str([job.id for job in spared])),
        ).rowcount
        (kept,) = db.execute("SELECT count(*) FROM answers WHERE at <= ?", (before,)).fetchone()
        db.execute("DELETE FROM answer_index WHERE NOT EXISTS (SELECT 1 FROM answers WHERE id = answer)")
    state.sweep()
    state.db.execute("VACUUM")
    state.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return removed, kept
