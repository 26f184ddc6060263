"""Carries workers' news to the driver, and the driver's word to stop back to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from llmbatch.engine.events import Listener, Progress
from llmbatch.engine.halt import Halt, Stop
from llmbatch.store.journal import Attempt


@dataclass
class News:
    progress: dict[str, Progress] = field(default_factory=dict)  # by shard
    begun: set[str] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Mailbox:
    """A Ray actor. It feeds the display only: the ledger is taken from the shards' own files."""

    def __init__(self) -> None:
        self._news = News()
        self._stop: Stop | None = None
        self._abandon = False

    def post(self, news: News) -> tuple[Stop | None, bool]:
        self._news.progress |= news.progress
        self._news.begun |= news.begun
        self._news.attempts += news.attempts
        self._news.notes += news.notes
        return self._stop, self._abandon

    def collect(self, stop: Stop | None, abandon: bool) -> News:
        self._stop, self._abandon = stop, abandon
        news, self._news = self._news, News()
        return news


def open_mailbox() -> Any:
    options: dict[str, Any] = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    return ray.remote(Mailbox).options(**options).remote()


class Relay(Listener):
    def __init__(self, shard: str, mailbox: Any, halt: Halt) -> None:
        self._shard, self._mailbox, self._halt = shard, mailbox, halt
        self._news = News(begun={shard})
        self._reply: Any = None

    def attempted(self, attempts: Sequence[Attempt]) -> None:
        self._news.attempts += attempts

    def noted(self, message: str) -> None:
        self._news.notes.append(message)

    def progressed(self, progress: Progress) -> None:
        self._news.progress[self._shard] = progress
        self.send(wait=False)

    def send(self, *, wait: bool) -> None:
        if self._reply and ray.wait([self._reply], timeout=0)[0]:
            self._obey()
        if wait or not self._reply:
            self._reply, self._news = self._mailbox.post.remote(self._news), News()
        if wait:
            self._obey()

    def _obey(self) -> None:
        stop, abandon = ray.get(self._reply)
        self._reply = None
        self._halt.abandon |= abandon
        if stop:
            self._halt.stop(stop)
