"""The form that answers must take under `--schema` or `--choices`: asking for it, and checking it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from llmbatch import jsonio
from llmbatch.errors import UsageError
from llmbatch.jsonio import Json
from llmbatch.settings import Settings

FENCED = re.compile(r"\s*```[a-zA-Z]*\s*(.*?)```\s*", re.DOTALL)
NOT_STRICT = frozenset(
    "allOf oneOf not if patternProperties dependentRequired dependentSchemas propertyNames prefixItems".split()
)
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
SCHEMA_HOLDERS = "items prefixItems additionalProperties contains anyOf allOf oneOf not if then else".split()
WRAPPER = "answer"
ITEM = "llmbatch_answer"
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
        self.schema = schema
        self.text = jsonio.dumps(schema).decode()
        self.fields = list(schema.get("properties", ()))
        self._validator = _validator(schema)
        self._choices = frozenset(schema["enum"]) if _is_choice(schema) else frozenset()

        closed = jsonio.loads(self.text)
        for keyword in ("$schema", "$id"):
            closed.pop(keyword, None)
        self.strict = all([_close(part) for part in _subschemas(closed)])  # noqa: C419 - each must be closed
        # Structured output has to be an object, so any other value travels inside one.
        self._wrapped = closed.get("type") != "object" or "anyOf" in closed
        self._definitions = _as_definitions(jsonio.loads(jsonio.dumps(closed)))
        self.alone = self.packed([WRAPPER]) if self._wrapped else closed

    def packed(self, ids: Sequence[str]) -> Json:
        return object_of(ids, {"$ref": f"#/$defs/{ITEM}"}) | {"$defs": self._definitions}

    def read(self, text: str) -> Any:
        """The value that a whole reply stands for."""
        bare = unfenced(text)
        try:
            value = jsonio.loads(bare)
        except ValueError:
            if not self._wrapped:
                raise Unfit("it is not JSON") from None
            return self.check(bare)
        if self._wrapped and isinstance(value, dict) and value.keys() == {WRAPPER}:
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
    return (fenced[1] if (fenced := FENCED.fullmatch(text)) else text).strip()


def _is_choice(schema: Json) -> bool:
    return (
        schema.keys() == {"type", "enum"}
        and schema["type"] == "string"
        and {*map(type, schema["enum"])} == {str}
    )


def _validator(schema: Json) -> Any:
    import jsonschema
    import referencing
    import referencing.exceptions
    import referencing.jsonschema

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    registry: referencing.Registry[Any] = referencing.Registry()  # empty, so that nothing is ever fetched
    try:
        kind.check_schema(schema)
        resolver = registry.resolver_with_root(referencing.jsonschema.DRAFT202012.create_resource(schema))
        for part in _subschemas(schema):
            if "$ref" in part:
                resolver.lookup(part["$ref"])
    except jsonschema.SchemaError as error:
        raise UsageError(
            f"--schema is not a valid JSON Schema: at {error.json_path}, {error.message}."
        ) from None
    except referencing.exceptions.Unresolvable as error:
        raise UsageError(f"--schema refers to {error.ref}, which it does not hold.") from None
    if not schema.keys() & {"type", "properties", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}:
        raise UsageError(
            '--schema must be the JSON Schema itself, with a "type": not an example or a request.'
        )
    return kind(schema, registry=registry)


def _subschemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, list):
        for part in schema:
            yield from _subschemas(part)
    elif isinstance(schema, dict):
        yield schema
        for keyword in SCHEMA_MAPS:
            yield from _subschemas(list(schema.get(keyword, {}).values()))
        for keyword in SCHEMA_HOLDERS:
            yield from _subschemas(schema.get(keyword))


def _close(part: Json) -> bool:
    """Tightens a schema as strict mode demands, where that rules out no meaning. Returns whether it now fits."""
    if "properties" in part or part.get("type") == "object":
        properties, required = part.get("properties", {}), part.get("required", [])
        fits = properties and all(
            name in required or _admits_null(inner) for name, inner in properties.items()
        )
        if (
            not fits
            or part.get("additionalProperties", False) is not False
            or not NOT_STRICT.isdisjoint(part)
        ):
            return False
        part |= {
            "type": part.get("type", "object"),
            "required": list(properties),
            "additionalProperties": False,
        }
    if part.get("default", 0) is None:
        del part["default"]
    return NOT_STRICT.isdisjoint(part)


def _admits_null(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        "null" in schema.get("type", ()) or any(map(_admits_null, schema.get("anyOf", ())))
    )


def _as_definitions(schema: Json) -> Json:
    """The schema and its own definitions as one `$defs` table, with every reference pointed into it."""
    for part in _subschemas(schema):
        if (target := part.get("$ref", "").replace("#/definitions/", "#/$defs/", 1)).startswith("#"):
            part["$ref"] = target if target.startswith("#/$defs/") else f"#/$defs/{ITEM}{target[1:]}"
    return {**schema.pop("definitions", {}), **schema.pop("$defs", {}), ITEM: schema}
