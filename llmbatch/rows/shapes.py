"""From a record, in any of the accepted shapes, to the request that it stands for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmbatch.errors import RowError, UsageError
from llmbatch.jsonio import Json
from llmbatch.providers.wires import EMBEDDINGS, WIRES, Conversation, Wire
from llmbatch.rows.attachments import Attachment, Attachments
from llmbatch.rows.records import as_text, find_field, no_such_field
from llmbatch.rows.template import Template
from llmbatch.settings import Choices

DEFAULT_MODEL = "gpt-4.1-mini"
DEFAULT_EMBEDDING_MODEL = "text-embedding-3-small"
OWN_FIELDS = frozenset(("id", "custom_id", "metadata", "tenant", "priority", "params", "system"))
PRIORITIES = {"high": 1.0, "normal": 0.0, "medium": 0.0, "low": -1.0, "": 0.0}
NAME_LENGTH = 256
IGNORED_FIELDS_NAMED = 20


class NoPromptError(RowError):
    """The record holds nothing to ask."""


@dataclass(slots=True)
class Request:
    wire: Wire
    model: str
    body: Json  # without the output cap, which servers name differently
    cap: int = 0  # 0: none
    cap_field: str | None = None  # the name that the row itself used
    attachments: Sequence[Attachment] = ()
    vectors: int = 0  # how many it asks for, if its `input` is a list of inputs


class Shaper:
    """Applies a job's settings to records. A flag beats the row, and the row beats any other source."""

    def __init__(self, choices: Choices, default_endpoint: str, folder: Path) -> None:
        settings = self._settings = choices.settings
        self._flags = choices.flags
        self.wire = WIRES[settings.endpoint or default_endpoint]
        self._template = Template(str(settings.template)) if settings.template else None
        self._system = Template(str(settings.system)) if self._template and settings.system else None
        self._forced, self._fallback = _parameters(choices.flags), _parameters(choices.defaults)
        self._attachments = Attachments(folder, [Path(allowed) for allowed in settings.attach_dir])
        self.tabular = False
        self.hollow_rows = 0  # in which every field of the template is empty
        self.ignored: dict[str, None] = {}
        if settings.template and not (settings.attach or re.search("{[{%]", str(settings.template))):
            raise UsageError(
                "--template uses no field, so every row would be the same. Write one as {{ name }}."
            )
        if (settings.schema or settings.choices) and self.wire is EMBEDDINGS:
            raise UsageError("--schema and --choices do not apply to embeddings.")

    @property
    def wanted(self) -> list[str]:
        """The fields that prompts are made from."""
        return list(self._template.fields) if self._template else ["prompt"]

    def request(self, fields: Json) -> Request:
        system, fallback = None, self._fallback
        if self._template:
            wire, body = self._from_prompt(prompt := self._template.render(fields), {})
            self.hollow_rows += prompt == self._template.hollow and not self._settings.attach
        elif self.tabular:
            wire, body = self._from_prompt(_prompt(fields), {})
            system = _optional(fields, "system") or None
        elif "body" in fields and "prompt" not in fields and ("url" in fields or "custom_id" in fields):
            (wire, body), fallback = self._from_batch_line(fields), {}
        else:
            wire, body = self._from_object(fields)
            system = fields.get("system") or None
        if fallback or self._forced:
            body = _layered(wire, fallback, body, self._forced)

        default = DEFAULT_EMBEDDING_MODEL if wire is EMBEDDINGS else DEFAULT_MODEL
        model = body["model"] = self._model(body.get("model")) or default
        request = Request(wire, model, body, wire.default_cap)
        if "stream" in body:
            del body["stream"]
            body.pop("stream_options", None)
        if isinstance(wire, Conversation):
            self._complete(request, wire, system, fields, whole=fallback is not self._fallback)
        elif self._settings.attach:
            raise RowError("embeddings take no attachments: leave out --attach")
        elif isinstance(given := body["input"], list) and not isinstance(given[0], int):
            request.vectors = len(given)
        return request

    def label(self, fields: Json, number: int) -> Any:
        if self._settings.id_field:
            return _required(fields, self._settings.id_field)
        label = fields.get("custom_id")
        if label is None:
            label = _optional(fields, "id")
        return number if label is None or label == "" else label

    def turn(self, fields: Json) -> tuple[str, float]:
        """The row's tenant and priority."""
        tenant = priority = None
        if not (self._template or self.tabular):
            tenant, priority = fields.get("tenant"), fields.get("priority")
        if self._settings.tenant_field:
            tenant = _required(fields, self._settings.tenant_field)
        if self._settings.priority_field:
            priority = _required(fields, self._settings.priority_field)
        return (
            "" if tenant is None else _name(as_text(tenant).strip(), "tenant"),
            0.0 if priority is None else _priority(priority),
        )

    def _model(self, own: Any) -> str | None:
        model = self._flags.get("model") or own or self._settings.model
        return None if model is None else _name(model, "model")

    def _wire_for(self, fields: Json) -> Wire:
        if not self._settings.endpoint and "embed" in (self._model(fields.get("model")) or "").lower():
            return EMBEDDINGS
        return self.wire

    def _from_prompt(self, prompt: str, fields: Json) -> tuple[Wire, Json]:
        if not (prompt.strip() or self._settings.attach):
            raise RowError("the prompt is empty")
        wire = self._wire_for(fields)
        body: Json = {}
        wire.content(prompt, body)
        return wire, body

    def _from_object(self, fields: Json) -> tuple[Wire, Json]:
        body: Json = {}
        if (given := fields.get("messages")) is not None:
            source, wire = "messages", self.wire
            if wire is EMBEDDINGS:
                raise RowError("`messages` cannot be embedded: use `input` or `prompt`")
            wire.content(given, body)
        elif (given := fields.get("input")) is not None and "prompt" not in fields:
            source, wire = "input", self._wire_for(fields)
            if not self._settings.endpoint and wire is not EMBEDDINGS:
                raise NoPromptError(
                    "`input` needs --endpoint embeddings, --endpoint responses or a --template"
                )
            wire.content(given, body)
        else:
            wire, body = self._from_prompt(_prompt(fields), fields)
            source = find_field(fields, "prompt") or ""

        for name, value in fields.items():
            if name in wire.parameters:
                if value is not None:
                    body[name] = value
            elif name != source and name not in OWN_FIELDS and len(self.ignored) < IGNORED_FIELDS_NAMED:
                self.ignored[name] = None
        if (own := fields.get("params")) is not None:
            if not isinstance(own, dict) or wire.content_field in own:
                raise RowError(f"`params` must be an object, without `{wire.content_field}`")
            body |= own
        return wire, body

    def _from_batch_line(self, fields: Json) -> tuple[Wire, Json]:
        path = str(fields.get("url") or self.wire.path).partition("?")[0].rstrip("/")
        wire = next((wire for wire in WIRES.values() if path.endswith(wire.path)), None)
        if wire is None:
            raise RowError(f"`url` must end in one of {', '.join(wire.path for wire in WIRES.values())}")
        if str(fields.get("method", "POST")).upper() != "POST" or not isinstance(fields["body"], dict):
            raise RowError("a Batch line needs `method` POST and an object as its `body`")
        body = dict(fields["body"])
        given = body.get(wire.content_field)
        wire.content(given, body)
        return wire, body

    def _complete(self, request: Request, wire: Conversation, system: Any, fields: Json, whole: bool) -> None:
        body, settings = request.body, self._settings
        if settings.system and ("system" in self._flags or not (whole or system or wire.system(body))):
            system = self._system.render(fields) if self._system else settings.system
        if system:
            if not isinstance(system, str | list):
                raise RowError("`system` must be text")
            wire.set_system(body, system)

        for name in wire.cap_fields:
            if (cap := body.pop(name, None)) is not None:
                request.cap, request.cap_field = _whole_number(cap, name), name
        if settings.max_tokens and ("max_tokens" in self._flags or not (whole or request.cap_field)):
            request.cap = settings.max_tokens
        if "n" in body:
            body["n"] = _whole_number(body["n"] or 1, "n")
        if type(body.get("temperature")) is int and abs(body["temperature"]) < 2**31:
            body["temperature"] = float(body["temperature"])  # 0 and 0.0 are one request
        if settings.attach:
            cells = (_required(fields, name) for name in settings.attach)
            request.attachments = [found for cell in cells for found in self._attachments.describe(cell)]
            for attachment in request.attachments:
                if attachment.url:
                    wire.attachment_part(attachment)  # raises now, not after other rows have been paid for


def _parameters(layer: Json) -> Json:
    parameters = dict(layer.get("param", {}))
    if reserved := parameters.keys() & {"messages", "input", "model"}:
        raise UsageError(f"--param cannot set {reserved.pop()}.")
    return parameters | ({"temperature": layer["temperature"]} if "temperature" in layer else {})


def _layered(wire: Wire, weak: Json, own: Json, strong: Json) -> Json:
    body = weak | own | strong
    if wire is EMBEDDINGS and "temperature" not in own:
        body.pop("temperature", None)
    return body


def _prompt(fields: Json) -> str:
    key = find_field(fields, "prompt")
    if key is None:
        raise NoPromptError(no_such_field(fields, "prompt"))
    if isinstance(prompt := fields[key], list | dict):
        raise RowError("`prompt` must be text; a list of turns goes in `messages`")
    return as_text(prompt)


def _optional(fields: Json, name: str) -> Any:
    key = find_field(fields, name)
    return None if key is None else fields[key]


def _required(fields: Json, name: str) -> Any:
    key = find_field(fields, name)
    if key is None:
        raise RowError(no_such_field(fields, name))
    return fields[key]


def _name(value: Any, what: str) -> str:
    if not (isinstance(value, str) and len(value) <= NAME_LENGTH and value.isprintable()):
        raise RowError(f"`{what}` must be one line of text, of at most {NAME_LENGTH} characters")
    return value


def _whole_number(value: Any, name: str) -> int:
    if type(value) in (int, float) and 0 < value < 2**31 and value == int(value):
        return int(value)
    raise RowError(f"`{name}` must be a whole number above 0")


def _priority(value: Any) -> float:
    word = as_text(value).strip().lower()
    try:
        priority = PRIORITIES[word] if word in PRIORITIES else float(word)
    except ValueError:
        priority = math.nan
    if not math.isfinite(priority):
        raise RowError(f"the priority must be high, low or a number, not {word[:40]!r}")
    return priority
