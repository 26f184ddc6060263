"""What the trials found, and what follows from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from llmbatch.advice.tuning.comparing import Baseline, Scores
from llmbatch.advice.tuning.question import Question
from llmbatch.advice.tuning.sampling import Sample
from llmbatch.engine.events import Cause
from llmbatch.engine.halt import Stop
from llmbatch.settings import Settings
from llmbatch.store.ledger import Spend
from llmbatch.store.provenance import Effort

LEAST_PACKS = 10  # fewer cannot show whether whole packs go wrong
LEAST_SELF_AGREEMENT = 0.5


class Standing(StrEnum):
    WITHIN = "within"
    BEYOND = "beyond"
    UNSURE = "unsure"


class Verdict(StrEnum):
    PACK = "pack"
    NONE_SAFE = "none_safe"
    NO_SAVING = "no_saving"
    UNSURE = "unsure"
    FREE_TEXT = "free_text"
    TOO_NOISY = "too_noisy"
    NO_ANSWERS = "no_answers"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Measurement:
    size: int
    packs: list[list[int]]
    scores: Scores | None  # None for free text
    effort: Effort | None  # None if another machine bought the answers

    @property
    def requests_a_row(self) -> float:
        return self.effort.requests if self.effort else len(self.packs) / sum(map(len, self.packs))


@dataclass
class Findings:
    question: Question
    settings: Settings
    sample: Sample
    unfilled: list[int]  # sizes that were not tried
    alone: Measurement | None = None
    packed: list[Measurement] = field(default_factory=list)
    baseline: Baseline | None = None
    causes: Sequence[Cause] = ()  # of rows that got no answer alone
    spend: Spend = field(default_factory=Spend)
    stop: Stop | None = None

    @property
    def rows_compared(self) -> int:
        return self.baseline.rows if self.baseline else 0

    @property
    def ignored_fields(self) -> list[str]:
        return self.baseline.ignored_fields if self.baseline else []

    @property
    def obstacle(self) -> Verdict | None:
        """Why packed answers could not be compared with lone ones."""
        if self.rows_compared <= len(self.sample.records) / 2:
            return Verdict.NO_ANSWERS
        if not (self.alone and self.alone.scores):
            return Verdict.FREE_TEXT
        return Verdict.TOO_NOISY if self.alone.scores.agreement.high < LEAST_SELF_AGREEMENT else None

    @property
    def verdict(self) -> Verdict:
        if self.stop:
            return Verdict.STOPPED
        if self.obstacle:
            return self.obstacle
        if self.recommended:
            return Verdict.PACK
        if self.next_to_settle:
            return Verdict.UNSURE
        return Verdict.NO_SAVING if self._standing(Standing.WITHIN) else Verdict.NONE_SAFE

    @property
    def exit_code(self) -> int:
        return self.stop.exit_code if self.stop else int(self.verdict is Verdict.NO_ANSWERS)

    @property
    def recommended(self) -> Measurement | None:
        """The largest safe size, unless so many of its rows are asked again that a smaller one sends less."""
        safe = [found for found in self._standing(Standing.WITHIN) if found.requests_a_row < 1]
        return None if self.stop else min(safe, key=lambda found: found.requests_a_row, default=None)

    @property
    def next_to_settle(self) -> Measurement | None:
        """Of the undecided sizes that would be an improvement, the one that the fewest rows would decide."""
        to_beat = self.recommended.requests_a_row if self.recommended else 1
        better = [found for found in self._standing(Standing.UNSURE) if found.requests_a_row < to_beat]
        return min(better, key=self.sample_to_settle, default=None)

    def standing(self, found: Measurement) -> Standing:
        assert found.scores and found.scores.loss
        loss, tolerance = found.scores.loss, self.question.tolerance
        if loss.low > tolerance:
            return Standing.BEYOND
        return (
            Standing.WITHIN if loss.high <= tolerance and len(found.packs) >= LEAST_PACKS else Standing.UNSURE
        )

    def sample_to_settle(self, found: Measurement) -> float:
        assert found.scores and found.scores.loss
        rows = max(found.scores.loss.rows_to_tell_from(self.question.tolerance), LEAST_PACKS * found.size)
        drawn = rows * len(self.sample.records) / self.rows_compared
        return drawn if drawn == math.inf else 50 * math.ceil(drawn / 50)

    def seconds_for_input(self, effort: Effort) -> float:
        """At the rate limits. Where there are none, the server is the limit, so at the sample's own pace."""
        settings = self.settings
        rpm, tpm = (
            min(filter(None, (stated, learned and learned * settings.quota_share)), default=math.inf)
            for stated, learned in ((settings.rpm, effort.rpm), (settings.tpm, effort.tpm))
        )
        tokens = effort.input_tokens + max(effort.output_tokens, settings.max_tokens or 0)
        a_row = max(
            60 * effort.requests / rpm,
            60 * tokens / tpm,
            effort.seconds_in_flight / (settings.concurrency or math.inf),
            0 if effort.rpm or effort.tpm else effort.seconds,
        )
        return a_row * self.sample.rows_to_send

    def _standing(self, wanted: Standing) -> list[Measurement]:
        """A size that looks better than a smaller one that failed is taken for luck, and left out."""
        found = []
        for measured in self.packed:
            if self.standing(measured) is Standing.BEYOND:
                break
            if self.standing(measured) is wanted:
                found.append(measured)
        return found
