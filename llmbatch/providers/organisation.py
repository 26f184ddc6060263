"""What an organisation has used and been charged each day, from OpenAI's Usage and Costs APIs.

It brings in the SDK, so import it late.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import openai

from llmbatch import jsonio
from llmbatch.errors import StoppedError, UsageError
from llmbatch.jsonio import Json
from llmbatch.limits.backoff import backoff
from llmbatch.providers.failures import Kind
from llmbatch.providers.sdk import CallFailed, classified, client_options
from llmbatch.providers.servers import Server, locate
from llmbatch.settings.sources import openai_base_url

ADMIN_KEY = "OPENAI_ADMIN_KEY"
DAYS_A_PAGE = 31
ATTEMPTS, TIMEOUT_SECONDS, LONGEST_WAIT = 4, 60, 60


@dataclass
class Charged:
    cost_usd: float = 0.0
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def admin_server() -> Server:
    """OpenAI or OPENAI_BASE_URL, whatever server the jobs use: the admin key goes nowhere else."""
    server = locate(None, openai_base_url(), ADMIN_KEY)
    if not server.key:
        raise UsageError(f"--reconcile needs an admin key of the organisation: set {ADMIN_KEY}.")
    server.require_key()
    return server


def charges(server: Server, since: int) -> dict[int, Charged]:
    """By the Unix time at which each day starts."""
    days: defaultdict[int, Charged] = defaultdict(Charged)
    with openai.OpenAI(
        **client_options(server),
        admin_api_key=server.key,
        timeout=TIMEOUT_SECONDS,
        http_client=openai.DefaultHttpxClient(follow_redirects=False),
    ) as client:
        usage = client.admin.organization.usage.with_raw_response
        try:
            for day, result in _results(server, usage.costs, since):
                if result["amount"]["currency"].lower() != "usd":
                    raise StoppedError(f"{server.name} gives costs in a currency other than dollars.")
                days[day].cost_usd += float(result["amount"]["value"])
            for product in (usage.completions, usage.embeddings):
                for day, result in _results(server, product, since):
                    days[day].requests += result["num_model_requests"]
                    days[day].input_tokens += result["input_tokens"]
                    days[day].output_tokens += result.get("output_tokens", 0)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise StoppedError(f"{server.name} did not answer as OpenAI's Usage and Costs APIs do.") from None
    return dict(days)


def _results(server: Server, request: Callable[..., Any], since: int) -> Iterator[tuple[int, Json]]:
    cursor: Json = {}
    while True:
        page = _fetch(
            server, partial(request, start_time=since, bucket_width="1d", limit=DAYS_A_PAGE, **cursor)
        )
        for bucket in page["data"]:
            yield from ((int(bucket["start_time"]), result) for result in bucket["results"])
        if not page["has_more"]:
            return
        if page["next_page"] == cursor.get("page"):
            raise ValueError("the pages lead nowhere")
        cursor = {"page": page["next_page"]}


def _fetch(server: Server, request: Callable[[], Any]) -> Any:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with classified(server):
                content = request().content
            return jsonio.loads(content)
        except CallFailed as error:
            failure = error.failure
        wait = backoff(attempt, failure.retry_after)
        if failure.kind in (Kind.ROW, Kind.JOB) or attempt == ATTEMPTS or wait > LONGEST_WAIT:
            break
        time.sleep(wait)
    advice = f" Check {ADMIN_KEY}: it must be an admin key." if failure.http_status in (401, 403) else ""
    raise StoppedError(f"Cannot read the organisation's spend from {server.name}.{advice} {failure.message}")
