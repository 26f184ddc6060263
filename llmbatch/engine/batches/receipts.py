"""What is kept of a call while it is in a batch: enough to settle it in another process, on another day."""

from collections.abc import Sequence

from llmbatch import jsonio
from llmbatch.engine.work import Row
from llmbatch.providers.wires import WIRES
from llmbatch.rows.shapes import Request
from llmbatch.store.batches import Batch, BatchCall


def receipt(rows: Sequence[Row]) -> bytes:
    return jsonio.dumps([_entry(row) for row in rows])


def _entry(row: Row) -> list[object]:
    place, sizes = (row.number, row.lane, row.rank), (row.size, row.shared_size)
    request = row.request
    return [*place, row.key.hex(), row.sample, *sizes, request.cap, request.vectors, row.history().decode()]


def rows_of(batch: Batch, call: BatchCall) -> list[Row]:
    """The rows, without their text. One that has to be sent again is read afresh from the worklist."""
    rows = []
    for number, lane, rank, key, sample, size, shared_size, cap, vectors, history in jsonio.loads(call.rows):
        request = Request(WIRES[batch.endpoint], batch.model, {}, cap, vectors=vectors)
        rows.append(Row(number, lane, rank, bytes.fromhex(key), sample, request, size, shared_size))
        rows[-1].recall(history)
    return rows
