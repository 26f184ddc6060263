"""Numbers identical rows across all the parts of a job, so that each is a sample of its own."""

from collections.abc import Sequence
from hashlib import sha256

from llmbatch.settings import Part
from llmbatch.sharing.link import JOB_SECONDS, PREFIX, Link

KEY_BYTES = 12

# What a part was given is remembered, so it gets the same numbers when it is tried again.
NUMBER = f"""
local numbers = {{}}
for i, claim in ipairs(ARGV) do
    numbers[i] = tonumber(redis.call('HGET', KEYS[1], claim))
    if not numbers[i] then
        numbers[i] = redis.call('HINCRBY', KEYS[1], string.sub(claim, 1, {KEY_BYTES}), 1)
        redis.call('HSET', KEYS[1], claim, numbers[i])
    end
end
redis.call('EXPIRE', KEYS[1], {JOB_SECONDS})
return numbers
"""


class SharedSamples:
    def __init__(self, link: Link, part: Part) -> None:
        self._link, self._key = link, f"{PREFIX}samples:{part.job}{part.run}"
        self._owner = sha256(part.name.encode(errors="replace")).digest()[:8]
        self._number = link.redis.register_script(NUMBER)

    def across_parts(self, samples: Sequence[tuple[bytes, int]]) -> list[int]:
        """Takes each row's key and its sample number within this part."""
        claims = [b"%b%b%d" % (key[:KEY_BYTES], self._owner, sample) for key, sample in samples]
        with self._link.needed():
            numbers: list[int] = self._number([self._key], claims)
        return numbers
