"""The two ways in which a pace rises between walls."""

from dataclasses import dataclass

DOUBLING_SECONDS = 0.25


@dataclass(slots=True)
class Climb:
    """Crosses `gap` in one step, and from there rises ever faster. A step takes both turns and seconds."""

    base: float
    gap: float
    step_turns: float
    step_seconds: float
    begins_at: float
    steps: float = 0.0

    def after_turn(self, seconds: float, now: float) -> float:
        if now >= self.begins_at:
            self.steps += min(1 / self.step_turns, seconds / self.step_seconds)
        return float(self.base * self.gap ** min(self.steps, 3) * (1 + 0.02 * self.steps**3))


@dataclass(slots=True)
class Sprint:
    """Doubles and doubles, until a limit shows itself."""

    base: float
    began_at: float
    accepted_before: float

    def rate_at(self, now: float) -> float:
        return float(self.base * 2 ** min(40, (now - self.began_at) / DOUBLING_SECONDS))
