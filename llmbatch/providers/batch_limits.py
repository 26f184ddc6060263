"""What one batch may hold, and how long it may take."""

import math
from typing import NamedTuple

from llmbatch.providers.wires import EMBEDDINGS
from llmbatch.rows.shapes import Request

MOST_REQUESTS = MOST_EMBEDDING_INPUTS = 50_000
MOST_BYTES = 190_000_000  # of the API's 200 MB
LINE_SYNTAX_BYTES = 120  # around each request's body
WINDOW_SECONDS = 86_400


class Load(NamedTuple):
    requests: int = 0
    embedding_inputs: int = 0
    size: int = 0

    def plus(self, other: "Load") -> "Load":
        return Load(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    @property
    def batches(self) -> int:
        """The fewest that can hold it."""
        requests, inputs, size = self
        return math.ceil(max(requests / MOST_REQUESTS, inputs / MOST_EMBEDDING_INPUTS, size / MOST_BYTES))


def load_of(request: Request, rows: int, body_bytes: int) -> Load:
    inputs = (request.vectors or rows) if request.wire is EMBEDDINGS else 0
    return Load(1, inputs, body_bytes + LINE_SYNTAX_BYTES)
