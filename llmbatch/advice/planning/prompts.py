"""How many tokens a request holds, judged by its bytes: no tokenizer works offline for every model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llmbatch.advice.planning.ranges import Range
from llmbatch.engine.work import Payload
from llmbatch.jsonio import Json

MOST_BYTES_A_TOKEN, USUAL_BYTES_A_TOKEN, FEWEST_BYTES_A_TOKEN = 5.5, 4, 2.5
CACHEABLE_BYTES = 1024 * FEWEST_BYTES_A_TOKEN  # providers cache a repeated start from 1,024 tokens
BLOCK_BYTES, BLOCKS_REMEMBERED = 512, 50_000
NOT_PROMPT = frozenset("model role service_tier encoding_format image_url file_data file_url source".split())


class Prompt(NamedTuple):
    tokens: Range
    cached_share: float  # what the provider's prompt cache could hold of it
    has_media: bool


class Prompts:
    """The requests to one model, in the order in which they would be sent."""

    def __init__(self) -> None:
        self._starts_seen: set[int] = set()

    def measure(self, payload: Payload, body: Json, content_field: str) -> Prompt:
        settings = {name: value for name, value in body.items() if name != content_field}
        text = "".join(_texts([settings, body[content_field]])).encode(errors="replace")
        size = len(text)
        syntax = max(0, payload.demand.prompt_bytes - size)  # some of it counts: roles, schemas and tools
        has_media = payload.most_input_tokens != len(payload.content)
        tokens = Range(
            size / MOST_BYTES_A_TOKEN,
            (size + syntax / 3) / USUAL_BYTES_A_TOKEN,
            payload.most_input_tokens
            if has_media
            else size / FEWEST_BYTES_A_TOKEN + syntax / USUAL_BYTES_A_TOKEN,
        )
        return Prompt(tokens, self._repeated_share(text), has_media)

    def _repeated_share(self, text: bytes) -> float:
        """How much of the text an earlier request began with."""
        if len(text) < CACHEABLE_BYTES:
            return 0
        if len(self._starts_seen) > BLOCKS_REMEMBERED:
            self._starts_seen.clear()
        start, repeated = 0, 0 if self._starts_seen else len(text)  # an earlier job may have left it there
        for offset in range(0, len(text), BLOCK_BYTES):
            start = hash((start, text[offset : offset + BLOCK_BYTES]))
            repeated += BLOCK_BYTES * (start in self._starts_seen)
            self._starts_seen.add(start)
        repeated += BLOCK_BYTES  # they part somewhere in the next block
        return min(1, repeated / len(text)) if repeated >= CACHEABLE_BYTES else 0


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in NOT_PROMPT:
                yield from _texts(item)
