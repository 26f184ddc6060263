"""What a job has in common with other runners: nothing, unless it is given a Redis."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from llmbatch.engine.budgets import Budgets
from llmbatch.engine.events import Listener
from llmbatch.engine.halt import Halt
from llmbatch.limits.ceilings import Ceiling, ceiling
from llmbatch.settings import Choices
from llmbatch.store.journal import Answer
from llmbatch.store.state import State
from llmbatch.store.worklist import Numbering, Worklist


class Commons:
    """A job on its own."""

    numbering: Numbering | None = None

    def fetch(self, state: State, worklist: Worklist, first: int, last: int, oldest: float) -> bool:
        """Stores others' answers to these rows. Returns whether there were any."""
        return False

    def publish(self, answers: Sequence[Answer]) -> None: ...

    def ceiling(self, name: str, rpm: float | None, tpm: float | None) -> Ceiling:
        return ceiling(rpm, tpm)

    def server_ceiling(self, name: str, rpm: float | None, tpm: float | None) -> Ceiling:
        """One that can be paused."""
        return ceiling(rpm, tpm)

    def claim(self, ceilings: Sequence[Ceiling], tokens: float, now: float) -> bool:
        """Whether the others have left the room that these ceilings seem to have."""
        return True

    def pause(self, ceiling: Ceiling, seconds: float) -> None: ...

    def share_caps(self, budgets: Budgets, longest_attempt: float) -> None: ...

    def watch(self, listener: Listener, halt: Halt) -> None: ...

    def close(self) -> None: ...


@contextmanager
def open_commons(choices: Choices) -> Iterator[Commons]:
    if choices.settings.redis is None:
        yield Commons()
        return
    from llmbatch.sharing import RedisCommons

    with closing(RedisCommons(choices)) as commons:
        yield commons
