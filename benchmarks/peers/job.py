"""What every peer is told, and how it reads rows and writes results."""

import argparse
import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

_parser = argparse.ArgumentParser()
_parser.add_argument("input", type=Path)
_parser.add_argument("--rpm", type=int, default=10**9)
_parser.add_argument("--tpm", type=int, default=10**12)
_options = _parser.parse_args()

RPM, TPM = _options.rpm, _options.tpm
URL, KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
MODEL, MAX_TOKENS = os.environ["LLMBATCH_MODEL"], int(os.environ["LLMBATCH_MAX_TOKENS"])
CONCURRENCY = 256
OUTPUT = Path("out.jsonl")


def rows() -> Iterator[dict]:
    with _options.input.open("rb") as lines:
        yield from map(json.loads, lines)


def request(prompt: str) -> dict:
    return {"model": MODEL, "max_tokens": MAX_TOKENS, "messages": [{"role": "user", "content": prompt}]}


def result(row: dict, output: str | None) -> str:
    return json.dumps({"id": row["id"], "output": output}) + "\n"


async def answer_all(ask: Callable[[str], Awaitable[str | None]]) -> None:
    """Writes results as they come, so memory is flat and order is lost."""
    waiting = rows()
    with OUTPUT.open("w") as output:

        async def worker() -> None:
            for row in waiting:
                output.write(result(row, await ask(row["prompt"])))

        await asyncio.gather(*(worker() for _ in range(CONCURRENCY)))
