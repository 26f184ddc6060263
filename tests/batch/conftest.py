"""A provider and a batch lane that share a clock, on which waiting takes no time."""

import asyncio
import time

import pytest
from support import KEY

from llmbatch.simulator import Simulator


class Clock:
    def __init__(self):
        self.ahead = 0.0

    def __call__(self):
        return time.time() + self.ahead

    async def doze(self, seconds):
        self.ahead += seconds
        await asyncio.sleep(0)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("llmbatch.engine.pipeline.Pipeline.clock", staticmethod(clock))
    monkeypatch.setattr("llmbatch.engine.batches.patience.doze", clock.doze)
    monkeypatch.setattr("llmbatch.engine.batches.lane.FIRST_POLL", 10)
    return clock


@pytest.fixture
def server(isolated, clock, monkeypatch):
    with Simulator(clock=clock) as simulator:
        monkeypatch.setenv("OPENAI_BASE_URL", simulator.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield simulator
