"""How many tokens each model's queue at the provider takes, as learned from the batches that it turned away."""

import math

from llmbatch.store.batches import Batch


class QueueRoom:
    def __init__(self, inherited: list[Batch]) -> None:
        self._tokens = {batch.model: batch.queue_room for batch in inherited if batch.queue_room}

    def of(self, model: str) -> float | None:
        return self._tokens.get(model)

    def overflowed(self, batch: Batch, others: int, stated_limit: int | None) -> None:
        """`others` counts the tokens that the job's other batches held in the queue."""
        tried = min(batch.queue_room or math.inf, batch.tokens + others)
        room = min(self.of(batch.model) or math.inf, 0.75 * tried)
        if stated_limit:
            # Far below the limit, the cause is someone else's batches, and waiting is the cure.
            room = min(max(room, stated_limit / 4), 0.95 * stated_limit)
        self._tokens[batch.model] = room

    def passed(self, batch: Batch) -> None:
        """The room creeps back, since someone else may have filled the queue for only a while."""
        if batch.model in self._tokens:
            self._tokens[batch.model] *= 1.02
