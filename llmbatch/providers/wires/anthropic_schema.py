"""JSON Schema as Anthropic takes it. It refuses limits such as `minimum`, so the model is told them instead."""

from typing import Any

from llmbatch import jsonio
from llmbatch.jsonio import Json

TAKEN = frozenset(
    """$defs $ref additionalProperties allOf anyOf const definitions description enum items properties required
    title type""".split()
)
FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid")
SCHEMA_MAPS = ("properties", "$defs", "definitions")
SCHEMA_HOLDERS = ("items", "anyOf", "allOf")


def narrowed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [narrowed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    told: Json = {}
    for keyword, value in schema.items():
        if keyword == "oneOf" and "anyOf" not in schema:
            keyword = "anyOf"
        if keyword in SCHEMA_MAPS:
            kept[keyword] = {name: narrowed(part) for name, part in value.items()}
        elif keyword in SCHEMA_HOLDERS:
            kept[keyword] = narrowed(value)
        elif _is_taken(keyword, value):
            kept[keyword] = value
        else:
            told[keyword] = value
    if "enum" in kept or "const" in kept:
        kept.pop("type", None)
    if kept.get("properties"):
        kept.setdefault("additionalProperties", False)
    if told:
        kept["description"] = f"{kept.get('description', '')}\n{jsonio.dumps(told).decode()}".lstrip()
    return kept


def _is_taken(keyword: str, value: Any) -> bool:
    return (
        keyword in TAKEN
        or (keyword == "format" and value in FORMATS)
        or (keyword == "minItems" and value <= 1)
    )
