"""Jobs whose rows come from a program as it goes, and whose results go back to it."""

import asyncio
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from llmbatch.engine.events import Listener, Summary
from llmbatch.engine.execution import Execution, cache_miss
from llmbatch.engine.halt import Halt
from llmbatch.engine.pipeline import Pipeline
from llmbatch.engine.preparation import prepare_fileless
from llmbatch.errors import UsageError
from llmbatch.rows.records import Fault, Record, record_from
from llmbatch.settings import Choices
from llmbatch.store import jobs, journal
from llmbatch.store.state import open_state

ROWS_AHEAD = 20_000  # taken from the program and not yet given back; they wait on disk
HANDOVER_BYTES = 4 << 20
POLL_SECONDS = 0.005


class Handover:
    """Rows one way and results the other, between the program's thread and the engine's.

    Each counter is written by one side only, and a deque is safe at its two ends, so there is no lock.
    """

    def __init__(self, limit: int | None, samples: int) -> None:
        self.rows_ended = False
        self.reader_left = False
        self.stirred = threading.Event()  # there are results, or there is room for rows
        self._limit, self._samples = limit, samples
        self._rows: deque[Record | Fault] = deque()
        self._results: deque[Sequence[bytes]] = deque()
        self._offered = self._delivered = 0
        self._bytes_offered = self._bytes_taken = 0

    @property
    def has_room(self) -> bool:
        ahead = self._offered - self._delivered // self._samples
        return (
            not self.rows_ended
            and ahead < ROWS_AHEAD
            and self._bytes_offered - self._bytes_taken < HANDOVER_BYTES
        )

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def offer(self, row: object) -> None:
        self._offered += 1
        record = record_from(self._offered, row)
        self._bytes_offered += _size(record)
        self._rows.append(record)
        self.rows_ended = self._offered == self._limit

    def results(self) -> Iterator[bytes]:
        while self._results:
            for line in self._results.popleft():
                self._delivered += 1
                yield line

    def records(self) -> Iterator[Record | Fault]:
        for _ in range(len(self._rows)):
            record = self._rows.popleft()
            self._bytes_taken += _size(record)
            yield record

    # The engine's sink.

    @property
    def is_full(self) -> bool:
        return len(self._results) >= 4 and not self.reader_left

    def write(self, lines: Sequence[bytes]) -> None:
        if not self.reader_left:
            self._results.append(lines)
            self.stirred.set()

    def close(self, whole: bool) -> str:
        return jobs.FROM_PYTHON


async def run_stream(handover: Handover, choices: Choices, listener: Listener, halt: Halt) -> Summary:
    settings = choices.settings
    if settings.mode == "batch" or settings.output or settings.output_format:
        raise UsageError(
            "Batch mode and an output file need an input file, so that the job can resume: use `run`."
        )
    with open_state(Path(settings.state_dir)) as state:
        journal.recover(state)
        with prepare_fileless(state, jobs.FROM_PYTHON, choices, Path.cwd()) as prepared:

            async def feed(pipeline: Pipeline) -> None:
                ended = False
                while not (ended or halt.reason):
                    ended, before = handover.rows_ended, prepared.intake.survey.rows
                    records = handover.records()
                    while prepared.intake.take(records):
                        pass
                    if prepared.intake.survey.rows > before:
                        handover.stirred.set()
                        prepared.look_up()
                        if prepared.progress.waiting and settings.cache_only:
                            halt.stop(cache_miss(prepared.progress.waiting))
                        elif prepared.progress.waiting:
                            prepared.check_can_send()
                        pipeline.scheduler.add(prepared.take_queued())
                        pipeline.woken.set()
                    await asyncio.sleep(0 if ended else POLL_SECONDS)
                pipeline.scheduler.more_to_come = False
                pipeline.woken.set()

            return await Execution(prepared, handover, listener, halt).run(feed)


def _size(record: Record | Fault) -> int:
    return 1000 + (len(record.json) if isinstance(record, Record) else 0)
