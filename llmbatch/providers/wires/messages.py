"""Anthropic Messages."""

from collections.abc import Mapping
from typing import Any, ClassVar

from llmbatch.errors import RowError
from llmbatch.jsonio import Json
from llmbatch.providers.wires.anthropic_schema import narrowed
from llmbatch.providers.wires.base import Completion, Conversation, Status, Usage, is_pdf, nonzero, tokens_in
from llmbatch.rows.attachments import Attachment

CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "pause_turn")


class Messages(Conversation):
    name = "messages"
    path = "/messages"
    content_field = "messages"
    cap_fields = ("max_tokens", "max_completion_tokens")
    default_cap = 4096  # the API insists on one
    # The newer version refuses `temperature`, `top_p` and `top_k` for every model.
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    solitary = frozenset("container output_config stop_sequences tool_choice tools".split())
    parameters = solitary | frozenset(
        """cache_control diagnostics inference_geo max_completion_tokens max_tokens model service_tier speed
        temperature thinking top_k top_p""".split()
    )

    def content(self, given: Any, body: Json) -> None:
        super().content(given, body)
        if "system" not in body and (system := super().system(body)) is not None:
            body["system"], body["messages"] = system, body["messages"][1:]
            if not body["messages"]:
                raise RowError("`messages` holds only a system message")

    def system(self, body: Json) -> Any:
        return body.get("system")

    def set_system(self, body: Json, content: Any) -> None:
        body["system"] = content

    def attachment_part(self, attachment: Attachment) -> Json:
        if attachment.url:
            source = {"type": "url", "url": attachment.url}
        else:
            source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64()}
        return {"type": "document" if is_pdf(attachment) else "image", "source": source}

    def set_schema(self, body: Json, schema: Json, strict: bool) -> None:
        described = {"type": "json_schema", "schema": narrowed(schema)}
        body["output_config"] = body.get("output_config", {}) | {"format": described}

    def read(self, reply: Json) -> Completion:
        blocks, finish = reply["content"], reply.get("stop_reason")
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        calls = [block for block in blocks if block["type"].endswith("tool_use")]
        if finish in CUT_SHORT:
            status: str = Status.TRUNCATED
        elif finish == "schema_enforcement_failed":
            status = Status.INVALID
        elif finish == "refusal" or not (texts or calls):
            status = Status.REFUSED
        else:
            status = Status.OK
        text, extras = "".join(texts) if texts else None, {"tool_calls": calls} if calls else None
        refusal = (reply.get("stop_details") or {}).get("explanation")
        return Completion(status, text, finish, _usage(reply.get("usage")), refusal, extras)

    def reply_with(self, reply: Json, text: str) -> Json:
        return reply | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": None}


def _usage(usage: Json | None) -> Usage | None:
    if not usage or usage.get("input_tokens") is None:
        return None
    read, written = (
        tokens_in(usage, "cache_read_input_tokens"),
        tokens_in(usage, "cache_creation_input_tokens"),
    )
    return Usage(
        tokens_in(usage, "input_tokens") + read + written,
        read,
        written,
        tokens_in(usage, "output_tokens"),
        tokens_in(usage.get("output_tokens_details"), "thinking_tokens"),
        nonzero(
            cache_write_1h_tokens=tokens_in(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
            web_searches=tokens_in(usage.get("server_tool_use"), "web_search_requests"),
        ),
    )
