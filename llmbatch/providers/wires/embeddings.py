"""OpenAI Embeddings."""

import base64
from array import array
from collections import Counter
from typing import Any

from llmbatch.errors import RowError
from llmbatch.jsonio import Json
from llmbatch.providers.wires.base import Completion, Status, Usage, Wire


class Embeddings(Wire):
    name = "embeddings"
    path = "/embeddings"
    content_field = "input"
    parameters = frozenset(("dimensions", "encoding_format", "model", "user"))

    def content(self, given: Any, body: Json) -> None:
        if not (isinstance(given, str | list) and given):
            raise RowError("`input` must be text or a list, and not empty")
        body["input"] = given

    def read(self, reply: Json) -> Completion:
        # Gemini leaves out an index of 0.
        items = [(item.get("index") or 0, _float32(item["embedding"])) for item in reply["data"]]
        claims = Counter(index for index, _ in items)
        vectors = {index: vector for index, vector in items if claims[index] == 1 and vector}
        tokens = (reply.get("usage") or {}).get("prompt_tokens")
        reply["data"] = None  # as lists of floats, these take eight times the memory
        return Completion(
            Status.OK, None, None, None if tokens is None else Usage(int(tokens)), vectors=vectors
        )


def _float32(embedding: str | list[float]) -> bytes:
    return array("f", base64.b64decode(embedding) if isinstance(embedding, str) else embedding).tobytes()
