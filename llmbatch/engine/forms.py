"""The form that answers must take under `--schema` or `--choices`: asking for it, and checking it."""

import re
from collections.abc import Sequence
from typing import Any

from llmbatch import jsonio
from llmbatch.engine.schemas import ITEM, as_definitions, for_sending, validator_for
from llmbatch.errors import UsageError
from llmbatch.jsonio import Json
from llmbatch.settings import Settings

FENCED = re.compile(r"```(?:[a-zA-Z]++(?=[\s{\[]))?(.*)```", re.DOTALL)
WRAPPER = "answer"
FAULT_LENGTH = 400


class Unfit(Exception):
    """An answer does not have the form asked for."""


def schema_of(settings: Settings) -> Json | None:
    if settings.schema is not None and settings.choices is not None:
        raise UsageError("Give --schema or --choices, not both.")
    if settings.choices is not None:
        if len(settings.choices) < 2:
            raise UsageError("--choices needs at least two answers, with commas between them.")
        return {"type": "string", "enum": list(settings.choices)}
    return settings.schema if isinstance(settings.schema, dict) else None


class Form:
    def __init__(self, schema: Json) -> None:
        self._validator = validator_for(schema)
        self.schema = schema
        self.text = jsonio.dumps(schema).decode()
        self.fields = list(schema.get("properties", ()))
        self._choices = frozenset(schema["enum"]) if _is_choice(schema) else frozenset()

        sent, self.strict = for_sending(schema)
        # Structured output has to be an object, so any other value travels inside one.
        self.wrapped = sent.get("type") != "object" or "anyOf" in sent
        self._definitions = as_definitions(sent)
        self.alone = self.packed([WRAPPER]) if self.wrapped else sent
        self.sent_bytes = len(jsonio.dumps(self.alone))

    def packed(self, ids: Sequence[str]) -> Json:
        return object_of(ids, {"$ref": f"#/$defs/{ITEM}"}) | {"$defs": self._definitions}

    def read(self, text: str) -> Any:
        """The value that a whole reply stands for."""
        bare = unfenced(text)
        try:
            value = jsonio.loads_exactly(bare)
        except ValueError:
            if not self.wrapped:
                raise Unfit("it is not JSON") from None
            return self.check(bare)
        if self.wrapped and isinstance(value, dict) and value.keys() == {WRAPPER}:
            return self.check(value[WRAPPER])
        return self.check(bare if bare in self._choices else value)

    def check(self, value: Any) -> Any:
        if type(value) is str and value in self._choices:
            return value
        try:
            fault = next(self._validator.iter_errors(value), None)
        except RecursionError:
            raise Unfit("it is nested too deeply") from None
        if fault is None:
            return value
        raise Unfit((f"at {fault.json_path}, " if fault.path else "") + fault.message[:FAULT_LENGTH])


def object_of(ids: Sequence[str], item: Json) -> Json:
    properties = dict.fromkeys(ids, item)
    return {"type": "object", "properties": properties, "required": list(ids), "additionalProperties": False}


def unfenced(text: str) -> str:
    return (fenced[1] if (fenced := FENCED.fullmatch(text.strip())) else text).strip()


def _is_choice(schema: Json) -> bool:
    return (
        schema.keys() == {"type", "enum"}
        and schema["type"] == "string"
        and {*map(type, schema["enum"])} == {str}
    )
