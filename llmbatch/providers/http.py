"""Inference requests over HTTP. Nothing else knows which client library sends them."""

import sys
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

# Imported now because pyreqwest aborts the process if it must load them with no file handle left.
from pyreqwest import exceptions
from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url

from llmbatch.errors import UsageError
from llmbatch.limits.leases import Announcement
from llmbatch.providers import ratelimits
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.replies import Completion, interpret, redacted
from llmbatch.providers.servers import Server
from llmbatch.providers.wires import Wire

CONNECT_SECONDS = 15
MOST_CONNECTIONS = 10_000
OTHER_HANDLES = 40


class Exchange(NamedTuple):
    outcome: Completion | Failure
    announcements: tuple[Announcement, ...] = ()


class Connection:
    """One wire format on one server. Proxies and trusted certificates come from the environment."""

    def __init__(self, server: Server, wire: Wire, timeout: float) -> None:
        self._wire = wire
        self._timeout = timeout
        self._redactor = server.redactor()
        headers = {"content-type": "application/json", **wire.headers, **server.headers(wire.key_header)}
        builder = ClientBuilder().no_proxy() if server.direct else ClientBuilder()
        try:
            self._url = Url(server.address(wire.path))
            self._client = (
                builder.user_agent("llmbatch")
                .default_headers(headers)
                .follow_redirects(False)  # a redirect would carry prompts and keys to another host
                .connect_timeout(timedelta(seconds=CONNECT_SECONDS))
                .timeout(timedelta(seconds=timeout))
                # Below the five seconds after which common servers hang up on an idle connection.
                .pool_idle_timeout(timedelta(seconds=4))
                .build()
            )
        except ValueError as error:
            cause = self._redactor.message(_cause(error))
            raise UsageError(
                f"Cannot set up HTTP: {cause}. Check SSL_CERT_FILE and proxy settings."
            ) from None

    async def exchange(self, body: bytes) -> Exchange:
        try:
            response = await self._client.post(self._url).body_bytes(body).build().send()
            content = (await response.bytes()).to_bytes()
        except exceptions.PyreqwestError as error:
            return Exchange(redacted(self._failure(error), self._redactor))
        header = response.get_header
        outcome = interpret(self._wire, response.status, header, content, self._redactor)
        return Exchange(outcome, ratelimits.announcements(header))

    async def close(self) -> None:
        await self._client.close()

    def _failure(self, error: exceptions.PyreqwestError) -> Failure:
        if isinstance(error, exceptions.ConnectError | exceptions.ConnectTimeoutError):
            return Failure(Kind.TRANSIENT, Code.UNREACHABLE, f"Cannot connect: {_cause(error)}")
        if isinstance(error, exceptions.RequestTimeoutError):
            return Failure(
                Kind.TRANSIENT, Code.TIMEOUT, f"No whole reply within {self._timeout:g} s (--timeout)."
            )
        return Failure(Kind.TRANSIENT, Code.DISCONNECTED, f"The connection broke: {_cause(error)}")


def _cause(error: Exception) -> str:
    causes = (getattr(error, "details", None) or {}).get("causes")
    return str(causes[-1]["message"] if causes else error)


def most_connections() -> int:
    """How many the file-handle limit allows, once it has been raised as far as it may be."""
    if sys.platform == "win32":
        return MOST_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MOST_CONNECTIONS if hard == resource.RLIM_INFINITY else min(2 * MOST_CONNECTIONS, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    # The pool may open a connection for a request that a freed one then serves, hence the margin.
    return MOST_CONNECTIONS if soft < 0 else max(1, min((soft - OTHER_HANDLES) * 2 // 3, MOST_CONNECTIONS))
