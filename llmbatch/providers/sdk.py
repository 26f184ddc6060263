"""The openai SDK, for everything but inference. It takes a second to import, so import this late."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from llmbatch.providers.failures import Code, Failure, Kind, classify
from llmbatch.providers.replies import redacted
from llmbatch.providers.servers import Server


class CallFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def client_options(server: Server) -> dict[str, Any]:
    """The SDK would send OpenAI's key and account to any server. These options send only the server's own."""
    address = urlsplit(server.address(""))
    own = server.headers()
    headers = {name: own.get(name.lower(), openai.omit) for name in ("OpenAI-Organization", "OpenAI-Project")}
    return {
        "base_url": address._replace(query="").geturl(),
        "default_query": dict(parse_qsl(address.query)),
        "api_key": server.key or "none",
        "default_headers": headers | {"Authorization": own.get("authorization", "Bearer none")},
        "max_retries": 0,
    }


@contextmanager
def classified(server: Server) -> Iterator[None]:
    """Turns the SDK's errors into CallFailed."""
    try:
        yield
    except openai.APIStatusError as error:
        failure = classify(error.status_code, error.response.headers.get, error.response.content)
        raise CallFailed(redacted(failure, server.redactor())) from None
    # The SDK checks no reply, so one of the wrong shape shows only when it is used.
    except (openai.APIError, httpx2.HTTPError, ValueError, AttributeError, TypeError) as error:
        failure = Failure(Kind.TRANSIENT, Code.DISCONNECTED, f"No usable reply: {error.__cause__ or error!r}")
        raise CallFailed(redacted(failure, server.redactor())) from None
