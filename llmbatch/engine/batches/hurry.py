"""Weighs the work that is left against a job's deadline."""

import math

from llmbatch.engine.packing import EMBEDDINGS_A_CALL
from llmbatch.engine.pipeline import Pipeline
from llmbatch.limits.deadline import CANCEL_SECONDS, Deadline
from llmbatch.store.limits import known_limits

USUAL_OUTPUT_TOKENS = 500


class Hurry:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        at, length = pipeline.job.deadline_at, pipeline.settings.deadline
        self._deadline = Deadline(at, length) if at and length else None

    @property
    def cancel_seconds(self) -> float:
        """How long cancelled batches are given to hand back what they have finished."""
        return self._deadline.cancel_seconds if self._deadline else math.inf

    def cancel_at(self, finished_in_batches: int = 0) -> float:
        if self._deadline is None:
            return math.inf
        if self.cancel_seconds < CANCEL_SECONDS:  # what they have finished may not come back in time
            finished_in_batches = 0
        survey, settings = self._pipeline.survey, self._pipeline.settings
        embeds = survey.endpoints == {"embeddings"}
        rows_a_call = settings.pack or (EMBEDDINGS_A_CALL if embeds else 1)
        rows = max(0, self._pipeline.progress.waiting - finished_in_batches * rows_a_call)
        output = 0 if embeds else max(cap or USUAL_OUTPUT_TOKENS for cap in survey.caps or [0])
        tokens = rows * (survey.request_bytes / max(1, survey.records) / 4 + output)
        return self._deadline.go_online_at(rows / rows_a_call, tokens, *self._limits()) - self.cancel_seconds

    def wants_limits(self) -> bool:
        """Whether a guess at the online limits would cost much of the time that batches could have."""
        if self._deadline is None or any(self._limits()):
            return False
        now = self._pipeline.clock()
        return self.cancel_at() - now < (self._deadline.at - now) / 2

    def _limits(self) -> tuple[float | None, float | None]:
        """The lowest that the user stated, or that the job's models have shown now or in an earlier job."""
        pipeline, settings = self._pipeline, self._pipeline.settings
        rpms, tpms = [settings.rpm], [settings.tpm]
        for model in pipeline.survey.models:
            member = pipeline.routes.members(model)[0]
            rpm, tpm = known_limits(pipeline.state, member.place.server.name, member.model)
            rpms.append((member.governor.rpm or rpm or 0) * settings.quota_share)
            tpms.append((member.governor.tpm or tpm or 0) * settings.quota_share)
        return min(filter(None, rpms), default=None), min(filter(None, tpms), default=None)
