"""The engine's view of Redis."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

from llmbatch.engine.budgets import Budgets
from llmbatch.engine.commons import Commons
from llmbatch.engine.events import Listener
from llmbatch.engine.halt import Halt, Stop
from llmbatch.limits.ceilings import Ceiling
from llmbatch.limits.spend import Budget
from llmbatch.settings import Choices
from llmbatch.sharing.answers import SharedAnswers
from llmbatch.sharing.link import PREFIX, Link
from llmbatch.sharing.quota import SharedQuota
from llmbatch.sharing.samples import SharedSamples
from llmbatch.sharing.spend import SharedBudget
from llmbatch.store import journal
from llmbatch.store.cache import index_answers
from llmbatch.store.journal import Answer
from llmbatch.store.state import State
from llmbatch.store.worklist import Worklist

FETCHED_AT_ONCE = 500
PATIENCE, PROBE_SECONDS = 60, 2


class RedisCommons(Commons):
    def __init__(self, choices: Choices) -> None:
        self._settings, self._part = choices.settings, choices.part
        assert self._settings.redis
        self._link = Link(self._settings.redis)
        self._answers = SharedAnswers(self._link, self._settings.cache_ttl)
        self._quota = SharedQuota(self._link)
        self._budgets: list[SharedBudget] = []
        self._was_down, self._probed_at = False, -math.inf
        if self._part:
            self.numbering = SharedSamples(self._link, self._part).across_parts

    def fetch(self, state: State, worklist: Worklist, first: int, last: int, oldest: float) -> bool:
        if oldest == math.inf or self._settings.simulate:
            return False
        wanted, found = worklist.unanswered(first, last), False
        for start in range(0, len(wanted), FETCHED_AT_ONCE):
            if answers := self._answers.fetch(wanted[start : start + FETCHED_AT_ONCE], oldest):
                journal.adopt(state, answers)
                found = True
        if found:
            index_answers(state)
        return found

    def publish(self, answers: Sequence[Answer]) -> None:
        if not self._settings.simulate:
            self._answers.publish(answers)

    def ceiling(self, name: str, rpm: float | None, tpm: float | None) -> Ceiling:
        return self._quota.ceiling(name, rpm, tpm)

    def server_ceiling(self, name: str, rpm: float | None, tpm: float | None) -> Ceiling:
        return self._quota.pausable(name, self.ceiling(name, rpm, tpm))

    def claim(self, ceilings: Sequence[Ceiling], tokens: float, now: float) -> bool:
        return self._quota.claim(ceilings, tokens, now)

    def pause(self, ceiling: Ceiling, seconds: float) -> None:
        self._quota.pause(ceiling, seconds)

    def share_caps(self, budgets: Budgets, longest_attempt: float) -> None:
        if (part := self._part) is None:
            return

        def shared(name: str, budget: Budget) -> SharedBudget:
            self._budgets.append(SharedBudget(self._link, name, budget, longest_attempt))
            return self._budgets[-1]

        budgets.job = budgets.job and shared(part.job, budgets.job)
        budgets.tenants = {
            name: shared(f"{part.job} for {name}", own) for name, own in budgets.tenants.items()
        }

    def open_caps(self, budgets: Budgets) -> None:
        """For the driver, before any worker starts: the caps begin at what these have spent."""
        self.share_caps(budgets, 0)
        with self._link.needed():
            self._link.redis.ping()
        for budget in self._budgets:
            budget.open()

    def watch(self, listener: Listener, halt: Halt) -> None:
        link, now = self._link, time.monotonic()
        if link.down_since and now - self._probed_at >= PROBE_SECONDS:
            with link.trying():
                link.redis.set(f"{PREFIX}probe", 1, px=1)  # a write, which a full Redis refuses
            self._probed_at = time.monotonic()
        if self._was_down != (is_down := link.down_since is not None):
            self._was_down = is_down
            listener.noted(
                f"{link.trouble} Nothing is sent until it is back." if is_down else f"{link.name} is back."
            )
        if any(budget.is_lost for budget in self._budgets):
            halt.stop(Stop("redis", f"{link.name} has lost the count of this job's spend."))
        elif link.down_since is None:
            self._flush()
        elif now - link.down_since > min(self._settings.max_outage, PATIENCE):
            halt.stop(Stop("redis", link.trouble))

    def close(self) -> None:
        with closing(self._link.redis):
            self._flush()

    def _flush(self) -> None:
        for budget in self._budgets:
            budget.flush()
