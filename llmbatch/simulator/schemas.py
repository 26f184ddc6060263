"""OpenAI's rules for strict JSON schemas."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from llmbatch.jsonio import Json, loads

FORBIDDEN = ("allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas")
TYPING = ("type", "$ref", "anyOf", "enum", "const")


def resolve(schema: Json, root: Json) -> Json:
    """What `schema` refers to, or itself."""
    if "$ref" not in schema:
        return schema
    target: Any = root
    for step in schema["$ref"].split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        target = target[int(name) if isinstance(target, list) else name]
    return resolve(target, root)


@lru_cache(maxsize=256)
def strict_fault(encoded_schema: bytes) -> str | None:
    """Why the real API would refuse this schema in strict mode."""
    root = loads(encoded_schema)
    if root.get("type") != "object" or "anyOf" in root:
        return "schema must be a JSON Schema of 'type: \"object\"', with no 'anyOf' at the top level."
    names: list[str] = []
    values: list[object] = []
    deepest = 0
    for context, depth, schema in _walk(root, (), 0):
        if fault := _fault(schema, root):
            return f"In context={context}, {fault}"
        names += schema.get("properties", ())
        values += schema.get("enum", ())
        deepest = max(deepest, depth)
    for what, count, most in (
        ("levels of nesting", deepest, 10),
        ("object properties", len(names), 5000),
        ("enum values", len(values), 1000),
        ("characters in names and enum values", sum(len(str(each)) for each in names + values), 120_000),
    ):
        if count > most:
            return f"Expected at most {most} {what}, but found {count}."
    return None


def _fault(schema: Any, root: Json) -> str | None:
    if not isinstance(schema, dict):
        return "schema must be an object."
    if keyword := next((keyword for keyword in FORBIDDEN if keyword in schema), None):
        return f"'{keyword}' is not permitted."
    if not any(keyword in schema for keyword in TYPING):
        return "schema must have a 'type' key."
    try:
        resolve(schema, root)
    except (LookupError, RecursionError):
        return f"reference to component '{schema['$ref']}' which was not found in the schema."
    if _is(schema, "array") and "items" not in schema:
        return "array schema missing items."
    if _is(schema, "object"):
        if schema.get("additionalProperties") is not False:
            return "'additionalProperties' is required to be supplied and to be false."
        if missing := schema.get("properties", {}).keys() - schema.get("required", ()):
            return (
                "'required' is required to be supplied and to be an array including every key in "
                f"properties. Missing '{min(missing)}'."
            )
    return None


def _is(schema: Json, kind: str) -> bool:
    kinds = schema.get("type")
    return kinds == kind or (isinstance(kinds, list) and kind in kinds)


def _walk(schema: Any, context: tuple[str, ...], depth: int) -> Iterator[tuple[tuple[str, ...], int, Any]]:
    """Every schema within this one, with its path and the number of objects around it."""
    depth += isinstance(schema, dict) and _is(schema, "object")
    yield context, depth, schema
    for keyword in ("properties", "$defs", "definitions"):
        for name, child in schema.get(keyword, {}).items():
            yield from _walk(child, (*context, keyword, name), depth if keyword == "properties" else 0)
    for place, option in enumerate(schema.get("anyOf", ())):
        yield from _walk(option, (*context, "anyOf", str(place)), depth)
    if "items" in schema:
        yield from _walk(schema["items"], (*context, "items"), depth)
