"""Every test runs in an empty folder, with no real key, and with a loopback server in place of any default."""

import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from redis_server import RedisServer  # noqa: E402
from support import KEY  # noqa: E402

from llmbatch.simulator import Simulator  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

FOREIGN = (
    "OPENAI_",
    "LLMBATCH_",
    "ANTHROPIC_",
    "AZURE_",
    "PAGERDUTY_",
    "SLACK_",
    "GITHUB_STEP",
    "FORCE_COLOR",
)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.copy():
        if name.startswith(FOREIGN) or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")


@pytest.fixture
def server(isolated, monkeypatch):
    """The simulated provider, where llmbatch looks for OpenAI."""
    with Simulator() as simulator:
        monkeypatch.setenv("OPENAI_BASE_URL", simulator.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield simulator


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def brisk(monkeypatch):
    """Shortens the waits between attempts, for jobs that run in this process."""
    monkeypatch.setattr("llmbatch.limits.backoff.FIRST_SECONDS", 0.002)
    monkeypatch.setattr("llmbatch.limits.backoff.LONGEST_SECONDS", 0.02)
    monkeypatch.setattr("llmbatch.limits.breaker.FIRST_PAUSE", 0.01)
    monkeypatch.setattr("llmbatch.limits.breaker.LONGEST_PAUSE", 0.05)
