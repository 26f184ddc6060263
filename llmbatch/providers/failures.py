"""The one place that decides what a failure means."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from llmbatch import jsonio
from llmbatch.jsonio import Json
from llmbatch.limits.leases import Binds
from llmbatch.providers import ratelimits
from llmbatch.providers.ratelimits import HeaderLookup
from llmbatch.secrets import without_credentials

MESSAGE_LENGTH = 500


class Kind(StrEnum):
    THROTTLED = "throttled"  # try again, slower
    TRANSIENT = "transient"  # try again
    ROW = "rejected"  # this request can never succeed
    JOB = "fatal"  # no request can succeed until someone acts


class Code(StrEnum):
    """The causes that the engine treats specially. Any other keeps the provider's own code."""

    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"
    DISCONNECTED = "disconnected"
    NO_CREDIT = "no_credit"
    BAD_KEY = "bad_key"
    UNKNOWN_MODEL = "model_not_found"
    DAILY_LIMIT = "daily_limit"
    TOO_LARGE = "request_too_large"
    NO_CAPACITY = "resource_unavailable"
    BAD_REPLY = "bad_reply"


@dataclass(slots=True)
class Failure:
    kind: Kind
    code: str
    message: str
    http_status: int | None = None
    retry_after: float | None = None
    throttled_by: Binds | None = None
    parameter: str = ""

    @property
    def maybe_billed(self) -> bool:
        """The server may have done the work although no answer came back."""
        return self.code in (Code.TIMEOUT, Code.DISCONNECTED) or self.http_status in (504, 524)

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.parameter} {self.message}", re.IGNORECASE))


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Matched against an error's type, code and details, never its prose: Gemini's passing 429 speaks of billing.
NO_CREDIT = _words("insufficient_quota|credit_balance|usage_limit_exceeded|spend_limit|billing_")
NO_CREDIT_PROSE = _words("^You have reached your specified|credit balance is too low")
BAD_KEY = _words("invalid_api_key|API_KEY_INVALID|authentication_error")
UNKNOWN_MODEL = _words("model_not_found|DeploymentNotFound|model_decommissioned")
MODERATED = _words("moderat|flagged|content_(filter|policy)|guardrail")
DAILY = _words(r"\([RT]PD\)|per[ -]?day")
TOO_LARGE = _words("^Request too large")
NO_CAPACITY = _words("resource[ _]unavailable")
BY_TOKENS = _words(r"\(TPM\)|\btokens\b")
BY_REQUESTS = _words(r"\(RPM\)|\brequests\b")
STATED_DELAY = re.compile(r'(?:"retryDelay":"|try again in )([\d.hms]*[hms])')
STATUS_OF_TYPE = {"invalid_request_error": 400, "rate_limit_error": 429, "rate_limit_exceeded": 429}


def classify(status: int, header: HeaderLookup, content: bytes) -> Failure:
    """The meaning of a reply that holds no answer, whatever its status."""
    if 300 <= status < 400:
        place = without_credentials(header("location") or "").partition("?")[0] or "another address"
        message = f"HTTP {status}, a redirect to {place}. Redirects are not followed: correct --base-url."
        return Failure(Kind.JOB, f"http_{status}", message, status)
    error = _error_in(content, status)
    message = " ".join(str(error.get("message") or f"HTTP {status}").split())
    code = next(
        (c for c in (error.get("code"), error.get("type"), error.get("status")) if isinstance(c, str)), ""
    )
    tags = jsonio.dumps([error.get(name) for name in ("type", "code", "status", "details")]).decode()
    meant = _status_meant(error) if 200 <= status < 300 else status
    wait = ratelimits.retry_after(header)
    if wait is None and (stated := STATED_DELAY.search(tags + message)):
        wait = ratelimits.duration_seconds(stated[1])

    kind, cause = _meaning(meant, tags, message, wait)
    should_retry = header("x-should-retry")
    if kind is Kind.ROW and not cause and should_retry == "true":
        kind = Kind.TRANSIENT
    elif kind in (Kind.TRANSIENT, Kind.THROTTLED) and should_retry == "false":
        kind = Kind.ROW
    named = cause or code[:80] or (Code.BAD_REPLY if 200 <= status < 300 else f"http_{status}")
    return Failure(kind, named, message, status, wait, _unit(tags + message), str(error.get("param") or ""))


def _meaning(status: int, tags: str, message: str, wait: float | None) -> tuple[Kind, Code | None]:
    if NO_CREDIT.search(tags) or NO_CREDIT_PROSE.search(message) or (status == 402 and wait is None):
        return Kind.JOB, Code.NO_CREDIT
    if TOO_LARGE.search(message) or status == 413:
        return Kind.ROW, Code.TOO_LARGE
    if status in (402, 429):
        if DAILY.search(tags + message):
            return Kind.JOB, Code.DAILY_LIMIT
        return Kind.THROTTLED, Code.NO_CAPACITY if NO_CAPACITY.search(tags + message) else None
    if status == 401 or BAD_KEY.search(tags):
        return Kind.JOB, Code.BAD_KEY
    if status == 404 or UNKNOWN_MODEL.search(tags) or "not a valid model" in message:
        return Kind.JOB, Code.UNKNOWN_MODEL
    if status == 403 and MODERATED.search(tags + message):
        return Kind.ROW, None
    if status in (403, 405, 407):
        return Kind.JOB, None
    if status in (408, 409, 425) or status >= 500:
        return Kind.TRANSIENT, None
    return Kind.ROW, None


def _error_in(content: bytes, status: int) -> Json:
    try:
        body: Any = jsonio.loads(content)
    except ValueError:
        text = re.sub("<[^<>]*>", " ", content[:20_000].decode(errors="replace")).strip()
        return {"message": f"HTTP {status}, " + (f"and not JSON: {text}" if text else "with an empty body.")}
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": f"HTTP {status}, and not a JSON object."}
    error = (
        body.get("error") or body.get("detail") or body.get("message") or f"HTTP {status}, with no answer."
    )
    return error if isinstance(error, dict) else {"message": error, "type": body.get("type")}


def _status_meant(error: Json) -> int:
    """An error inside a 200 is the server's passing fault, unless it says otherwise."""
    code = error.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return STATUS_OF_TYPE.get(str(code)) or STATUS_OF_TYPE.get(str(error.get("type")), 502)


def _unit(text: str) -> Binds | None:
    if BY_TOKENS.search(text):
        return Binds.TPM
    return Binds.RPM if BY_REQUESTS.search(text) else None
