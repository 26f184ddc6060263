"""What all wire formats share. A method that takes a body changes its top level, never what is nested."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, NamedTuple

from llmbatch.errors import RowError
from llmbatch.jsonio import Json
from llmbatch.rows.attachments import Attachment

ROLES = ("user", "system", "assistant", "developer", "tool")
OTHER_ROLE = re.compile("[a-z_]+")  # some models have roles of their own


class Status:
    OK: Final = "ok"
    TRUNCATED: Final = "truncated"
    REFUSED: Final = "refused"
    INVALID: Final = "invalid"
    ERROR: Final = "error"


class Usage(NamedTuple):
    """Cached and cache-write tokens are part of the input; reasoning tokens are part of the output."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    other: Mapping[str, int] | None = None  # units with a price of their own, as genai-prices names them


@dataclass(slots=True)
class Completion:
    status: str
    text: str | None
    finish_reason: str | None
    usage: Usage | None
    refusal: str | None = None
    extras: Json | None = None  # tool calls, log-probabilities, further choices
    vectors: dict[int, bytes] | None = None  # float32, by input index
    reply: Any = None
    size: int = 0


class Wire:
    name: ClassVar[str]
    path: ClassVar[str]
    content_field: ClassVar[str]
    parameters: ClassVar[frozenset[str]]
    cap_fields: ClassVar[tuple[str, ...]] = ()  # what a row may call its output cap; the API's own name first
    default_cap: ClassVar[int] = 0
    headers: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def content(self, given: Any, body: Json) -> None:
        """Puts a prompt, or a row's own messages or input, into the body. Raises RowError if it is unfit."""

    @abstractmethod
    def read(self, reply: Json) -> Completion:
        """Raises LookupError, TypeError or the like if the reply is not shaped like an answer."""


class Conversation(Wire):
    """A format that takes turns and answers with text."""

    text_part: ClassVar[str] = "text"
    markable_roles: ClassVar[tuple[str, ...]] = ("system", "developer", "user", "assistant")
    # With any of these, an answer means something else when it shares a reply.
    solitary: ClassVar[frozenset[str]]

    def content(self, given: Any, body: Json) -> None:
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        elif not (isinstance(given, list) and given):
            raise RowError(f"`{self.content_field}` must be a list with at least one message")
        for turn in given:
            if not (isinstance(turn, dict) and ("role" in turn or "type" in turn)):
                raise RowError(f"each item of `{self.content_field}` must be an object with a `role`")
            # A local server may drop a turn from "User" and answer what is left.
            if (role := turn.get("role", "user")) not in ROLES and not OTHER_ROLE.fullmatch(str(role)):
                raise RowError(f"{role!r:.40} is not a role such as user, assistant or system")
        body[self.content_field] = given

    def system(self, body: Json) -> Any:
        first = body[self.content_field][0]
        return first.get("content") if first.get("role") in ("system", "developer") else None

    def set_system(self, body: Json, content: Any) -> None:
        first, *rest = turns = body[self.content_field]
        if self.system(body) is None:
            body[self.content_field] = [{"role": "system", "content": content}, *turns]
        else:
            body[self.content_field] = [first | {"content": content}, *rest]

    def add_instruction(self, body: Json, text: str) -> None:
        system = self.system(body)
        if isinstance(system, list):
            self.set_system(body, [*system, {"type": self.text_part, "text": text}])
        else:
            self.set_system(body, f"{system}\n\n{text}" if system else text)

    def add_turn(self, body: Json, role: str, content: str) -> None:
        body[self.content_field] = [*body[self.content_field], {"role": role, "content": content}]

    def split(self, body: Json) -> tuple[Json, str] | None:
        """What a pack would share, and the text that is this row's own. None if it must go alone."""
        *leading, last = body[self.content_field]
        plain = (
            last.keys() == {"role", "content"} and last["role"] == "user" and isinstance(last["content"], str)
        )
        if not plain or not self.solitary.isdisjoint(body):
            return None
        return body | {self.content_field: leading}, last["content"]

    def set_last_content(self, body: Json, content: Any) -> None:
        *leading, last = body[self.content_field]
        body[self.content_field] = [*leading, last | {"content": content}]

    def attach(self, body: Json, attachments: Sequence[Attachment]) -> None:
        content = body[self.content_field][-1].get("content") or []
        self.set_last_content(body, [*map(self.attachment_part, attachments), *self._parts(content)])

    def mark_instructions(self, body: Json, marker: Json) -> None:
        """Marks the end of what comes before the last turn, for the provider's prompt cache."""
        turns = list(body[self.content_field])
        for index, turn in reversed(list(enumerate(turns[:-1]))):
            if turn.get("content") and turn.get("role") in self.markable_roles:
                turns[index] = turn | {"content": self._marked(turn["content"], marker)}
                body[self.content_field] = turns
                return
        if system := self.system(body):
            self.set_system(body, self._marked(system, marker))

    def instructions(self, body: Json) -> Any:
        """All that comes before the last turn."""
        return [*map(body.get, ("tools", "system", "instructions")), body[self.content_field][:-1]]

    @abstractmethod
    def attachment_part(self, attachment: Attachment) -> Json: ...

    @abstractmethod
    def set_schema(self, body: Json, schema: Json, strict: bool) -> None: ...

    @abstractmethod
    def reply_with(self, reply: Json, text: str) -> Json:
        """The reply as if it had held only this text: one row's part of a pack."""

    def _parts(self, content: Any) -> list[Json]:
        return [{"type": self.text_part, "text": content}] if isinstance(content, str) else list(content)

    def _marked(self, content: Any, marker: Json) -> list[Json]:
        *others, last = self._parts(content)
        return [*others, last | marker]


def data_url(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.base64()}"


def is_pdf(attachment: Attachment) -> bool:
    return attachment.media_type == "application/pdf"


def tokens_in(details: Json | None, name: str) -> int:
    return int(details.get(name) or 0) if details else 0


def nonzero(**units: int) -> dict[str, int] | None:
    return {name: count for name, count in units.items() if count} or None
