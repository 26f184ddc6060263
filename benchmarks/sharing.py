"""What sharing through Redis, and running on Ray, cost."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

from benchmarks.arena import WrongError, arena, check, trial
from benchmarks.contestants import CLI, LLMBATCH
from benchmarks.scale import Scale
from benchmarks.workloads import Prompts

SHARDS = 4


def redis(scale: Scale) -> Iterator[dict[str, str]]:
    """A Redis on loopback. The second runner has a new state folder, and finds every answer there."""
    workload = Prompts(scale.rows(50_000))
    alone = trial(CLI, workload)
    with _redis_server() as (url, client), arena() as place:
        empty = client.info("memory")["used_memory"]
        first = place.play(CLI, workload, "--redis", url)
        held = (client.info("memory")["used_memory"] - empty) / workload.rows
        second = place.play(CLI, workload, "--redis", url, "--state-dir", "second")
    for name, outcome, size in (
        ("no Redis", alone, 0),
        ("first runner", first, held),
        ("second runner", second, 0),
    ):
        yield {
            "Run": name,
            **outcome.cells,
            "Against no Redis": f"{outcome.rate / alone.rate:.2f}x",
            "Bytes an answer in Redis": f"{size:,.0f}" if size else "",
        }


def ray(scale: Scale) -> Iterator[dict[str, str]]:
    """Four shards with `--ray local`, the cluster's start included, against the same rows in one process."""
    workload = Prompts(scale.rows(200_000))
    alone = trial(CLI, workload)
    with _redis_server() as (url, _), arena() as place:
        workload.write(place.folder)
        subprocess.run(
            ["split", "-n", f"l/{SHARDS}", "--additional-suffix=.jsonl", workload.file, "shard-"],
            cwd=place.folder,
            check=True,
        )
        # Without this file Ray asks cloud metadata services where it is.
        (place.folder / "ray_bootstrap_config.yaml").write_text("{}")
        process = place.execute(LLMBATCH, "run", "shard-*", "-o", "results", "--ray", "local", "--redis", url)
        joined = place.folder / "out.jsonl"
        joined.write_bytes(
            b"".join(path.read_bytes() for path in sorted(place.folder.glob("results/*.jsonl")))
        )
        if lost := check(joined, workload, CLI)[0]:
            raise WrongError(f"{lost} rows were lost on Ray.")
    for name, seconds in (("one process", alone.seconds), ("Ray", process.seconds)):
        yield {"Run": name, "Rows": f"{workload.rows:,}", "Rows/s": f"{workload.rows / seconds:,.0f}"}


@contextmanager
def _redis_server() -> Iterator[tuple[str, Redis]]:
    if not shutil.which("redis-server"):
        raise WrongError("redis-server is not installed.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            yield f"redis://127.0.0.1:{port}", Redis("127.0.0.1", port)
        finally:
            server.kill()
