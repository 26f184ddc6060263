"""The half-price lane: calls go to the provider's Batch API, and come back through the same settlement."""

from llmbatch.engine.batches.lane import BatchLane

__all__ = ["BatchLane"]
