"""Fills a wider window evenly and ever faster, so that a 429 comes back before a whole wave has left."""

import math

CATCH_UP_SECONDS = 0.01  # a sender that wakes late may make up this much


class Ramp:
    def __init__(self) -> None:
        self.next_at = -math.inf
        self.speed = 0.0  # requests a second; 0 once the window is full
        self._gain = 0.0

    def begin(self, speed: float, e_fold_seconds: float) -> None:
        self.speed, self._gain = max(speed, self.speed), 1 / e_fold_seconds

    def advance(self, now: float) -> None:
        self.speed += self._gain
        self.next_at = max(self.next_at, now - CATCH_UP_SECONDS) + 1 / self.speed

    def end(self) -> None:
        self.next_at, self.speed = -math.inf, 0.0
