"""What the tests of batches share."""

from pathlib import Path

import pytest
from support import cli, query, run

CREATE, UPLOAD = ("POST", "/v1/batches"), ("POST", "/v1/files")


def batch(*flags):
    return run("--mode", "batch", *flags)


def route(request):
    return request.method, request.path


def online_requests(server):
    return [request for request in server.requests if request.path.endswith("/chat/completions")]


def sizes(server):
    return [batch.total for batch in server.batches.values() if batch.status != "failed"]


def once(wanted, reply_to):
    """A script that steps in at the first request whose method and path start as `wanted` does."""
    met = []

    def script(request):
        if not met and request.method == wanted[0] and request.path.startswith(wanted[1]):
            met.append(request)
            return reply_to(request)
        return None

    return script


def assert_ledger_is_the_bill(server):
    reported = cli("cost-report", "--format", "json").json()["total"]["cost_usd"]
    assert reported == pytest.approx(server.stats.billed_usd)


def assert_nothing_left(server):
    assert not server.files
    assert query("SELECT (SELECT count(*) FROM batches) + (SELECT count(*) FROM batch_calls)") == [(0,)]
    assert not list(Path(".llmbatch/work").glob("*.re[qs]*"))  # requests and results


def assert_billed_once(server, rows):
    assert (server.stats.answered, server.stats.repeats) == (rows, 0)
    assert_ledger_is_the_bill(server)
    assert_nothing_left(server)
