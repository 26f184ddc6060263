"""OpenAI Chat Completions, and the many servers that speak it."""

from llmbatch.errors import RowError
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

# How OpenRouter, vLLM and DeepSeek say that they gave up in the middle of an answer.
BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")


class Chat(Conversation):
    name = "chat"
    path = "/chat/completions"
    content_field = "messages"
    cap_fields = ("max_tokens", "max_completion_tokens")
    solitary = frozenset(
        """audio function_call functions logit_bias logprobs modalities n prediction response_format stop
        tool_choice tools top_logprobs web_search_options""".split()
    )
    parameters = solitary | frozenset(
        """frequency_penalty max_completion_tokens max_tokens model moderation parallel_tool_calls
        presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
        safety_identifier seed service_tier store temperature top_p user verbosity""".split()
    )

    def attachment_part(self, attachment: Attachment) -> Json:
        if not is_pdf(attachment):
            return {"type": "image_url", "image_url": {"url": data_url(attachment)}}
        if attachment.url:
            raise RowError("the chat API takes no PDF by URL: download it, or use --endpoint responses")
        return {"type": "file", "file": {"filename": attachment.name, "file_data": data_url(attachment)}}

    def set_schema(self, body: Json, schema: Json, strict: bool) -> None:
        described = {"name": "answer", "strict": strict, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": described}

    def read(self, reply: Json) -> Completion:
        choices = reply["choices"]
        choice = choices[0]
        finish = choice.get("finish_reason")
        # Gemini adds its reason ("content_filter: RECITATION"), and may leave the message out.
        filtered = finish and finish.startswith("content_filter")
        message = (choice.get("message") or {}) if filtered else choice["message"]
        text, refusal = message.get("content"), message.get("refusal")
        if finish in BROKEN_OFF or choice.get("error"):
            raise ValueError("the choice failed")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        elif not (text is None or isinstance(text, str)):
            raise TypeError("the content is not text")

        extras = {
            name: message[name] for name in ("tool_calls", "function_call", "audio") if message.get(name)
        }
        if finish == "length":
            status: str = Status.TRUNCATED
        elif refusal or filtered or (text is None and not extras):
            status = Status.REFUSED
        else:
            status = Status.OK
        if choice.get("logprobs"):
            extras["logprobs"] = choice["logprobs"]
        if len(choices) > 1:
            extras["choices"] = choices
        return Completion(status, text, finish, _usage(reply.get("usage")), refusal, extras)

    def reply_with(self, reply: Json, text: str) -> Json:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return reply | {"choices": [choice], "usage": None}


def _usage(usage: Json | None) -> Usage | None:
    if not usage or usage.get("prompt_tokens") is None:
        return None
    prompt = int(usage["prompt_tokens"])
    # Some servers bill reasoning yet count it only in the total.
    output = max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - prompt)
    read, written = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    if not (read or written):
        return Usage(prompt, tokens_in(usage, "prompt_cache_hit_tokens"), 0, output)
    return Usage(
        prompt,
        tokens_in(read, "cached_tokens") or tokens_in(usage, "prompt_cache_hit_tokens"),
        tokens_in(read, "cache_write_tokens"),
        output,
        tokens_in(written, "reasoning_tokens"),
        nonzero(
            input_audio_tokens=tokens_in(read, "audio_tokens"),
            output_audio_tokens=tokens_in(written, "audio_tokens"),
        ),
    )
