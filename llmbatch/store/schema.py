"""The state database's format. A change is a new migration here and a higher VERSION in `state.py`."""

import sqlite3

from llmbatch.imports import hidden

# sqlite-utils loads these wherever they are installed, which takes more memory than a whole job.
with hidden("pandas", "numpy"):
    from sqlite_utils import Database, Migrations

migrations = Migrations("llmbatch")

FIRST = """
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    input TEXT NOT NULL,
    output TEXT NOT NULL,
    settings TEXT NOT NULL,
    simulated INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'stopped', 'finished')),
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    deadline_at REAL,
    caps TEXT NOT NULL,
    rows INTEGER NOT NULL,
    done INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    note TEXT NOT NULL
);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key BLOB NOT NULL,
    sample INTEGER NOT NULL,
    cap INTEGER NOT NULL,
    job INTEGER NOT NULL,
    at REAL NOT NULL,
    reusable INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status != 'error'),
    cost_usd REAL,
    result BLOB NOT NULL,
    reply BLOB,
    vector BLOB
);
CREATE TABLE answer_index (
    prefix BLOB NOT NULL,
    sample INTEGER NOT NULL,
    answer INTEGER NOT NULL,
    PRIMARY KEY (prefix, sample, answer)
) WITHOUT ROWID;
CREATE TABLE indexed (answer INTEGER NOT NULL);
INSERT INTO indexed VALUES (0);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    at REAL NOT NULL,
    server TEXT NOT NULL,
    model TEXT NOT NULL,
    tenant TEXT NOT NULL,
    mode TEXT NOT NULL,
    rows INTEGER NOT NULL,
    status TEXT NOT NULL,
    code TEXT,
    latency REAL,
    cost_usd REAL,
    unconfirmed_usd REAL,
    answers INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    packing_saved_usd REAL NOT NULL,
    prompt_cache_saved_usd REAL NOT NULL,
    discount_saved_usd REAL NOT NULL
);
CREATE INDEX attempts_by_job ON attempts (job);
CREATE TABLE reuse (
    job INTEGER NOT NULL,
    at REAL NOT NULL,
    model TEXT NOT NULL,
    tenant TEXT NOT NULL,
    cached_rows INTEGER NOT NULL,
    cache_saved_usd REAL,
    deduped_rows INTEGER NOT NULL,
    dedupe_saved_usd REAL,
    PRIMARY KEY (job, model, tenant)
);
CREATE TABLE limits (
    job INTEGER NOT NULL,
    server TEXT NOT NULL,
    model TEXT NOT NULL,
    rpm REAL,
    tpm REAL,
    PRIMARY KEY (job, server, model)
);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    token TEXT NOT NULL UNIQUE,
    server TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    model TEXT NOT NULL,
    schema TEXT,
    state TEXT NOT NULL CHECK (state IN ('drafted', 'ordered', 'collected')),
    created_at REAL NOT NULL,
    tokens INTEGER NOT NULL,
    queue_room REAL,
    input_file TEXT,
    remote_id TEXT
);
CREATE TABLE batch_calls (
    batch INTEGER NOT NULL,
    line INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    reserved_usd REAL NOT NULL,
    rows BLOB NOT NULL,
    PRIMARY KEY (batch, line)
);
CREATE TABLE rescues (name TEXT PRIMARY KEY);
PRAGMA user_version = 1
"""


@migrations()
def first_format(db: Database) -> None:
    for statement in FIRST.split(";"):
        db.execute(statement)


def migrate(db: sqlite3.Connection) -> None:
    migrations.apply(Database(db, execute_plugins=False, recursive_triggers=False))
