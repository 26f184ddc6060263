"""The state folder and its database."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from llmbatch.errors import LlmbatchError, StoppedError, UsageError

VERSION = 1
DATABASE = "state.db"
INPUTS = "inputs"  # holds what was piped in
SHARDS = "shards"  # holds a state folder for each file of a job on Ray
BUSY_SECONDS = 120
STEM_LENGTH = 16


class State:
    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self.folder = folder
        self.path = folder / DATABASE
        self.db = db

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield self.db

    def subfolder(self, name: str) -> Path:
        (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return self.folder / name

    def scratch(self, owner: str) -> Path:
        """A stem for the files of whoever holds the lock of the same name. Leftovers are overwritten."""
        return self.subfolder("work") / sha256(owner.encode(errors="replace")).hexdigest()[:STEM_LENGTH]

    def sweep(self) -> None:
        """Removes the scratch files of killed jobs, which hold prompts and answers."""
        for path in self.folder.glob(f"work/{'[0-9a-f]' * STEM_LENGTH}[.-]*"):
            if not is_held(path.with_name(f"{path.name[:STEM_LENGTH]}.lock")):
                path.unlink(missing_ok=True)


@contextmanager
def open_state(folder: Path) -> Iterator[State]:
    """Any storage failure inside the block comes out as one clear error."""
    with explained(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder with other things in it is not ours to hide. An empty .gitignore is what a kill leaves.
        if all(path.name == ".gitignore" and not path.stat().st_size for path in folder.iterdir()):
            folder.chmod(0o700)
            (folder / ".gitignore").write_text("*\n")
        if not (folder / DATABASE).exists():
            (folder / DATABASE).touch(mode=0o600)
        with closing(sqlite3.connect(folder / DATABASE, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            _upgrade(db, folder)
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA secure_delete = FAST")
            db.execute("PRAGMA wal_autocheckpoint = 8000")
            yield State(folder, db)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise explain(error, folder) from error


def is_kept_input(path: Path, folder: Path) -> bool:
    return path.parent == folder.resolve() / INPUTS


def explain(error: sqlite3.Error | OSError, folder: Path) -> LlmbatchError:
    if isinstance(error, OSError):
        where = error.filename or "a file"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            place = error.filename or "the output or the state"
            return StoppedError(
                f"The disk is full: cannot write {place} ({error.strerror}). Free some space."
            )
        if error.errno == errno.EPIPE:
            return StoppedError("The program that was reading the results has closed the pipe.")
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return StoppedError("Too many files are open. Raise `ulimit -n`, or lower --concurrency.")
        return UsageError(f"Cannot use {where}: {error.strerror}.")
    name, path = getattr(error, "sqlite_errorname", ""), folder / DATABASE
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return StoppedError(f"The disk is full or failing: cannot write in {folder}. Free some space.")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return UsageError(
            f"The database {path} is damaged, and has been left as it is. "
            "`llmbatch cache repair` saves what can still be read of it."
        )
    return StoppedError(f"Cannot use the database {path}: {error}.")


@contextmanager
def exclusive(lock: Path, refusal: str) -> Iterator[None]:
    held = FileLock(lock, timeout=0.5)  # long enough to outlast a look by `is_held`
    try:
        held.acquire()
    except Timeout:
        raise UsageError(refusal) from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock.unlink()
        held.release()


def is_held(lock: Path) -> bool:
    try:
        if lock.exists():
            with FileLock(lock, timeout=0):
                pass
    except Timeout:
        return True
    except OSError:
        pass
    return False


def _upgrade(db: sqlite3.Connection, folder: Path) -> None:
    with FileLock(folder / "upgrade.lock"):
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise UsageError(
                f"{folder} was written by a newer llmbatch. Upgrade, or use another --state-dir."
            )
        if version < VERSION:
            from llmbatch.store.schema import migrate  # slow to import

            migrate(db)
        db.execute("PRAGMA journal_mode = WAL")
