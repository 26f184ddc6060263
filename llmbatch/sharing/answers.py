"""The answer cache between runners. What is taken from it is stored locally, like what is bought."""

import math
from collections.abc import Sequence

from llmbatch import jsonio
from llmbatch.sharing.link import PREFIX, Link
from llmbatch.store.journal import Answer
from llmbatch.store.worklist import Identity

ANOTHER_RUNNER = -1  # in place of the job that bought an answer


class SharedAnswers:
    def __init__(self, link: Link, ttl: float | None) -> None:
        self._link = link
        self._milliseconds = math.ceil(ttl * 1000) if ttl else None

    def fetch(self, identities: Sequence[Identity], oldest: float) -> list[Answer]:
        with self._link.needed():
            values = self._link.redis.mget([_name(*identity) for identity in identities])
        answers = (
            _decode(identity, value)
            for identity, value in zip(identities, values, strict=True)
            if isinstance(value, bytes)
        )
        return [answer for answer in answers if answer.at >= oldest]

    def publish(self, answers: Sequence[Answer]) -> None:
        """They are in the journal already, so a failure loses only the sharing."""
        named = {_name(*answer[:3]): _encode(answer) for answer in answers if answer.reusable}
        if named and not self._link.down_since:
            with self._link.trying(), self._link.redis.pipeline(transaction=False) as commands:
                if self._milliseconds:
                    for name, value in named.items():
                        commands.set(name, value, px=self._milliseconds)
                else:
                    commands.mset(named)
                commands.execute()


def _name(key: bytes, sample: int, cap: int) -> str:
    return f"{PREFIX}answer:{key.hex()}:{sample}:{cap}"


def _encode(answer: Answer) -> bytes:
    reply = answer.reply or b""
    head = jsonio.dumps([answer.at, answer.status, answer.cost_usd, len(answer.result), len(reply)])
    return b"".join((head, b"\n", answer.result, reply, answer.vector or b""))


def _decode(identity: Identity, value: bytes) -> Answer:
    head, _, rest = value.partition(b"\n")
    at, status, cost, result_size, reply_size = jsonio.loads(head)
    end = result_size + reply_size
    result, reply, vector = rest[:result_size], rest[result_size:end], rest[end:]
    return Answer(*identity, ANOTHER_RUNNER, at, True, status, cost, result, reply or None, vector or None)
