"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from llmbatch.errors import UsageError


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{feature} needs {error.name}. In llmbatch's folder, run: pip install '.[{extra}]'"
        ) from error
