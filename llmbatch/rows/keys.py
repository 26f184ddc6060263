"""What makes two requests the same request."""

from hashlib import sha256
from typing import Any

from llmbatch.jsonio import Json, canonical
from llmbatch.providers.wires import EMBEDDINGS, WIRES
from llmbatch.rows.shapes import Request

# These change the price or the encoding of an answer, never the answer.
NEUTRAL = frozenset(
    """service_tier encoding_format cache_control prompt_cache_breakpoint prompt_cache_key prompt_cache_options
    prompt_cache_retention""".split()
)


class Keys:
    """An answer is filed under this digest, its sample number and its output cap.

    The last two stand beside the digest so that copies can be counted and a raised cap recognised.
    """

    def __init__(
        self, server: str, prompt_version: str | None, pack: int | None, schema: Json | None
    ) -> None:
        self._heads = {
            wire: sha256(
                canonical([server, wire.name, prompt_version])
                + (b"" if wire is EMBEDDINGS else canonical([pack or 1, schema]))
            )
            for wire in WIRES.values()
        }

    def of(self, request: Request) -> tuple[bytes, int]:
        """The digest, and the size of the body that went into it."""
        body = request.body
        if not NEUTRAL.isdisjoint(body):
            body = _without_neutral(body)
        if request.wire is not EMBEDDINGS:
            for turn in body[request.wire.content_field]:
                if type(turn.get("content")) is list:
                    field = request.wire.content_field
                    body = body | {field: [t | {"content": _unmarked(t.get("content"))} for t in body[field]]}
                    break
            if "system" in body:
                body = body | {"system": _unmarked(body["system"])}
        digest = self._heads[request.wire].copy()
        digest.update(text := canonical(body))
        for attachment in request.attachments:
            digest.update(
                canonical([attachment.digest, attachment.media_type.endswith("pdf") and attachment.name])
            )
        return digest.digest(), len(text)


def _without_neutral(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in NEUTRAL}


def _unmarked(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [_without_neutral(part) if isinstance(part, dict) else part for part in content]
