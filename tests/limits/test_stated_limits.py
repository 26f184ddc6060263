"""--rpm, --tpm, --concurrency and --quota-share, and the display of what binds.

Times are only ever bounded from below, so a slow machine cannot fail a test.
"""

import time

import pytest
from support import assert_answered, column, results, run, texts, write

MODEL = ("--model", "gpt-4.1-mini")
LONG = [f"{number:04} " + "word " * 199 for number in range(40)]  # 250 tokens each


def seconds_to_send(server, prompts, *flags):
    write(prompts)
    began = time.monotonic()
    run(*MODEL, *flags).expect(0)
    assert_answered(prompts)
    return server.requests[-1].at - began


def test_rpm_is_a_ceiling_from_the_first_request(server):
    assert seconds_to_send(server, texts(21), "--rpm", 1200) >= 0.94


def test_tpm_is_a_ceiling_that_counts_the_output_cap(server):
    assert seconds_to_send(server, LONG[:21], "--tpm", 600_000, "--max-tokens", 250) >= 0.9


def test_concurrency_is_a_ceiling(server):
    server.behaviour.latency = 0.02
    seconds_to_send(server, texts(60), "--concurrency", 3)
    assert server.stats.peak_in_flight <= 3


@pytest.mark.parametrize(
    "flags",
    [("--rpm", 0), ("--tpm", 0), ("--rpm", -1), ("--concurrency", 0), ("--quota-share", "0%"),
     ("--quota-share", "170%")],
)  # fmt: skip
def test_a_ceiling_that_nothing_fits_under_is_a_usage_error(server, flags):
    write(texts(2))
    assert flags[0] in run(*MODEL, *flags).expect(2).stderr
    assert not server.requests


def test_half_a_request_a_minute_sends_one_at_once_and_holds_the_next(server):
    seconds_to_send(server, texts(1), "--rpm", 0.5)
    write(texts(3, "Other"))
    run(*MODEL, "--rpm", 0.5, "--time-limit", 1, "--force").expect(3)
    assert len(server.requests) <= 2


def test_a_row_larger_than_tpm_fails_alone_and_is_never_sent(server):
    write(["small", "word " * 100_000, "tiny"])
    run(*MODEL, "--tpm", 60_000, "--max-tokens", 10).expect(1)
    assert column("status") == ["ok", "error", "ok"]
    assert "over the limit of 60,000" in results()[1]["error"]["message"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("limit", [{"rpm": 3000}, {"tpm": 1_500_000}])
def test_a_quota_share_holds_though_the_provider_allows_a_burst(server, limit):
    for name, value in limit.items():
        setattr(server.behaviour, name, value)
    # Either limit is 50 rows a second. The first wave of 10 leaves before it is known.
    assert seconds_to_send(server, LONG, "--quota-share", "50%", "--max-tokens", 250) >= 1
    assert server.stats.throttled == 0


@pytest.mark.parametrize(
    ("behaviour", "flags", "binds"),
    [
        ({}, ("--rpm", 1800), "RPM"),
        ({}, ("--tpm", 500_000), "TPM"),
        ({"rpm": 1800, "burst": 0.2}, (), "RPM"),
        ({"tpm": 500_000, "burst": 0.2}, (), "TPM"),
        ({"latency": 0.04}, ("--concurrency", 2), "concurrency"),
    ],
)
def test_the_display_names_what_binds(server, monkeypatch, behaviour, flags, binds):
    monkeypatch.setattr("llmbatch.report.console.PLAIN_LINE_SECONDS", 0)
    for name, value in behaviour.items():
        setattr(server.behaviour, name, value)
    write(LONG)
    assert f"bound by {binds}" in run(*MODEL, "--max-tokens", 20, *flags).expect(0).stderr


def test_the_display_names_a_server_that_is_down(server, monkeypatch):
    monkeypatch.setattr("llmbatch.report.console.PLAIN_LINE_SECONDS", 0)
    server.behaviour.outage = (0, 3600)
    write(texts(40))
    assert "bound by the server" in run(*MODEL, "--max-outage", 1.5).expect(3).stderr
