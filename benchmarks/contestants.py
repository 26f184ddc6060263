"""The programs that are measured. Each takes an input file and writes out.jsonl."""

import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / "build/peers/bin/python"
LLMBATCH = str(Path(sys.executable).with_name("llmbatch"))


@dataclass(frozen=True)
class Contestant:
    name: str
    command: tuple[str, ...]
    is_peer: bool = False  # A peer is told the limits, and may lose rows or reorder them.


def _library(function: str) -> Contestant:
    return Contestant(f"`llmbatch.{function}`", (sys.executable, str(HERE / "library.py"), function))


def _peer(name: str, script: str) -> Contestant:
    return Contestant(name, (str(PEERS_PYTHON), str(HERE / "peers" / script)), is_peer=True)


CLI = Contestant("`llmbatch run`", (LLMBATCH, "run", "--output", "out.jsonl"))
LIBRARY = [_library(function) for function in ("run", "stream", "astream")]
BARE_LOOP = _peer("bare aiohttp loop", "aiohttp_loop.py")
LIMITED_PEERS = [_peer("AsyncOpenAI + aiolimiter", "sdk_loop.py"), _peer("lm-deluge", "deluge.py")]
