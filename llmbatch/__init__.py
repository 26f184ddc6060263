"""Offline bulk LLM inference: a file of prompts in, a file of answers out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llmbatch.api import (
        LlmbatchError,
        Result,
        StoppedError,
        Summary,
        UsageError,
        aresume,
        arun,
        astream,
        ray_stage,
        resume,
        run,
        stream,
    )

__all__ = [
    "LlmbatchError",
    "Result",
    "StoppedError",
    "Summary",
    "UsageError",
    "aresume",
    "arun",
    "astream",
    "ray_stage",
    "resume",
    "run",
    "stream",
]


def __getattr__(name: str) -> Any:
    """Loads the engine on first use, so that `llmbatch --help` does not."""
    if name not in __all__:
        raise AttributeError(f"module 'llmbatch' has no attribute {name!r}")
    from llmbatch import api

    return getattr(api, name)
