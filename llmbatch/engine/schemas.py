"""JSON Schemas: refusing a bad one, and rewriting a good one as structured output wants it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from llmbatch.errors import UsageError
from llmbatch.jsonio import Json

ITEM = "llmbatch_answer"
DEFINITIONS = ("$defs", "definitions")
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS)
SCHEMA_HOLDERS = """items prefixItems additionalItems unevaluatedItems contains additionalProperties
    unevaluatedProperties propertyNames anyOf allOf oneOf not if then else""".split()
TYPING = frozenset(("type", "properties", "enum", "const", "$ref", "anyOf"))
NOT_STRICT = frozenset(
    """allOf oneOf not if patternProperties dependencies dependentRequired dependentSchemas propertyNames
    prefixItems $anchor $dynamicRef""".split()
)


def validator_for(schema: Json) -> Any:
    import jsonschema
    import referencing

    dialect = {"$schema": str(schema.get("$schema"))}
    kind = jsonschema.validators.validator_for(dialect, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise UsageError(
            f"--schema is not a valid JSON Schema: at {error.json_path}, {error.message}."
        ) from None
    if not schema.keys() & {*TYPING, "oneOf", "allOf"}:
        raise UsageError(
            '--schema must be the JSON Schema itself, with a "type": not an example or a request.'
        )
    _check_references(schema)
    return kind(schema, registry=referencing.Registry())  # an empty registry never fetches anything


def for_sending(schema: Json) -> tuple[Json, bool]:
    """The schema as a server should get it, and whether that is fit for strict mode."""
    loose = deepcopy(schema)
    loose.pop("$schema", None)
    own_address = loose.pop("$id", "").removesuffix("#")
    for part in _subschemas(loose):
        if own_address and part.get("$ref", "").startswith(own_address):
            part["$ref"] = part["$ref"].removeprefix(own_address) or "#"
    closed = deepcopy(loose)
    strict = all(map(_close, _subschemas(closed)))
    return closed if strict else loose, strict


def as_definitions(schema: Json) -> Json:
    """The schema and its own definitions as one `$defs` table, with every reference pointed into it."""
    schema = deepcopy(schema)
    for part in _subschemas(schema):
        target = part.get("$ref", "").replace("#/definitions/", "#/$defs/", 1)
        if target == "#" or target.startswith("#/"):
            part["$ref"] = target if target.startswith("#/$defs/") else f"#/$defs/{ITEM}{target[1:]}"
    return {**schema.pop("definitions", {}), **schema.pop("$defs", {}), ITEM: schema}


def _check_references(schema: Json) -> None:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for part in _subschemas(schema):
        followed = set()
        while isinstance(part, dict) and (target := part.get("$ref") or part.get("$dynamicRef")):
            if target in followed:
                raise UsageError(f"--schema refers to {target}, which only leads back to itself.")
            followed.add(target)
            try:
                part = resolver.lookup(target).contents
            except (Unresolvable, ValueError):
                raise UsageError(f"--schema refers to {target}, which it does not hold.") from None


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
    if TYPING.isdisjoint(part) or not NOT_STRICT.isdisjoint(part):
        return False
    if part.get("default", 0) is None:
        del part["default"]
    if "properties" in part or _admits(part, "object"):
        properties, required = part.get("properties", {}), part.get("required", [])
        fits = (
            properties.keys() >= set(required)
            and all(name in required or _admits_null(inner) for name, inner in properties.items())
            and all(isinstance(inner, dict) for inner in properties.values())
            and part.get("additionalProperties", False) is False
            and part.keys().isdisjoint(("$ref", "anyOf"))
        )
        part.setdefault("type", "object")
        part |= {"required": list(properties), "additionalProperties": False}
        return bool(properties and fits)
    if "$ref" in part and part.keys() - {"$ref", *DEFINITIONS}:  # a reference has to stand by itself
        if "anyOf" in part:
            return False
        part["anyOf"] = [{"$ref": part.pop("$ref")}]
    return isinstance(part.get("items"), dict) or not _admits(part, "array")


def _admits(schema: Json, kind: str) -> bool:
    return kind in schema.get("type", ())


def _admits_null(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        _admits(schema, "null") or any(map(_admits_null, schema.get("anyOf", ())))
    )
