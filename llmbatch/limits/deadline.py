"""When the batch lane has to be left, so that the rest can still be done online in time."""

from dataclasses import dataclass

# For a provider whose limits have not been seen: those of a low tier.
ASSUMED_RPM, ASSUMED_TPM = 500, 200_000
MARGIN = 1.5
CANCEL_SECONDS = 660  # the API takes up to ten minutes
LAST_REPLY_SECONDS = 60


@dataclass(frozen=True)
class Deadline:
    at: float
    length: float

    def go_online_at(self, requests: float, tokens: float, rpm: float | None, tpm: float | None) -> float:
        minutes = max(requests / (rpm or ASSUMED_RPM), tokens / (tpm or ASSUMED_TPM))
        return self.at - MARGIN * 60 * minutes - min(LAST_REPLY_SECONDS, self.length / 10)

    @property
    def cancel_seconds(self) -> float:
        return min(CANCEL_SECONDS, self.length / 4)
