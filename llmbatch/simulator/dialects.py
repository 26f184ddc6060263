"""The wire formats: each reads a request's body as a question and writes an outcome as a reply's body."""

import base64
import math
import struct
from abc import ABC, abstractmethod
from datetime import UTC, datetime

from llmbatch.jsonio import Json, dumps
from llmbatch.simulator.exchange import Headers, Rejection, Reply, last_user_text, require, text_of
from llmbatch.simulator.model import Outcome, Question, tokens
from llmbatch.simulator.quota import Reading

ATTACHMENT_TOKENS = 85


class Dialect(ABC):
    """Errors and limits are told as OpenAI tells them, unless a subclass knows better."""

    product = "completions"

    @abstractmethod
    def read(self, body: Json, headers: Headers) -> Question: ...

    @abstractmethod
    def write(self, question: Question, outcome: Outcome, serial: int, now: int) -> Json: ...

    def error(self, rejection: Rejection) -> Reply:
        return rejection.reply()

    def limit_headers(self, reading: Reading, now: float) -> Headers:
        return {
            f"x-ratelimit-limit-{reading.unit}": str(reading.limit),
            f"x-ratelimit-remaining-{reading.unit}": str(reading.remaining),
            f"x-ratelimit-reset-{reading.unit}": reading.reset,
        }


class Chat(Dialect):
    def read(self, body: Json, headers: Headers) -> Question:
        cap = body.get("max_completion_tokens", body.get("max_tokens"))
        question = _conversation(body, body["messages"], cap)
        question.choices = _count(body.get("n"), "n") or 1
        if wanted := body.get("response_format"):
            spec = wanted["json_schema"] if wanted["type"] == "json_schema" else {}
            _ask_for_format(question, {"type": wanted["type"], **spec}, body["messages"])
        return question

    def write(self, question: Question, outcome: Outcome, serial: int, now: int) -> Json:
        usage = outcome.usage
        message = {"role": "assistant", "content": None, "refusal": None}
        message["refusal" if outcome.ending == "refusal" else "content"] = outcome.content
        finish = "length" if outcome.ending == "length" else "stop"
        return {
            "id": f"chatcmpl-{serial}",
            "object": "chat.completion",
            "created": now,
            "model": question.model,
            "service_tier": "flex" if question.flex else "default",
            "choices": [
                {"index": index, "message": message, "logprobs": None, "finish_reason": finish}
                for index in range(question.choices)
            ],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
                "completion_tokens_details": {"reasoning_tokens": 0},
            },
        }


class Responses(Dialect):
    def read(self, body: Json, headers: Headers) -> Question:
        _forbid(body, "messages", "max_tokens", "max_completion_tokens", "response_format")
        given = body["input"]
        turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
        turns = [{"role": "system", "content": body.get("instructions")}, *turns]
        question = _conversation(body, turns, body.get("max_output_tokens"))
        if wanted := (body.get("text") or {}).get("format"):
            _ask_for_format(question, wanted, turns)
        return question

    def write(self, question: Question, outcome: Outcome, serial: int, now: int) -> Json:
        usage, cut = outcome.usage, outcome.ending == "length"
        status = "incomplete" if cut else "completed"
        part: Json = {"type": "output_text", "text": outcome.content, "annotations": []}
        if outcome.ending == "refusal":
            part = {"type": "refusal", "refusal": outcome.content}
        message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "status": status}
        return {
            "id": f"resp_{serial}",
            "object": "response",
            "created_at": now,
            "model": question.model,
            "service_tier": "flex" if question.flex else "default",
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [{**message, "content": [part]}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }


class Embeddings(Dialect):
    product = "embeddings"

    def read(self, body: Json, headers: Headers) -> Question:
        texts = [body["input"]] if isinstance(body["input"], str) else list(body["input"])
        require(1 <= len(texts) <= 2048, "Invalid 'input': it must hold between 1 and 2048 items.")
        require(all(texts), "Invalid 'input': it cannot be an empty string.")
        sizes = [tokens(text) for text in texts]
        longest, total = max(sizes), sum(sizes)
        require(
            longest <= 8192,
            f"This model's maximum context length is 8192 tokens, however you requested {longest} tokens.",
            "context_length_exceeded",
        )
        require(
            total <= 300_000,
            f"Requested {total} tokens, max 300000 tokens per request.",
            "max_tokens_per_request",
        )
        dimensions = _count(body.get("dimensions"), "dimensions")
        packed = body.get("encoding_format") == "base64"
        return Question(_model(body), texts, total, dimensions=dimensions, base64=packed)

    def write(self, question: Question, outcome: Outcome, serial: int, now: int) -> Json:
        used = outcome.usage.input_tokens
        return {
            "object": "list",
            "model": question.model,
            "data": [
                {"object": "embedding", "index": index, "embedding": _base64(row) if question.base64 else row}
                for index, row in outcome.content
            ],
            "usage": {"prompt_tokens": used, "total_tokens": used},
        }


ANTHROPIC_STOPS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}
ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Dialect):
    def read(self, body: Json, headers: Headers) -> Question:
        require("anthropic-version" in headers, "anthropic-version: header is required")
        require(body.get("max_tokens") is not None, "max_tokens: Field required")
        _forbid(body, "max_completion_tokens", "response_format", "stop", "n", "seed")
        if headers["anthropic-version"] >= "2026-10-21":
            _forbid(body, "temperature", "top_p", "top_k")
        turns = [{"role": "system", "content": body.get("system")}, *body["messages"]]
        question = _conversation(body, turns, body["max_tokens"])
        blocks = [part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
        if not any(each.get("cache_control") for each in (body, *blocks)):
            question.cacheable = ""
        if wanted := (body.get("output_config") or {}).get("format"):
            _ask_for_schema(question, wanted["schema"])
        return question

    def write(self, question: Question, outcome: Outcome, serial: int, now: int) -> Json:
        usage = outcome.usage
        return {
            "id": f"msg_{serial}",
            "type": "message",
            "role": "assistant",
            "model": question.model,
            "content": [{"type": "text", "text": outcome.content}],
            "stop_reason": ANTHROPIC_STOPS[outcome.ending],
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "cache_read_input_tokens": usage.cached_tokens,
                "output_tokens": usage.output_tokens,
                "service_tier": "standard",
            },
        }

    def error(self, rejection: Rejection) -> Reply:
        status = 529 if rejection.status == 503 else rejection.status
        error: Json = {"type": ANTHROPIC_ERRORS.get(status, "api_error"), "message": rejection.message}
        if rejection.code == "insufficient_quota":
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        headers = {name: value for name, value in rejection.headers.items() if name != "retry-after-ms"}
        return Reply(status, {"type": "error", "error": error, "request_id": None}, headers)

    def limit_headers(self, reading: Reading, now: float) -> Headers:
        remaining = reading.remaining
        if reading.unit == "tokens":
            remaining = min(reading.limit, round(remaining, -3))
        full_at = datetime.fromtimestamp(math.ceil(now + reading.seconds_to_refill), UTC)
        return {
            f"anthropic-ratelimit-{reading.unit}-limit": str(reading.limit),
            f"anthropic-ratelimit-{reading.unit}-remaining": str(remaining),
            f"anthropic-ratelimit-{reading.unit}-reset": f"{full_at:%Y-%m-%dT%H:%M:%SZ}",
        }


DIALECTS = {
    "/chat/completions": Chat(),
    "/embeddings": Embeddings(),
    "/responses": Responses(),
    "/messages": Messages(),
}


def _conversation(body: Json, turns: list[Json], cap: object) -> Question:
    require(turns, "Invalid 'messages': empty array.", "empty_array")
    require(not body.get("stream"), "The simulator does not stream.", "unsupported_value")
    size, instructions = 0, ""
    for turn in turns:
        content = turn.get("content")
        text = text_of(content)
        size += tokens(text)
        if isinstance(content, list):
            size += ATTACHMENT_TOKENS * sum("text" not in part for part in content)
        if turn.get("role") in ("system", "developer"):
            instructions += text
    cap, flex = _count(cap, "max_tokens"), body.get("service_tier") == "flex"
    return Question(_model(body), [last_user_text(turns)], size, instructions, cap, flex=flex)


def _ask_for_format(question: Question, wanted: Json, turns: list[Json]) -> None:
    if wanted["type"] == "json_schema":
        require(wanted["name"], "The response format needs a name.")
        _ask_for_schema(question, wanted["schema"])
        question.strict = bool(wanted.get("strict"))
    elif wanted["type"] == "json_object":
        require(
            any("json" in text_of(turn.get("content")).lower() for turn in turns),
            "'messages' must contain the word 'json' to use 'response_format' of type 'json_object'.",
        )
        question.json_mode = True


def _ask_for_schema(question: Question, schema: Json) -> None:
    require(isinstance(schema, dict), "Invalid schema for response_format: it must be an object.")
    question.schema = schema
    question.input_tokens += tokens(dumps(schema).decode())  # Real providers bill it as input too.


def _model(body: Json) -> str:
    model: str = body.get("model", "")
    require(model and isinstance(model, str), "You must provide a model parameter.")
    return model


def _count(value: object, name: str) -> int | None:
    if value is None or (isinstance(value, int) and value > 0):
        return value
    raise Rejection(400, "invalid_value", f"Invalid '{name}': expected a positive integer.")


def _forbid(body: Json, *names: str) -> None:
    for name in names:
        require(name not in body, f"Unsupported parameter: '{name}'.", "unsupported_parameter")


def _base64(numbers: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
