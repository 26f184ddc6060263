"""The limits that jobs have learned, for the charts and forecasts of later ones."""

from llmbatch.store.state import State


def known_limits(state: State, server: str, model: str) -> tuple[float | None, float | None]:
    """The RPM and TPM that were last seen."""
    query = """SELECT rpm, tpm FROM limits WHERE server = ? AND model = ? AND coalesce(rpm, tpm) IS NOT NULL
               ORDER BY job DESC LIMIT 1"""
    rpm, tpm = state.db.execute(query, (server, model)).fetchone() or (None, None)
    return rpm, tpm
