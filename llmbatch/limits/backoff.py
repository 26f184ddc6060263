"""How long a call rests before its next attempt."""

import random

FIRST_SECONDS, LONGEST_SECONDS = 0.5, 30.0


def backoff(failures: int, retry_after: float | None) -> float:
    """Doubles with each failure, with jitter, and is never shorter than the server asked."""
    delay = min(FIRST_SECONDS * 2.0 ** min(failures - 1, 16), LONGEST_SECONDS) if failures else 0
    return max(delay * random.uniform(0.5, 1), retry_after or 0)
