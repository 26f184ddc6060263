import pytest

from llmbatch.limits.leases import Announcement, Unit
from llmbatch.providers.ratelimits import announcements, duration_seconds, retry_after

DATE = {"date": "Tue, 05 Jan 2027 10:00:00 GMT"}


def openai(name, limit, remaining, reset):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"x-ratelimit-{part}-{name}": value for part, value in values.items()}


def anthropic(name, limit, remaining, reset):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"anthropic-ratelimit-{name}-{part}": value for part, value in values.items()}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("6m0s", 360),
        ("120ms", 0.12),
        ("26s", 26),
        ("0s", 0),
        ("2m59.56s", 179.56),
        ("1h2m3s", 3723),
        ("7", 7),
    ],
)
def test_durations(text, seconds):
    assert duration_seconds(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "soon", "-1", "-5s", "nan", "inf", "5 s later", "ms"])
def test_what_is_no_duration(text):
    assert duration_seconds(text) is None


def test_openai_buckets():
    headers = openai("requests", "10000", "9999", "8.64s") | openai("tokens", "10000", "9481", "3.114s")
    assert announcements(headers.get) == (
        Announcement(Unit.REQUESTS, 10_000, 9999, 8.64),
        Announcement(Unit.TOKENS, 10_000, 9481, 3.114),
    )


def test_a_tighter_project_ceiling_stands_for_the_token_bucket():
    headers = openai("tokens", "9000", "8000", "1s") | openai("project-tokens", "500", "400", "12s")
    assert announcements(headers.get) == (Announcement(Unit.TOKENS, 500, 400, 12),)


def test_anthropic_buckets_are_timed_by_the_servers_clock():
    headers = DATE | anthropic("requests", "50", "49", "2027-01-05T10:00:01Z")
    headers |= anthropic("tokens", "8000", "7000", "2027-01-05T10:00:08Z")
    headers |= anthropic("input-tokens", "30000", "29000", "2027-01-05T10:00:02Z")
    headers |= anthropic("output-tokens", "8000", "7000", "2027-01-05T09:59:59Z")
    assert announcements(headers.get) == (
        Announcement(Unit.REQUESTS, 50, 49, 1),
        Announcement(Unit.INPUT_TOKENS, 30_000, 29_000, 2),
        Announcement(Unit.OUTPUT_TOKENS, 8000, 7000, 0),
    )


@pytest.mark.parametrize(
    ("limit", "remaining"),
    [
        ("-1", "-1"),
        ("0", "0"),
        ("100", "-1"),
        ("100", "101"),
        ("nan", "1"),
        ("inf", "1"),
        ("100", None),
        ("x", "1"),
    ],
)
def test_a_nonsensical_bucket_is_ignored_and_its_neighbour_kept(limit, remaining):
    headers = openai("requests", limit, remaining, "0") | openai("tokens", "10", "5", "whenever")
    assert announcements(headers.get) == (Announcement(Unit.TOKENS, 10, 5, None),)


def test_no_headers_announce_nothing():
    assert announcements({}.get) == ()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "-1", "retry-after": "1.5"}, 1.5),
        (DATE | {"retry-after": "Tue, 05 Jan 2027 10:00:30 GMT"}, 30),
        (DATE | {"retry-after": "Tue, 05 Jan 2027 09:00:00 GMT"}, 0),
        ({"retry-after": "1799143200"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "Tue, 99 Jan 99999"}, None),
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers.get) == seconds
