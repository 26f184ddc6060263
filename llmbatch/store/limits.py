"""The limits that jobs have learned, for the charts and forecasts of later ones."""

from collections.abc import Iterable

from llmbatch.store.state import State

# server, model, requests a minute, tokens a minute
Learned = tuple[str, str, float | None, float | None]


def record_limits(state: State, job: int, limits: Iterable[Learned]) -> None:
    with state.transaction() as db:
        db.executemany(
            "INSERT OR REPLACE INTO limits VALUES (?, ?, ?, ?, ?)", [(job, *row) for row in limits]
        )


def known_limits(state: State, server: str, model: str) -> tuple[float | None, float | None]:
    """The RPM and TPM that were last seen."""
    query = """SELECT rpm, tpm FROM limits WHERE server = ? AND model = ? AND coalesce(rpm, tpm) IS NOT NULL
               ORDER BY job DESC LIMIT 1"""
    rpm, tpm = state.db.execute(query, (server, model)).fetchone() or (None, None)
    return rpm, tpm


def limits_of(state: State, job: int) -> tuple[float | None, float | None]:
    """The RPM and TPM that the job's servers allowed, over all its models."""
    rpm, tpm = state.db.execute("SELECT sum(rpm), sum(tpm) FROM limits WHERE job = ?", (job,)).fetchone()
    return rpm, tpm
