"""How long everyone waits at a wall of 429s: until the next request fits, and ever longer while it stands."""

import math

from llmbatch.limits.runs import Runs

REQUEST_TURNS, TOKEN_TURNS = 2.0, 0.35  # a refused request may have been counted, while its tokens were not
SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 60.0
LONGEST_FIRST_PAUSE = 7.0  # unless refusals are known to count


class Pauses:
    def __init__(self, *, of_requests: bool) -> None:
        self.in_debt = False  # the present wall is made of counted refusals
        self._of_requests = of_requests
        self._longest_first = LONGEST_FIRST_PAUSE

    def seconds(
        self, runs: Runs, typical: float, ceiling: float, retry_after: float | None, now: float
    ) -> float:
        age, announced = now - runs.wall_began, ceiling < math.inf
        # A minute's limit stays shut for longer than a minute only if it counts what it refuses.
        self.in_debt = self._of_requests and not announced and age > 60
        if self.in_debt:
            self._longest_first = LONGEST_PAUSE
            return max(LONGEST_PAUSE, retry_after or 0)
        slowest = ceiling
        if not announced:  # a burst is at most a minute's quota
            accepted, seconds = runs.sample(typical, now)
            slowest = accepted / (60 if runs.only_a_burst else max(0.001, seconds - age))
        pause = typical / slowest * (REQUEST_TURNS if self._of_requests else TOKEN_TURNS)
        if runs.only_a_burst and not announced:  # and it may be a second's
            pause = min(pause, pause / 30 + 1.5 * age)
        pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, min(pause, self._longest_first), age / 3))
        if not retry_after:
            return pause
        if self._of_requests:
            retry_after += 1 / ceiling
        return max(retry_after, pause) if runs.wall_stands else retry_after
