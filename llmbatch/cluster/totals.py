"""Adds the shards up to one job."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmbatch.engine.events import Cause, Progress, Summary

COUNTS = (
    "rows",
    "waiting",
    "cached",
    "settled",
    "failed",
    "requests",
    "tokens",
    "retries",
    "throttled",
    "in_flight",
)


def total_progress(shards: Collection[Progress], spent_before: float) -> Progress:
    busy = [shard for shard in shards if shard.in_flight]
    sums: dict[str, Any] = {name: sum(getattr(shard, name) for shard in shards) for name in COUNTS}
    return replace(
        busy[0] if busy else Progress(),
        **sums,
        spent_before=spent_before,
        spent=spent_before + sum(shard.spent for shard in shards),
        unpriced=any(shard.unpriced for shard in shards),
    )


def total_summary(whole: Summary, shards: Mapping[Path, Summary]) -> Summary:
    statuses: Counter[str] = Counter()
    causes: dict[tuple[str, str], Cause] = {}
    for path, shard in sorted(shards.items()):
        statuses.update(shard.statuses)
        for cause in shard.causes:
            kind = cause.status, cause.code
            first = causes.get(kind) or replace(cause, rows=0, message=f"({path.name}) {cause.message}")
            causes[kind] = replace(first, rows=first.rows + cause.rows)
    parts = shards.values()
    return replace(
        whole,
        statuses=dict(statuses),
        causes=sorted(causes.values(), key=lambda cause: -cause.rows),
        oldest_cached_at=min(filter(None, (part.oldest_cached_at for part in parts)), default=None),
        repeats=sum(part.repeats for part in parts),
        repeats_usd=sum(part.repeats_usd for part in parts),
        highest_cap=max((part.highest_cap for part in parts), default=0),
    )
