"""A user's program around each function of the Python API: `python library.py FUNCTION INPUT`."""

import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson

import llmbatch

OUTPUT = Path("out.jsonl")


def run(source: Path) -> None:
    llmbatch.run(source, output=OUTPUT)


def stream(source: Path) -> None:
    with OUTPUT.open("wb") as output:
        output.writelines(map(line, llmbatch.stream(rows(source))))


def astream(source: Path) -> None:
    async def consume() -> None:
        with OUTPUT.open("wb") as output:
            async for result in llmbatch.astream(rows(source)):
                output.write(line(result))

    asyncio.run(consume())


def rows(source: Path) -> Iterator[dict[str, object]]:
    with source.open("rb") as lines:
        yield from map(orjson.loads, lines)


def line(result: llmbatch.Result) -> bytes:
    return orjson.dumps(result, option=orjson.OPT_APPEND_NEWLINE)


if __name__ == "__main__":
    {"run": run, "stream": stream, "astream": astream}[sys.argv[1]](Path(sys.argv[2]))
