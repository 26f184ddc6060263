"""OpenAI Responses."""

from typing import Any

from llmbatch.jsonio import Json
from llmbatch.providers.wires.base import (
    Completion,
    Conversation,
    Status,
    Usage,
    data_url,
    is_pdf,
    nonzero,
    tokens_in,
)
from llmbatch.rows.attachments import Attachment


class Responses(Conversation):
    name = "responses"
    path = "/responses"
    content_field = "input"
    text_part = "input_text"
    markable_roles = ("system", "developer", "user")
    cap_fields = ("max_output_tokens", "max_tokens", "max_completion_tokens")
    solitary = frozenset(
        "conversation include max_tool_calls previous_response_id text tool_choice tools top_logprobs".split()
    )
    parameters = solitary | frozenset(
        """access_programs context_management instructions max_completion_tokens max_output_tokens max_tokens
        model moderation parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention
        reasoning safety_identifier service_tier storage_routing store temperature top_p truncation user""".split()
    )

    def system(self, body: Json) -> Any:
        turn = super().system(body)
        return body.get("instructions") if turn is None else turn

    def set_system(self, body: Json, content: Any) -> None:
        if super().system(body) is None:
            body.pop("instructions", None)  # a turn takes its place, since only a turn can hold parts
        super().set_system(body, content)

    def attachment_part(self, attachment: Attachment) -> Json:
        if not is_pdf(attachment):
            return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
        if attachment.url:
            return {"type": "input_file", "file_url": attachment.url}
        return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}

    def set_schema(self, body: Json, schema: Json, strict: bool) -> None:
        described = {"type": "json_schema", "name": "answer", "strict": strict, "schema": schema}
        body["text"] = body.get("text", {}) | {"format": described}

    def read(self, reply: Json) -> Completion:
        state, items = reply.get("status", "completed"), reply["output"]
        if state not in ("completed", "incomplete"):
            raise ValueError(f"the response is {state}")
        parts = [part for item in items if _is_answer(item) for part in item["content"]]
        texts = [part["text"] for part in parts if part["type"] == "output_text"]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal") or None
        calls = [item for item in items if item["type"].endswith("_call")]
        usage = _usage(reply.get("usage"), sum(call["type"] == "web_search_call" for call in calls))
        finish = (reply.get("incomplete_details") or {}).get("reason") or state
        # Ollama calls a response completed even when the cap has cut it short.
        if (
            finish == "completed"
            and usage
            and 0 < tokens_in(reply, "max_output_tokens") <= usage.output_tokens
        ):
            finish = "max_output_tokens"

        if finish not in ("completed", "content_filter"):
            status: str = Status.TRUNCATED
        elif refusal or finish == "content_filter" or not (texts or calls):
            status = Status.REFUSED
        else:
            status = Status.OK
        logprobs = [entry for part in parts for entry in part.get("logprobs") or ()]
        extras = {name: kept for name, kept in (("tool_calls", calls), ("logprobs", logprobs)) if kept}
        return Completion(status, "".join(texts) if texts else None, finish, usage, refusal, extras)

    def reply_with(self, reply: Json, text: str) -> Json:
        message = next(filter(_is_answer, reply["output"]))
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [message | {"status": "completed", "content": content}]
        whole = {"status": "completed", "incomplete_details": None}
        return reply | whole | {"output": output, "text": None, "usage": None}


def _is_answer(item: Json) -> bool:
    return bool(item["type"] == "message" and item.get("phase") != "commentary")


def _usage(usage: Json | None, searches: int) -> Usage | None:
    if not usage or usage.get("input_tokens") is None:
        return None
    return Usage(
        tokens_in(usage, "input_tokens"),
        tokens_in(usage.get("input_tokens_details"), "cached_tokens"),
        tokens_in(usage.get("input_tokens_details"), "cache_write_tokens"),
        tokens_in(usage, "output_tokens"),
        tokens_in(usage.get("output_tokens_details"), "reasoning_tokens"),
        nonzero(web_searches=searches),
    )
