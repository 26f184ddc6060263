"""What runners share through Redis: quota, answers and, within one job, the spend cap and sample numbers."""

from llmbatch.extras import needing_extra

with needing_extra("redis", "--redis"):
    from llmbatch.sharing.commons import RedisCommons

__all__ = ["RedisCommons"]
