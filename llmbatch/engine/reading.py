"""Finds each row's own answer in a reply."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llmbatch import jsonio
from llmbatch.engine import packing
from llmbatch.engine.forms import Form, Unfit
from llmbatch.engine.work import Row
from llmbatch.jsonio import Json
from llmbatch.providers.wires import Completion, Conversation, Status
from llmbatch.rows.results import embedding_reply

CORRECTIONS = 2
ECHOED_LENGTH = 20_000


@dataclass(slots=True)
class Reading:
    status: str
    output: Any
    finish_reason: str | None
    reply: bytes | None
    error: Json | None = None
    extras: Json | None = None
    vector: bytes | None = None


def read(rows: Sequence[Row], completion: Completion, form: Form | None) -> list[Reading | None]:
    """None for a row that has to be asked again."""
    wire = rows[0].request.wire
    if not isinstance(wire, Conversation):
        return _vectors(rows, completion)
    if len(rows) == 1:
        return [_alone(rows[0], completion, form)]
    if completion.status in (Status.REFUSED, Status.INVALID):
        return [None] * len(rows)
    items = packing.unpack(completion.text or "", len(rows), completion.status == Status.TRUNCATED)
    return [_item(items, name, wire, completion, form) for name in packing.pack_ids(len(rows))]


def _alone(row: Row, completion: Completion, form: Form | None) -> Reading | None:
    text = completion.text
    reply = jsonio.dumps(completion.reply)
    reading = Reading(completion.status, text, completion.finish_reason, reply, None, completion.extras)
    if completion.status == Status.TRUNCATED:
        reading.error = {"code": "cut_off", "message": "The answer was cut off at the output cap."}
    elif completion.status == Status.REFUSED:
        unexplained = f"The model gave no answer (finish reason: {completion.finish_reason})."
        reading.error = {"code": "refusal", "message": completion.refusal or unexplained}
    elif form and text is not None:
        try:
            reading.output, reading.status = form.read(text), Status.OK
        except Unfit as fault:
            if len(row.corrections) < CORRECTIONS:
                row.corrections += ((text[:ECHOED_LENGTH], str(fault)),)
                return None
            reading.status = Status.INVALID
            reading.error = {"code": "schema_mismatch", "message": f"The answer does not fit: {fault}."}
    elif completion.status == Status.INVALID:
        reading.error = {
            "code": "schema_mismatch",
            "message": "The provider found that the answer does not fit.",
        }
    return reading


def _item(
    items: Json, name: str, wire: Conversation, completion: Completion, form: Form | None
) -> Reading | None:
    if name not in items:
        return None
    value = items[name]
    if form:
        try:
            form.check(value)
        except Unfit:
            return None
    elif not (isinstance(value, str) and value):
        return None
    reply = wire.reply_with(completion.reply, jsonio.dumps(value).decode() if form else value)
    return Reading(Status.OK, value, "stop", jsonio.dumps(reply))


def _vectors(rows: Sequence[Row], completion: Completion) -> list[Reading | None]:
    vectors = completion.vectors or {}
    if wanted := rows[0].request.vectors:
        if vectors.keys() != set(range(wanted)):
            return [None]
        numbers = [array("f", vectors[index]).tolist() for index in range(wanted)]
        usage = completion.usage and {"input_tokens": completion.usage.input_tokens}
        return [Reading(Status.OK, numbers, None, embedding_reply(numbers, rows[0].request.model, usage))]
    positions = range(len(rows))
    if len(vectors) < len(rows) and vectors.keys() == set(range(len(vectors))):
        vectors = {}  # an input may have been skipped and the rest renumbered
    elif not vectors.keys() <= set(positions):
        vectors = {}
    return [
        Reading(Status.OK, None, None, None, vector=vectors[i]) if i in vectors else None for i in positions
    ]
