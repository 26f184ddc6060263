"""What earlier jobs saw of a model: how long its answers were, and how long they took."""

import math
from dataclasses import dataclass
from statistics import fmean, median, pstdev
from typing import Any, NamedTuple

from llmbatch.advice.planning.ranges import Range
from llmbatch.engine.packing import TOKENS_AN_ID
from llmbatch.engine.preparation import Preparation
from llmbatch.store import jobs
from llmbatch.store.jobs import Job

TASK = ("template", "system", "schema", "choices", "param", "max_tokens", "endpoint")
ATTEMPTS_READ, FEWEST_ANSWERS = 2000, 10
DRIFT = 1.5  # the rows to come may differ from those seen, beyond what chance explains
RECENT = f"""SELECT job, rows, answers, 1.0 * output_tokens / answers, latency FROM attempts
             WHERE server = ? AND model = ? AND answers AND input_tokens {{only}}
             ORDER BY id DESC LIMIT {ATTEMPTS_READ}"""


class Seen(NamedTuple):
    job: int
    rows: int
    answers: int
    tokens_an_answer: float
    latency: float | None


@dataclass(frozen=True)
class History:
    same_task: bool  # otherwise the lengths are only a hint
    job: int  # the newest that it draws on
    answers: int
    tokens: Range  # in the average answer
    latency: float | None  # of a request for one row


def history_of(prepared: Preparation, server: str, model: str) -> History | None:
    state, task = prepared.state, _task(prepared.choices.to_store())
    alike = [str(job.id) for job in jobs.select(state) if _is_alike(job, prepared.job.input, task)]
    for only in (f"AND job IN ({', '.join(alike[:100])})", ""):
        seen = list(map(Seen._make, state.db.execute(RECENT.format(only=only), (server, model))))
        if (answers := sum(each.answers for each in seen)) >= FEWEST_ANSWERS:
            latencies = [each.latency for each in seen if each.latency and each.rows == 1]
            latency = median(latencies) if latencies else None
            return History(bool(only), seen[0].job, answers, _mean_length(seen), latency)
    return None


def _mean_length(seen: list[Seen]) -> Range:
    lengths, weights = [each.tokens_an_answer for each in seen], [each.answers for each in seen]
    mean, doubt = fmean(lengths, weights), 3 * pstdev(lengths) / math.sqrt(len(seen))
    ids = TOKENS_AN_ID * fmean([each.rows > 1 for each in seen], weights)  # at most this much was packing
    return Range(max(1, (mean - ids - doubt) / DRIFT), max(1, mean - ids / 2), max(1, mean + doubt) * DRIFT)


def _is_alike(job: Job, source: str, task: dict[str, Any]) -> bool:
    """Without instructions the rows are the task, so only the same file counts."""
    return _task(job.settings) == task and (job.input == source or "template" in task or "system" in task)


def _task(stored: dict[str, Any]) -> dict[str, Any]:
    settings = stored["defaults"] | stored["flags"]
    return {name: settings[name] for name in TASK if settings.get(name)}
