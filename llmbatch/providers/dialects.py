"""How one model on one server wants its requests written, as far as is known or has been learned."""

from llmbatch import jsonio
from llmbatch.jsonio import Json
from llmbatch.providers.failures import Failure
from llmbatch.providers.presets import Preset
from llmbatch.providers.prices import Price
from llmbatch.providers.wires import WIRES, Conversation

CACHEABLE_BYTES = 2048  # about the least that any model caches; a marker on too little is ignored
REMEMBERED_INSTRUCTIONS = 10_000
OWN_MARKERS = (b'"cache_control"', b'"prompt_cache_options"', b'"prompt_cache_breakpoint"')
CHAT, MESSAGES = WIRES["chat"], WIRES["messages"]


class Dialect:
    def __init__(self, preset: Preset, model: str | None, price: Price | None, tier: str | None) -> None:
        self.model = model
        self.tier = tier
        self.shows_schema = preset.shows_schema
        self.takes_schemas: bool | None = None
        self._cap_field = preset.chat_cap_field
        self._insists_on_cap_field = preset.ignores_other_cap_field
        self._cache_control_models = preset.cache_control_models
        rates = price.rates(0) if price else None
        self._pays_for_writes = bool(preset.cache_breakpoints and rates and rates.cache_write > rates.input)
        self._instructions_seen: set[int] = set()

    def cap_field(self, wire: Conversation, own: str | None) -> str:
        if wire is not CHAT:
            return wire.cap_fields[0]
        return own if own and not self._insists_on_cap_field else self._cap_field

    def learn_cap_field(self, failure: Failure, payload: bytes) -> bool:
        """Returns whether the request is worth sending again under the cap's newer name."""
        if b'"max_tokens":' not in payload or not failure.mentions("use .?max_completion_tokens"):
            return False
        repeated = self._insists_on_cap_field and b'"max_completion_tokens":' in payload
        self._cap_field, self._insists_on_cap_field = "max_completion_tokens", True
        return not repeated

    def encode(self, wire: Conversation, body: Json) -> bytes:
        payload = jsonio.dumps(body)
        if len(payload) < CACHEABLE_BYTES:
            return payload
        anthropic = wire is MESSAGES or (
            wire is CHAT and body["model"].startswith(self._cache_control_models)
        )
        if not (anthropic or self._pays_for_writes) or any(marker in payload for marker in OWN_MARKERS):
            return payload
        if self._instructions_repeat(wire, body):
            wire.mark_instructions(
                body,
                {"cache_control": {"type": "ephemeral"}}
                if anthropic
                else {"prompt_cache_breakpoint": {"mode": "explicit"}},
            )
        if not anthropic:  # left to itself, it charges for caching every prompt, though none comes again
            body["prompt_cache_options"] = {"mode": "explicit"}
        return jsonio.dumps(body)

    def _instructions_repeat(self, wire: Conversation, body: Json) -> bool:
        """Writing to the prompt cache costs extra, so it pays only for instructions that come again."""
        instructions = jsonio.dumps(wire.instructions(body))
        if len(instructions) < CACHEABLE_BYTES:
            return False
        if hash(instructions) in self._instructions_seen:
            return True
        if len(self._instructions_seen) >= REMEMBERED_INSTRUCTIONS:
            self._instructions_seen.clear()
        self._instructions_seen.add(hash(instructions))
        return False
