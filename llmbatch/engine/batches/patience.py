"""Waiting: between looks at the provider, and through its passing failures."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager

from llmbatch.engine.pipeline import Pipeline
from llmbatch.providers.failures import Kind
from llmbatch.providers.sdk import CallFailed

PASSING = (Kind.TRANSIENT, Kind.THROTTLED)


class Patience:
    """For one step that is taken again in each round until it succeeds."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._clock = pipeline.clock
        # A job with a deadline does not stop for an outage here: it goes online when the time comes.
        goes_online = pipeline.settings.deadline and not pipeline.halt.cancel_batches
        self._seconds = math.inf if goes_online else pipeline.settings.max_outage
        self._failing_since = math.inf
        self._not_before = 0.0

    @property
    def is_failing(self) -> bool:
        return self._failing_since < math.inf

    @property
    def may_try(self) -> bool:
        return self._clock() >= self._not_before

    @contextmanager
    def bearing(self) -> Iterator[None]:
        """Swallows a passing failure, until they have gone on for too long."""
        try:
            yield
        except CallFailed as failed:
            now = self._clock()
            self._failing_since = min(self._failing_since, now)
            self._not_before = now + (failed.failure.retry_after or 0)
            if failed.failure.kind not in PASSING or self._not_before - self._failing_since >= self._seconds:
                raise
        else:
            self._failing_since = math.inf


async def nap(pipeline: Pipeline, seconds: float) -> None:
    until = pipeline.clock() + seconds
    while not pipeline.halt.reason and (left := until - pipeline.clock()) > 0:
        await doze(left)


async def doze(seconds: float) -> None:
    """Sleeps for a while of it, so that a stop is noticed soon."""
    await asyncio.sleep(min(seconds, 0.1))
