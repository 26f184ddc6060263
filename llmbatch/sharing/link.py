"""The connection to Redis, and how long it has been of no use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from llmbatch.errors import StoppedError, UsageError
from llmbatch.secrets import Redactor, credentials_in, without_credentials

PREFIX = "llmbatch:1:"  # with the version of the formats
TIMEOUT_SECONDS = 5
JOB_SECONDS = 30 * 86_400  # how long what belongs to one job outlives its last use


class Link:
    """Calls block. They are few, and requests in flight go on meanwhile on the HTTP client's thread."""

    def __init__(self, url: str) -> None:
        self.name = f"Redis at {without_credentials(url)}"
        self.down_since: float | None = None
        self.trouble = ""
        self._redactor = Redactor(credentials_in(url))
        try:
            self.redis = Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # a script that ran unseen must not run twice
            )
            pool = self.redis.connection_pool
            pool.connection_kwargs["decode_responses"] = False
            pool.connection_class(**pool.connection_kwargs)  # shows a wrong option, without connecting
        except (TypeError, ValueError) as error:
            raise UsageError(f"--redis: {self._redactor.message(str(error))}") from None

    @contextmanager
    def trying(self) -> Iterator[None]:
        """A failure ends the block, and shows in `down_since`."""
        try:
            yield
        except RedisError as error:
            self.down_since = self.down_since or time.monotonic()
            self.trouble = f"Cannot use {self.name}: {self._redactor.message(str(error))}"
        else:
            self.down_since = None

    @contextmanager
    def needed(self) -> Iterator[None]:
        with self.trying():
            yield
        if self.down_since:
            raise StoppedError(self.trouble)
