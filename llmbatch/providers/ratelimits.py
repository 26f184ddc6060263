"""Reads what a reply's headers say about limits."""

import math
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

from llmbatch.limits.leases import Announcement, Unit

HeaderLookup = Callable[[str], str | None]

_LONGEST_WAIT = 32 * 86_400  # no quota outlasts a month
_SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_TERM = re.compile(r"(\d+(?:\.\d+)?)(ms|us|µs|ns|[dhms])")
_DURATION = re.compile(f"(?:{_TERM.pattern})+")


def _names(pattern: str) -> tuple[str, str, str]:
    return pattern.format("limit"), pattern.format("remaining"), pattern.format("reset")


_REQUESTS = _names("x-ratelimit-{}-requests")
_TOKENS = _names("x-ratelimit-{}-tokens")
_PROJECT_TOKENS = _names("x-ratelimit-{}-project-tokens")
_ANTHROPIC_REQUESTS = _names("anthropic-ratelimit-requests-{}")
_ANTHROPIC_TOKENS = _names("anthropic-ratelimit-tokens-{}")
_ANTHROPIC_INPUT = _names("anthropic-ratelimit-input-tokens-{}")
_ANTHROPIC_OUTPUT = _names("anthropic-ratelimit-output-tokens-{}")


def announcements(header: HeaderLookup) -> tuple[Announcement, ...]:
    """The buckets that a reply describes, at most one for each unit."""
    if header(_REQUESTS[0]) or header(_TOKENS[0]):
        requests = _bucket(header, Unit.REQUESTS, _REQUESTS)
        tokens = _bucket(header, Unit.TOKENS, _TOKENS)
        project = _bucket(header, Unit.TOKENS, _PROJECT_TOKENS)
        if project and (not tokens or project.remaining < tokens.remaining):
            tokens = project
        return (requests, tokens) if requests and tokens else tuple(filter(None, (requests, tokens)))
    if header(_ANTHROPIC_REQUESTS[0]):
        requests = _bucket(header, Unit.REQUESTS, _ANTHROPIC_REQUESTS)
        inputs = _bucket(header, Unit.INPUT_TOKENS, _ANTHROPIC_INPUT)
        outputs = _bucket(header, Unit.OUTPUT_TOKENS, _ANTHROPIC_OUTPUT)
        # Beside those two, the plain token headers only repeat the tighter one.
        tokens = None if inputs or outputs else _bucket(header, Unit.TOKENS, _ANTHROPIC_TOKENS)
        return tuple(filter(None, (requests, tokens, inputs, outputs)))
    return ()


def retry_after(header: HeaderLookup) -> float | None:
    """The seconds that the server asks to be left alone for."""
    milliseconds = _number(header("retry-after-ms") or "")
    if milliseconds is not None and milliseconds <= _LONGEST_WAIT * 1000:
        return milliseconds / 1000
    return _seconds_until(header("retry-after"), header)


def duration_seconds(text: str) -> float | None:
    """Reads `6m0s`, `120ms`, `26s` or a bare number of seconds."""
    text = text.strip()
    if _DURATION.fullmatch(text):
        return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _TERM.findall(text))
    return _number(text)


_recent_duration = lru_cache(maxsize=4096)(duration_seconds)


def _bucket(header: HeaderLookup, unit: Unit, names: tuple[str, str, str]) -> Announcement | None:
    limit_text = header(names[0])
    if not limit_text:
        return None
    try:
        limit, remaining = float(limit_text), float(header(names[1]) or "")
    except ValueError:
        return None
    if not (0 < limit < math.inf and 0 <= remaining <= limit):
        return None
    return Announcement(unit, limit, remaining, _seconds_until(header(names[2]), header))


def _seconds_until(text: str | None, header: HeaderLookup) -> float | None:
    """Reads a duration or a date. A date is set against the server's clock, which may not be ours."""
    if not text:
        return None
    seconds = _recent_duration(text)
    if seconds is None:
        moment = _timestamp(text)
        if moment is None:
            return None
        seconds = max(0.0, moment - (_timestamp(header("date") or "") or time.time()))
    return seconds if seconds <= _LONGEST_WAIT else None


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


@lru_cache(maxsize=256)
def _timestamp(text: str) -> float | None:
    """Reads an RFC 3339 or an HTTP date."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            continue
    return None
