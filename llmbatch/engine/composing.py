"""Writes a call as the request that one server will get."""

import re

from llmbatch import jsonio
from llmbatch.engine import packing
from llmbatch.engine.forms import Form, object_of
from llmbatch.engine.work import Call, Payload
from llmbatch.jsonio import Json
from llmbatch.limits.leases import Demand
from llmbatch.providers.dialects import Dialect
from llmbatch.providers.wires import Conversation

# Text never has more tokens than bytes. These parts can, so a spend cap allows for them separately.
IMAGE = re.compile(rb'"type":"(?:image_url|input_image|image)"')
UNBOUNDED = re.compile(rb'"type":"(?:file|input_file|document|web_search\w*|file_search|mcp)"')
BASE64 = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]{256,}')
MOST_TOKENS_AN_IMAGE, MOST_TOKENS_A_FILE = 50_000, 1_000_000
USUAL_BYTES_A_MEDIUM = 4000


def compose(call: Call, dialect: Dialect, form: Form | None) -> Payload:
    """Raises RowError if an attachment cannot be read."""
    request = call.request
    wire, body = request.wire, dict(request.body)
    if dialect.model:
        body["model"] = dialect.model
    if not isinstance(wire, Conversation):
        if len(call.rows) > 1:
            body["input"] = [row.request.body["input"] for row in call.rows]
        content = jsonio.dumps(body | {"encoding_format": body.get("encoding_format", "base64")})
        return Payload(content, Demand(len(content), 0), len(content), False)

    schema: Json | None
    if len(call.rows) > 1:
        cap, schema = packing.pack_cap(request.cap, len(call.rows)), _pack(call, wire, body, form)
    else:
        cap = packing.pack_cap(request.cap, 1) if form and form.wrapped else request.cap
        schema = form.alone if form else None
        if request.attachments:
            wire.attach(body, request.attachments)
        for answer, fault in call.rows[0].corrections:
            wire.add_turn(body, "assistant", answer or "(nothing)")
            wire.add_turn(body, "user", _correction(fault, form))
    with_schema = bool(schema) and dialect.takes_schemas is not False and not call.schemaless
    if form and not (with_schema and wire.name in dialect.shows_schema):
        wire.add_instruction(body, f"An answer is only a JSON value that fits this JSON Schema: {form.text}")
    if schema and with_schema:
        wire.set_schema(body, schema, form.strict if form else True)
    if cap:
        body[dialect.cap_field(wire, request.cap_field)] = cap
    if dialect.tier:
        body["service_tier"] = dialect.tier
    return _measured(dialect.encode(wire, body), body, cap * body.get("n", 1), with_schema)


def _pack(call: Call, wire: Conversation, body: Json, form: Form | None) -> Json:
    """Puts every row's text in the body, and returns the schema of the reply."""
    texts = [row.request.body[wire.content_field][-1]["content"] for row in call.rows]
    wire.set_last_content(body, packing.pack_text(texts))
    wire.add_instruction(body, packing.INSTRUCTION)
    ids = packing.pack_ids(len(texts))
    return form.packed(ids) if form else object_of(ids, {"type": "string"})


def _correction(fault: str, form: Form | None) -> str:
    assert form
    return f"That answer was rejected: {fault}. Reply again with only JSON that fits this schema: {form.text}"


def _measured(content: bytes, body: Json, cap: int, with_schema: bool) -> Payload:
    size = most = len(content)
    if b'"type":"' in content:
        images, files = len(IMAGE.findall(content)), len(UNBOUNDED.findall(content))
        if images or files:
            size -= sum(found.end() - found.start() for found in BASE64.finditer(content))
            most = size + images * MOST_TOKENS_AN_IMAGE + files * MOST_TOKENS_A_FILE
            size += (images + files) * USUAL_BYTES_A_MEDIUM
    if "previous_response_id" in body or "conversation" in body:
        most += MOST_TOKENS_A_FILE
    return Payload(content, Demand(size, cap or None), most, with_schema)
