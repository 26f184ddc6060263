"""The result object: what is stored of it, and the line that is written."""

from array import array
from typing import Any, NotRequired, TypedDict

from llmbatch.jsonio import Json, dumps, loads
from llmbatch.providers.wires import Status
from llmbatch.store.worklist import Finished


class Result(TypedDict):
    id: Any
    status: str
    output: Any
    error: dict[str, str] | None
    model: str | None
    finish_reason: str | None
    usage: dict[str, int] | None
    cost_usd: float | None
    cached: bool
    input: Json | None
    sample: NotRequired[int]
    tool_calls: NotRequired[list[Json]]
    logprobs: NotRequired[Any]
    choices: NotRequired[list[Json]]
    raw: NotRequired[Json | None]
    fallback: NotRequired[bool]
    simulated: NotRequired[bool]


def answer_json(
    status: str,
    output: Any,
    error: Json | None,
    model: str | None,
    finish_reason: str | None,
    usage: Json | None,
    extras: Json | None = None,
) -> bytes:
    """The part of a result that is the same for every row that it answers."""
    answer = {
        "status": status,
        "output": output,
        "error": error,
        "model": model,
        "finish_reason": finish_reason,
        "usage": usage,
    }
    return dumps(answer | extras if extras else answer)


def error_json(code: str, message: str, model: str | None) -> bytes:
    return answer_json(Status.ERROR, None, {"code": code, "message": message}, model, None, None)


class Renderer:
    """Splices stored JSON together, so that no result is parsed on its way out."""

    def __init__(self, *, sampled: bool, raw: bool, simulated: bool) -> None:
        self._sampled = sampled
        self._raw = raw
        self._label = b',"simulated":true' if simulated else b""

    def line(self, row: Finished) -> bytes:
        label, sample, shown, bought, cost, answer, reply, vector = row
        more = self._label
        if vector is not None:
            numbers = dumps(array("f", vector).tolist())
            answer = answer.replace(b'"output":null', b'"output":' + numbers, 1)
            if self._raw:
                reply = _embedding_reply(loads(answer))
        if self._sampled:
            more += b',"sample":%d' % sample
        if self._raw:
            more += b',"raw":' + (reply or b"null")
        paid = b'%b,"cached":false' % dumps(cost and round(cost, 14)) if bought else b'0.0,"cached":true'
        return b'{"id":%b,%b,"cost_usd":%b%b,"input":%b}\n' % (label, answer[1:-1], paid, more, shown)


def embedding_reply(vectors: list[Any], model: str, usage: Json | None) -> bytes:
    data = [
        {"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)
    ]
    tokens = usage and {"prompt_tokens": usage["input_tokens"], "total_tokens": usage["input_tokens"]}
    return dumps({"object": "list", "data": data, "model": model, "usage": tokens})


def _embedding_reply(answer: Json) -> bytes:
    return embedding_reply([answer["output"]], answer["model"], answer["usage"])
