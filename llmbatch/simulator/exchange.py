"""Requests, replies and the errors that become replies."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Literal
from urllib.parse import parse_qs

from llmbatch.jsonio import Json, loads

Headers = dict[str, str]


@dataclass
class Request:
    method: str
    path: str
    headers: Headers
    content: bytes = field(default=b"", repr=False)
    query: str = ""
    form: IO[bytes] | None = None  # A multipart body, which waits on disk instead of in `content`.
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def body(self) -> Any:
        """The parsed JSON, or None."""
        try:
            return loads(self.content)
        except ValueError:
            return None

    @property
    def text(self) -> str:
        """The last user text. The inputs of an embedding request are joined by line breaks."""
        try:
            turns = self.body.get("messages") or self.body["input"]
            if isinstance(turns, str):
                return turns
            return "\n".join(turns) if isinstance(turns[0], str) else last_user_text(turns)
        except (AttributeError, LookupError, TypeError):
            return ""

    @property
    def key(self) -> str:
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("api-key") or bearer

    def parameters(self, name: str) -> list[str]:
        query = parse_qs(self.query)
        return query.get(name) or query.get(f"{name}[]", [])

    def parameter(self, name: str, default: str = "") -> str:
        return next(iter(self.parameters(name)), default)

    def limit(self, default: int, most: int) -> int:
        limit = int(self.parameter("limit", str(default)))
        require(1 <= limit <= most, f"'limit' must be between 1 and {most}.")
        return limit


@dataclass(slots=True)
class Reply:
    """`ending`: "reset" sends nothing, "half" closes in mid-body, "never" falls silent in mid-body."""

    status: int = 200
    body: Any = b""  # Bytes go as they are, a Path is streamed, anything else becomes JSON.
    headers: Headers = field(default_factory=dict)
    delay: float = 0
    ending: Literal["whole", "reset", "half", "never"] = "whole"


def error_reply(
    status: int, code: str | None, message: str, type: str | None = None, headers: Headers | None = None
) -> Reply:
    """An error in OpenAI's shape."""
    type = type or ("server_error" if status >= 500 else "invalid_request_error")
    error = {"message": message, "type": type, "param": None, "code": code}
    return Reply(status, {"error": error}, headers or {})


@dataclass
class Rejection(Exception):
    status: int
    code: str | None
    message: str
    type: str | None = None
    headers: Headers = field(default_factory=dict)

    def reply(self) -> Reply:
        return error_reply(self.status, self.code, self.message, self.type, self.headers)


def require(condition: object, message: str, code: str | None = None) -> None:
    if not condition:
        raise Rejection(400, code, message)


# What reading a request of the wrong shape raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def malformed(cause: Exception) -> Rejection:
    if isinstance(cause, KeyError):
        return Rejection(400, "missing_required_parameter", f"Missing required parameter: {cause}.")
    return Rejection(400, None, f"The request is not valid: {cause}.")


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or ())


def last_user_text(turns: list[Json]) -> str:
    for turn in reversed(turns):
        if turn.get("role") == "user":
            return text_of(turn["content"])
    return ""


def page(request: Request, items: list[Json], limit: int) -> Json:
    """The `limit` items that follow the one named by `after`."""
    after = request.parameter("after")
    start = [item["id"] for item in items].index(after) + 1 if after else 0
    data = items[start : start + limit]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": start + limit < len(items),
    }
