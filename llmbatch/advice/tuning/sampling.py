"""Draws a seeded sample from an input, once all of it has passed the checks of a run."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b

from llmbatch.engine.preparation import Preparation
from llmbatch.rows.records import Record, parse_fields
from llmbatch.store.worklist import Queued

READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Sample:
    records: list[Record]
    tabular: bool
    rows_to_send: int  # by a run of the whole input
    distinct_rows: int


def draw(whole: Preparation, size: int, seed: int) -> Sample:
    """Takes the rows with the lowest hashes, so a larger sample starts with a smaller one, and reuses it.

    Of identical rows only the first can be drawn: the others would be no further evidence.
    """
    counts = whole.worklist.enqueue(1, whole.intake.survey.rows)
    distinct = 0

    def candidates() -> Iterator[bytes]:
        nonlocal distinct
        for lane in counts:
            for _, _, _, occurrence, _, record in _queue(whole, lane):
                if occurrence == 1:
                    distinct += 1
                    yield record

    drawn = heapq.nsmallest(
        size, candidates(), key=lambda record: blake2b(b"%d %b" % (seed, record)).digest()
    )
    records = [Record(line, parse_fields(record), record) for line, record in enumerate(drawn, 1)]
    return Sample(records, whole.shaper.tabular, sum(counts.values()), distinct)


def _queue(whole: Preparation, lane: int) -> Iterator[Queued]:
    while rows := whole.worklist.take(lane, READ_BYTES):
        yield from rows
