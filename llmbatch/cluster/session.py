"""The connection to a Ray cluster."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from llmbatch.errors import StoppedError


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is on a cluster already stays on it."""
    if ray.is_initialized():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    own_cluster: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own_cluster)
    except (OSError, ValueError, RuntimeError) as error:
        raise StoppedError(f"Cannot use the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
