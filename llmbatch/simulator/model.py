"""The simulated model: what it is asked and what it says, whatever the wire format."""

from dataclasses import dataclass
from random import Random
from typing import Any, Literal

from llmbatch.jsonio import Json, dumps, loads
from llmbatch.simulator.answers import answer, structured, vector
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.exchange import Rejection, require
from llmbatch.simulator.ledger import Usage
from llmbatch.simulator.schemas import resolve, strict_fault

BYTES_A_TOKEN = 4
CACHEABLE_TOKENS = 1024
REFUSAL = "This is a simulated refusal."


def tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return -(-size // BYTES_A_TOKEN)


@dataclass(slots=True)
class Question:
    model: str
    texts: list[str]  # The last user text, or every input of an embedding request.
    input_tokens: int
    cacheable: str = ""
    cap: int | None = None
    choices: int = 1
    schema: Json | None = None
    strict: bool = False
    json_mode: bool = False
    flex: bool = False
    dimensions: int | None = None
    base64: bool = False

    def marked(self, mark: str) -> bool:
        return mark in "\n".join(self.texts)


@dataclass(slots=True)
class Outcome:
    content: Any  # Text, or (index, vector) pairs.
    answered: list[str]
    usage: Usage
    ending: Literal["stop", "length", "refusal"] = "stop"


class Model:
    def __init__(self, behaviour: Behaviour, random: Random) -> None:
        self._behaviour = behaviour
        self._random = random
        self._cached_prefixes: set[int] = set()

    def check(self, question: Question) -> None:
        """Raises the error that this question gets on every attempt."""
        behaviour = self._behaviour
        if behaviour.models is not None and question.model not in behaviour.models:
            message = f"The model `{question.model}` does not exist or you do not have access to it."
            raise Rejection(404, "model_not_found", message)
        if question.marked("[[too-long]]"):
            message = "This model's maximum context length was exceeded. Please shorten the input."
            raise Rejection(400, "context_length_exceeded", message)
        if question.schema is None:
            return
        require(
            behaviour.schemas != "reject",
            "Invalid parameter: 'response_format' of type 'json_schema' is not supported with this model.",
        )
        if behaviour.schemas == "enforce" and question.strict:
            fault = strict_fault(dumps(question.schema))
            require(not fault, f"Invalid schema for response_format: {fault}", "invalid_json_schema")

    def embed(self, question: Question) -> Outcome:
        dimensions = question.dimensions or self._behaviour.dimensions
        vectors = [(index, vector(text, dimensions)) for index, text in enumerate(question.texts)]
        self._random.shuffle(vectors)
        return Outcome(vectors, question.texts, Usage(question.input_tokens))

    def complete(self, question: Question) -> Outcome:
        usage = self._read_prompt(question)
        if question.marked("[[refuse]]"):
            outcome = Outcome(REFUSAL, question.texts, usage, "refusal")
        else:
            outcome = Outcome(*self._write(question), usage)
        size = tokens(outcome.content)
        if question.cap and size > question.cap:
            size = question.cap
            if outcome.ending == "stop":
                outcome.content = outcome.content.encode()[: size * BYTES_A_TOKEN].decode(errors="ignore")
                outcome.ending = "length"
        usage.output_tokens = size * question.choices
        return outcome

    def _read_prompt(self, question: Question) -> Usage:
        size = tokens(question.cacheable)
        if size < CACHEABLE_TOKENS:
            return Usage(question.input_tokens)
        size -= size % 128
        prefix = hash((question.model, question.cacheable))
        if prefix in self._cached_prefixes:
            return Usage(question.input_tokens, cached_tokens=size)
        self._cached_prefixes.add(prefix)
        return Usage(question.input_tokens, cache_write_tokens=size)

    def _write(self, question: Question) -> tuple[str, list[str]]:
        """The reply's text, and the texts that it answers."""
        behaviour, (text,) = self._behaviour, question.texts
        schema = question.schema if behaviour.schemas == "enforce" else None
        slots = resolve(schema, schema).get("properties", {}) if schema else {}
        pack = _unpack(text)
        # A lone row may be a JSON object too; only a pack's schema asks for its ids.
        if not pack or (slots and not pack.keys() <= slots.keys()):
            value = self._say(text, schema, schema, behaviour.noise)
            if schema is not None:
                return dumps(value).decode(), [text]
            return dumps({"answer": value}).decode() if question.json_mode else value, [text]
        ids = [each for each in pack if self._random.random() >= behaviour.pack_loss]
        self._random.shuffle(ids)
        sound = 1 if behaviour.decays_past is None else min(1, behaviour.decays_past / len(pack))
        error_rate = 1 - sound * (1 - behaviour.noise)
        reply = {each: self._say(pack[each], slots.get(each), schema, error_rate) for each in ids}
        return dumps(reply).decode(), [pack[each] for each in ids]

    def _say(self, text: str, schema: Json | None, root: Json | None, error_rate: float) -> Any:
        truth = answer(text) if schema is None else structured(text, schema, root)
        if error_rate and self._random.random() < error_rate:
            for _ in range(32):  # Bounded, because a schema may allow one value only.
                other = self._say(f"{text}{self._random.random()}", schema, root, 0)
                if other != truth:
                    return other
        return truth


def _unpack(text: str) -> dict[str, str] | None:
    if not text.startswith("{"):
        return None
    try:
        items: Json = loads(text)
    except ValueError:
        return None
    return items if all(isinstance(item, str) for item in items.values()) else None
