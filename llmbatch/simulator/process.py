"""The simulator as a process of its own."""

import argparse
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.server import Simulator

# Nobody could read the requests that another process records.
KNOBS = [knob for knob in fields(Behaviour) if knob.name != "record"]


@contextmanager
def spawn(behaviour: Behaviour | None = None) -> Iterator[str]:
    """Yields the URL of a simulator in a child process, which Ctrl-C does not reach."""
    with subprocess.Popen(
        [sys.executable, "-m", "llmbatch.simulator", *_flags(behaviour or Behaviour())],
        stdin=subprocess.PIPE,  # It closes however this process ends, and that stops the child.
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],  # `-m` imports from here, and a user's folder could hold anything.
        start_new_session=True,
    ) as child:
        assert child.stdout
        url = child.stdout.readline().strip()
        if not url:
            raise RuntimeError("The simulator did not start.")
        try:
            yield url
        finally:
            child.terminate()


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    port = options.pop("port")
    knobs: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
    _allow_many_connections()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), Simulator(Behaviour(**knobs, record=False), port=port) as simulator:
            print(simulator.url, flush=True)
            try:
                sys.stdin.buffer.read()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Temporary files are about to be removed.
    except OSError as error:
        parser.error(str(error))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m llmbatch.simulator",
        description="A simulated LLM provider on 127.0.0.1. Prints its URL and serves until stdin closes.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--port", type=int, default=0, help="0 takes any free port")
    for knob in KNOBS:
        parser.add_argument(_flag(knob.name), default=knob.default, **knob.metadata, **_parsing(knob.type))
    return parser


def _parsing(kind: Any) -> dict[str, Any]:
    """How argparse is to read a value of this type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return _parsing(arguments[0])
    if origin is Literal:
        return {"choices": arguments}
    if origin is tuple:
        return {"type": arguments[0], "nargs": "*" if ... in arguments else len(arguments)}
    return {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}


def _flags(behaviour: Behaviour) -> Iterator[str]:
    for knob in KNOBS:
        value = getattr(behaviour, knob.name)
        if value == knob.default:
            continue
        if knob.type is bool:
            yield _flag(knob.name if value else f"no_{knob.name}")
        elif isinstance(value, tuple | list | set):
            yield from (_flag(knob.name), *map(str, value))
        else:
            yield f"{_flag(knob.name)}={value}"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _allow_many_connections() -> None:
    with suppress(ImportError, OSError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
