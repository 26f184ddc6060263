"""Jobs on a Ray cluster. Ray schedules and retries; each part is an ordinary job, joined to the rest by Redis."""

from llmbatch.extras import needing_extra

with needing_extra("ray", "Running on Ray"):
    from llmbatch.cluster.driver import order_shards, run_shards
    from llmbatch.cluster.stage import Stage

__all__ = ["Stage", "order_shards", "run_shards"]
