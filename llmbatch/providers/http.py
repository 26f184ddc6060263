"""Inference requests over HTTP. Nothing else knows which client library sends them."""

import os
import sys
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

# Huge pages make pyreqwest's allocator hold more memory, for no more speed. It looks when it loads.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")

# Imported now because pyreqwest aborts the process if it must load them with no file handle left.
from pyreqwest import exceptions
from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url
from pyreqwest.proxy import ProxyBuilder
from pyreqwest.runtime import runtime_worker_threads

from llmbatch.errors import UsageError
from llmbatch.limits.leases import Announcement
from llmbatch.providers import ratelimits
from llmbatch.providers.failures import Code, Failure, Kind
from llmbatch.providers.proxies import proxy_for
from llmbatch.providers.replies import Completion, interpret, redacted
from llmbatch.providers.servers import Server
from llmbatch.providers.wires import Wire
from llmbatch.secrets import without_credentials

CONNECT_SECONDS = 15
MOST_CONNECTIONS = 10_000
OTHER_HANDLES = 40
# The library raises ConnectError for a connection that breaks later, too. This cause tells them apart.
WHILE_CONNECTING = "client error (Connect)"
CERTIFICATE_ADVICE = {
    "UnknownIssuer": " To trust a private authority, name its certificate in SSL_CERT_FILE.",
    "CaUsedAsEndEntity": " A self-signed certificate must be made with basicConstraints=CA:FALSE.",
}

# A few threads, so that one goes on with the network while another waits for the interpreter lock.
with suppress(RuntimeError):  # the program has started pyreqwest already, with threads of its own choosing
    runtime_worker_threads(3)


class Exchange(NamedTuple):
    outcome: Completion | Failure
    announcements: tuple[Announcement, ...] = ()


class Connection:
    """One wire format on one server. Proxies and trusted certificates come from the environment."""

    def __init__(self, server: Server, wire: Wire, timeout: float) -> None:
        self._wire = wire
        self._timeout = timeout
        self._redactor = server.redactor()
        headers = {"content-type": "application/json", **wire.headers, **server.headers()}
        proxy = None if server.direct else proxy_for(server.url)
        self._route = f" through the proxy {without_credentials(proxy)}" if proxy else ""
        builder = ClientBuilder().no_proxy()
        try:
            if proxy:
                builder = builder.proxy(ProxyBuilder.all(proxy))
            self._url = Url(server.address(wire.path))
            self._client = (
                builder.user_agent("llmbatch")
                .default_headers(headers)
                .runtime_multithreaded(True)
                .follow_redirects(False)  # a redirect would carry prompts and keys to another host
                .connect_timeout(timedelta(seconds=CONNECT_SECONDS))
                .timeout(timedelta(seconds=timeout))
                # Below the five seconds after which common servers hang up on an idle connection.
                .pool_idle_timeout(timedelta(seconds=4))
                .build()
            )
        except ValueError as error:
            cause = self._redactor.message(_causes(error)[-1])
            raise UsageError(
                f"Cannot set up HTTP: {cause}. Check the server's URL, SSL_CERT_FILE and SSL_CERT_DIR."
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
        *_, cause = causes = _causes(error)
        if WHILE_CONNECTING in causes or isinstance(error, exceptions.ConnectTimeoutError):
            advice = next((advice for sign, advice in CERTIFICATE_ADVICE.items() if sign in cause), "")
            return Failure(Kind.TRANSIENT, Code.UNREACHABLE, f"Cannot connect{self._route}: {cause}.{advice}")
        if isinstance(error, exceptions.RequestTimeoutError):
            return Failure(
                Kind.TRANSIENT, Code.TIMEOUT, f"No whole reply within {self._timeout:g} s (--timeout)."
            )
        return Failure(Kind.TRANSIENT, Code.DISCONNECTED, f"The connection broke: {cause}.")


def _causes(error: Exception) -> list[str]:
    """The most exact comes last."""
    causes = (getattr(error, "details", None) or {}).get("causes") or ()
    return [str(error), *(cause["message"] for cause in causes)]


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
