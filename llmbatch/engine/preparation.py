"""Everything that comes before spending: the input is checked, and stored answers are found for it."""

import math
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from llmbatch import jsonio
from llmbatch.engine.budgets import has_spend_cap
from llmbatch.engine.commons import Commons, open_commons
from llmbatch.engine.events import Listener, Progress
from llmbatch.engine.forms import Form, schema_of
from llmbatch.engine.halt import Halt, Interrupted
from llmbatch.engine.intake import Intake
from llmbatch.errors import UsageError
from llmbatch.providers.pools import pool_for
from llmbatch.providers.prices import PriceList
from llmbatch.providers.wires import Status
from llmbatch.rows.keys import Keys
from llmbatch.rows.readers import open_input
from llmbatch.rows.shapes import Shaper
from llmbatch.settings import Choices
from llmbatch.store.cache import index_answers
from llmbatch.store.jobs import Job, lock_of
from llmbatch.store.state import State, exclusive
from llmbatch.store.worklist import Reuse, Worklist, open_worklist

LOOKUPS_AT_ONCE = 50_000


class Preparation:
    def __init__(
        self,
        state: State,
        job: Job,
        choices: Choices,
        worklist: Worklist,
        commons: Commons,
        scratch: Path,
        folder: Path,
    ) -> None:
        settings = self.settings = choices.settings
        self.state, self.job, self.choices, self.worklist = state, job, choices, worklist
        self.commons, self.scratch = commons, scratch
        self.had_finished = job.state == "finished"
        self.raw = settings.raw or settings.output_format == "openai"
        self.pool = pool_for(settings)
        self.prices = {
            place.server.name: PriceList(place.server, settings.price) for place in self.pool.places
        }
        schema = schema_of(settings)
        self.form = None if schema is None else Form(schema)
        self.shaper = Shaper(choices, self.pool.first.preset.endpoint, folder)
        self.keys = Keys(self.pool.name, settings.prompt_version, settings.pack, schema)
        self.intake = Intake(settings, self.shaper, self.keys, worklist)
        self.progress = Progress()
        self._queued: Counter[int] = Counter()
        self._looked_up = 0
        self._models_priced = 0

    def read(self, path: Path, shown_as: str, listener: Listener, halt: Halt) -> None:
        settings = self.settings
        source = open_input(
            path,
            format=settings.input_format,
            encoding=settings.encoding,
            delimiter=settings.delimiter,
            wanted=self.shaper.wanted,
        )
        self.shaper.tabular = source.tabular
        if settings.keep is None:
            self.intake.survey.columns = dict.fromkeys(source.columns)
        with closing(source.records):  # type: ignore[type-var]
            records = islice(source.records, settings.limit)
            while self.intake.take(records) and not self.intake.is_hopeless:
                listener.checking(self.intake.survey.records)
                halt.watch_time(settings.time_limit, 0)
                if halt.reason:
                    raise Interrupted(halt.reason)
        self.intake.verdict(shown_as)
        for doubt in (*source.doubts, *self.intake.doubts):
            listener.noted(doubt)

    def look_up(self) -> None:
        """Finds stored answers for the rows taken in since the last time, and queues the rest."""
        rows, progress = self.intake.survey.rows, self.progress
        reuse = self._reuse()
        for first in range(self._looked_up + 1, rows + 1, LOOKUPS_AT_ONCE):
            last = min(first + LOOKUPS_AT_ONCE - 1, rows)
            if self.commons.numbering:
                self.worklist.renumber(first, last, self.commons.numbering)
            self.worklist.look_up(first, last, reuse)
            if self.commons.fetch(self.state, self.worklist, first, last, reuse.oldest):
                self.worklist.look_up(first, last, reuse)
            for status, bought, count in self.worklist.found(first, last):
                progress.cached += 0 if bought else count
                progress.failed += 0 if status == Status.OK else count
            queued = self.worklist.enqueue(first, last)
            self._queued.update(queued)
            progress.waiting += sum(queued.values())
        self._looked_up = progress.rows = rows

    def take_queued(self) -> Counter[int]:
        queued, self._queued = self._queued, Counter()
        return queued

    def check_can_send(self) -> None:
        """Raises UsageError if rows that need a request could not be sent, or not within the spend cap."""
        survey, settings = self.intake.survey, self.settings
        if len(survey.models) > self._models_priced:
            self._models_priced = len(survey.models)
            for place in self.pool.places:
                place.server.require_key()
                place.check_serves(list(survey.models), self.prices[place.server.name].knows)
            if (unpriced := self.load_prices()) and has_spend_cap(settings):
                raise UsageError(
                    f"A spend cap needs a price, and {unpriced[0]} has none. "
                    "Add --price IN,OUT, in dollars a million tokens."
                )
        if has_spend_cap(settings) and survey.first_uncapped:
            raise UsageError(
                f"A spend cap needs to know each request's worst case, and line {survey.first_uncapped} "
                "has no output cap. Add --max-tokens N."
            )
        if settings.mode != "online" and "messages" in survey.endpoints:
            raise UsageError(f"--mode {settings.mode} is for OpenAI's APIs, not for --endpoint messages.")
        if settings.mode != "batch" and (
            settings.no_wait or ("deadline" in self.choices.flags and not self.job.id)
        ):
            raise UsageError(
                "--no-wait and --deadline need --mode batch. To bound any job, use --time-limit."
            )

    def load_prices(self) -> list[str]:
        """Returns the models that have none. The list is slow to load, so this comes before any request."""
        used = {
            (self.prices[place.server.name], place.model or model)
            for place in self.pool.places
            for model in self.intake.survey.models
        }
        is_mixed = len(used) > 1 and not all(prices.knows(model) for prices, model in used)
        for prices, _ in used:
            prices.prefers_listed = is_mixed or any(place.fallback for place in self.pool.places)
        return sorted(model for prices, model in used if not prices.price(model))

    def _reuse(self) -> Reuse:
        settings, job = self.settings, self.job
        # Ages are taken at the job's start, so that what it has reused once it keeps.
        oldest = job.created_at - settings.cache_ttl if settings.cache_ttl else 0
        return Reuse(
            job.id or 0,
            math.inf if settings.no_cache else oldest,
            jsonio.dumps(job.caps).decode(),
            retry_invalid=self.had_finished,
            raw=self.raw,
        )


@contextmanager
def prepare(state: State, job: Job, choices: Choices, scratch: Path, folder: Path) -> Iterator[Preparation]:
    index_answers(state)
    with open_worklist(scratch.with_suffix(".db"), state.path) as worklist, open_commons(choices) as commons:
        yield Preparation(state, job, choices, worklist, commons, scratch, folder)


@contextmanager
def prepare_fileless(state: State, source: str, choices: Choices, folder: Path) -> Iterator[Preparation]:
    """A new job whose rows are handed to it. It is recorded only if it is run."""
    job = Job(source, uuid.uuid4().hex, choices.settings.simulate)
    with (
        exclusive(lock := lock_of(state, job), "The job is running already."),
        prepare(state, job, choices, lock, folder) as prepared,
    ):
        yield prepared
