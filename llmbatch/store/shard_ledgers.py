"""Moves what a cluster's workers entered in their own ledgers into the driver's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from llmbatch.store import journal
from llmbatch.store.journal import Attempt
from llmbatch.store.state import DATABASE, State, open_state

COLUMNS = ", ".join(Attempt._fields[1:])
ADD_REUSE = """
INSERT INTO main.reuse SELECT * FROM shard.reuse WHERE job = ? ON CONFLICT DO UPDATE SET
    cached_rows = cached_rows + excluded.cached_rows, cache_saved_usd = cache_saved_usd + excluded.cache_saved_usd,
    deduped_rows = deduped_rows + excluded.deduped_rows, dedupe_saved_usd = dedupe_saved_usd + excluded.dedupe_saved_usd
"""


def absorb(state: State, job: int, folders: Iterable[Path]) -> None:
    """No worker may be using these folders. Two databases cannot commit as one, so each move has a name."""
    state.db.execute("DELETE FROM reuse WHERE job = ?", (job,))
    for folder in folders:
        if (folder / DATABASE).exists():
            with _attached(state, folder):
                name = f"{folder.name} {state.db.execute('SELECT count(*), max(at) FROM shard.attempts').fetchone()}"
                with state.transaction() as db:
                    if db.execute("INSERT OR IGNORE INTO main.rescues VALUES (?)", (name,)).rowcount:
                        db.execute(
                            f"INSERT INTO main.attempts ({COLUMNS}) SELECT {COLUMNS} FROM shard.attempts"
                        )
                    db.execute(ADD_REUSE, (job,))
                    db.execute("INSERT OR REPLACE INTO main.limits SELECT * FROM shard.limits")
                state.db.execute("DELETE FROM shard.attempts")


@contextmanager
def _attached(state: State, folder: Path) -> Iterator[None]:
    with open_state(folder) as shard:
        journal.recover(shard)
    state.db.execute("ATTACH ? AS shard", (str(shard.path),))
    try:
        yield
    finally:
        state.db.execute("DETACH shard")
