"""A result as one row of a table: the input's columns, then llmbatch's."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from llmbatch.rows.records import parse_fields, unused_name

# The columns after the answer, with the type of those that always have the same one.
_DETAILS: dict[str, type | None] = {
    "status": str,
    "error": str,
    "id": None,
    "sample": int,
    "model": str,
    "finish_reason": str,
    "input_tokens": int,
    "output_tokens": int,
    "cost_usd": float,
    "cached": bool,
    "extra": str,
}


class Columns:
    def __init__(self, inputs: Sequence[str], answer_fields: Sequence[str], sampled: bool) -> None:
        self.inputs = list(inputs)
        self._answer_fields = list(answer_fields)
        self._details = [name for name in _DETAILS if sampled or name != "sample"]
        taken = {"output", *_DETAILS}
        answers = [unused_name(f"output_{name}" if name in taken else name, taken) for name in answer_fields]
        own = ["output", *answers, *self._details]
        prefix = _free_prefix(own, inputs)
        self.names = [*inputs, *(prefix + name for name in own)]
        self.fixed_types = {prefix + name: kind for name in self._details if (kind := _DETAILS[name])}
        self.output = prefix + "output"

    def values(self, line: bytes) -> tuple[list[Any], list[Any]]:
        """The values of the input's columns, and of llmbatch's."""
        result = parse_fields(line)
        record = result.pop("input") or {}
        output = result.pop("output")
        answer = output if isinstance(output, dict) else {}
        usage = result.pop("usage") or {}
        result["input_tokens"] = usage.pop("input_tokens", None)
        result["output_tokens"] = usage.pop("output_tokens", None)
        if error := result["error"]:
            result["error"] = f"{error['code']}: {error['message']}"
        details = [result.pop(name, None) for name in self._details[:-1]]
        extra = {key: value for key, value in (result | usage).items() if value is not None} or None
        own = [output, *map(answer.get, self._answer_fields), *details, extra]
        return list(map(record.get, self.inputs)), own


def _free_prefix(own: list[str], inputs: Sequence[str]) -> str:
    """llm_, or llm2_ and so on when the input holds the results of earlier jobs."""
    taken = {name.casefold() for name in inputs}
    prefixes = ("llm_" if number == 1 else f"llm{number}_" for number in count(1))
    return next(prefix for prefix in prefixes if taken.isdisjoint(prefix + name.casefold() for name in own))
