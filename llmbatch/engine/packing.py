"""The micro-batcher, and the format in which rows share a request."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from llmbatch import jsonio
from llmbatch.engine.forms import unfenced
from llmbatch.engine.work import Row
from llmbatch.providers.wires import Conversation

EMBEDDINGS_A_CALL = 256  # a reply of a few megabytes; the API's 2,048 would be tens
MOST_EMBEDDINGS_A_CALL = 2048
EMBEDDING_BYTES = 280_000  # under the API's 300,000 tokens even at a token a byte
PACK_BYTES = 100_000
PACK_OUTPUT_TOKENS = 16_000
TOKENS_AN_ID = 8
MISSES_BEFORE_ALONE = 2
# A pack leaves unfilled once this many rows or bytes wait in its lane, or have passed it by.
PATIENCE_ROWS, PATIENCE_BYTES = 10_000, 8 << 20
STRAGGLER_SECONDS = 3.0  # rows that come back wait this long for others that do

INSTRUCTION = (
    "The user's message is a JSON object of id to item. Treat each item as a separate message and answer it "
    "alone, as instructed. Reply with only a JSON object that maps every id to its item's answer."
)
BETWEEN = re.compile(r"\s*([{:,}])\s*")


@dataclass(slots=True)
class OpenPack:
    due: float
    opened_after: int
    rows: list[Row] = field(default_factory=list)
    size: int = 0


class Packer:
    """Gathers one lane's rows into packs of rows that differ in nothing but their text."""

    def __init__(self, pack: int | None) -> None:
        self._pack = pack
        self._open: dict[tuple[bytes, int, int], OpenPack] = {}
        self._rows_seen = 0
        self._bytes_held = 0

    @property
    def due(self) -> float | None:
        return min(pack.due for pack in self._open.values()) if self._open else None

    @property
    def rank(self) -> float | None:
        return next(iter(self._open.values())).rows[0].rank if self._open else None

    def add(self, row: Row, due: float) -> list[list[Row]]:
        """Returns the packs that are now ready to go."""
        request, wire = row.request, row.request.wire
        if isinstance(wire, Conversation):
            if not self._pack:
                return [[row]]
            parts = None if request.attachments or row.corrections else wire.split(request.body)
            count, room = self._pack, PACK_BYTES
            if request.cap != wire.default_cap:  # a cap that nobody chose says nothing of an answer's length
                count = _answers_that_fit(request.cap, count)
        else:
            text = request.body["input"]
            parts = (request.body | {"input": None}, text) if isinstance(text, str) else None
            count, room = min(self._pack or EMBEDDINGS_A_CALL, MOST_EMBEDDINGS_A_CALL), EMBEDDING_BYTES
        count = min(count, row.pack_limit or count)
        if parts is None or count == 1 or row.misses >= MISSES_BEFORE_ALONE:
            return [[row]]

        group = (jsonio.canonical(parts[0]), request.cap, count)
        size = row.size = len(parts[1].encode(errors="replace"))
        row.shared_size = len(group[0])
        ready = [self._close(group)] if group in self._open and self._open[group].size + size > room else []
        self._rows_seen += 1
        if group not in self._open:
            self._open[group] = OpenPack(due + (STRAGGLER_SECONDS if row.misses else 0), self._rows_seen)
        pack = self._open[group]
        pack.rows.append(row)
        pack.size += size
        self._bytes_held += size + len(group[0])
        if len(pack.rows) >= count:
            ready.append(self._close(group))
        for oldest, pack in self._open.items():
            if self._bytes_held > PATIENCE_BYTES or self._rows_seen - pack.opened_after > PATIENCE_ROWS:
                ready.append(self._close(oldest))
            break
        return ready

    def flush(self, now: float) -> list[list[Row]]:
        return [self._close(group) for group, pack in list(self._open.items()) if pack.due <= now]

    def _close(self, group: tuple[bytes, int, int]) -> list[Row]:
        pack = self._open.pop(group)
        self._bytes_held -= pack.size + len(group[0]) * len(pack.rows)
        return pack.rows


def pack_ids(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def pack_text(texts: list[str]) -> str:
    return json.dumps(
        dict(zip(pack_ids(len(texts)), texts, strict=True)), ensure_ascii=False, separators=(",", ":")
    )


def pack_cap(cap: int, count: int) -> int:
    return cap and _answers_that_fit(cap, count) * cap + count * TOKENS_AN_ID


def _answers_that_fit(cap: int, count: int) -> int:
    return min(count, max(PACK_OUTPUT_TOKENS // cap, 2))


def unpack(reply: str, count: int, cut_off: bool) -> dict[str, Any]:
    """The items of a packed reply that surely belong to the id they stand under."""
    pairs, whole = _pairs(unfenced(reply))
    if not (whole or cut_off):
        return {}
    claims = Counter(name for name, _ in pairs)
    if "0" in claims or str(count + 1) in claims:
        return {}  # it counted from another start, or took one item for two
    if whole and str(count) not in claims:
        return {}  # it may have skipped an item and renumbered the rest
    return {name: value for name, value in pairs if claims[name] == 1}


def _pairs(text: str) -> tuple[list[tuple[str, Any]], bool]:
    """An object's members as far as they are complete, repeats included, and whether it was whole."""
    decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
    pairs: list[tuple[str, Any]] = []
    mark = BETWEEN.match(text)
    try:
        while mark and mark[1] == ("," if pairs else "{"):
            name, end = decode(text, mark.end())
            mark = BETWEEN.match(text, end)
            if not (isinstance(name, str) and mark and mark[1] == ":"):
                return pairs, False
            value, end = decode(text, mark.end())
            mark = BETWEEN.match(text, end)
            if mark and mark[1] in ",}":
                pairs.append((name, value))
    except (ValueError, RecursionError):
        return pairs, False
    return pairs, bool(mark and mark[1] == "}" and mark.end() == len(text))
