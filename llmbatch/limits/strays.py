"""Tells stray 429s, which come at any rate, from the wall of 429s that a limit puts up.

Every 429 is taken for a wall until a few walls have been thin. Then one is put on trial: the job speeds
up instead of pausing. A limit refuses the very next requests, while strays stay as rare as they were.
Once strays are proven, a wall is a stretch of 429s too dense for chance (a CUSUM test).
"""

import math
from enum import Enum, auto

THICK = 3  # 429s in a row show a limit as well as a trial would
FIRST_TRIAL = 2  # thin walls before a trial; each failed trial doubles it
LATE_TRIAL, LATE_COSTLY_TRIAL = 10, 3  # after a thick wall; with Retry-After, each thin one costs more
PROOF = 12.0  # the log of the odds against chance that make a wall
DOUBT = 3.0  # a trial begins this far short of proof
MEMORY = 0.97  # the weight that past strays keep at each new one


class Verdict(Enum):
    WALL = auto()
    TRIAL = auto()
    STRAY = auto()


class Strays:
    def __init__(self) -> None:
        self._proven = self._on_trial = False
        self._walls, self._walls_before_trial = 0, FIRST_TRIAL
        self._wall_at = -math.inf
        self._latest, self._in_a_row = 0.0, 0  # the last request that was refused
        self._strays = self._sent = 0.0  # fading sums
        self._suspects, self._counted_to = 0, 0.0  # 429s that are not in those sums yet
        self._suspicion = 0.0

    def judge(self, number: float, sent_at: float, retry_after: float | None, now: float) -> Verdict:
        """`number` counts requests in the order of sending."""
        accepted = max(0, number - self._latest - 1)
        self._latest = max(number, self._latest)
        self._in_a_row = 1 if accepted else self._in_a_row + 1
        self._suspects += 1
        if self._proven or self._on_trial:
            return self._weigh(accepted)
        self._count(strays=1)
        if self._in_a_row >= THICK:
            late = LATE_COSTLY_TRIAL if retry_after else LATE_TRIAL
            self._walls, self._walls_before_trial = 0, max(self._walls_before_trial, late)
        elif accepted and sent_at >= self._wall_at:
            self._walls += 1
            if self._walls >= self._walls_before_trial:
                self._on_trial, self._suspicion = True, PROOF - DOUBT
                return Verdict.TRIAL
        if sent_at >= self._wall_at:
            self._wall_at = now
        return Verdict.WALL

    def _weigh(self, accepted: float) -> Verdict:
        """Sets chance against a limit that refuses half of what the strays leave."""
        share = min(max(self._strays / self._sent, 1e-9), 0.6)
        self._suspicion -= accepted * math.log(2)
        if self._suspicion <= 0:
            self._proven, self._on_trial, self._suspicion = True, False, 0
            self._count(strays=self._suspects - 1)
        self._suspicion = min(PROOF, self._suspicion + math.log((1 + share) / 2 / share))
        if self._suspicion < PROOF:
            return Verdict.STRAY
        if self._on_trial:
            self._on_trial, self._walls = False, 0
            self._walls_before_trial *= 2
        self._suspects, self._counted_to = 0, self._latest
        return Verdict.WALL

    def _count(self, strays: int) -> None:
        self._strays = self._strays * MEMORY + strays
        self._sent = self._sent * MEMORY + self._latest - self._counted_to
        self._suspects -= strays
        self._counted_to = self._latest
