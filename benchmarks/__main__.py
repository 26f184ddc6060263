"""Runs benchmarks and prints each as a section of Markdown."""

import argparse
import inspect
import os
import platform
import sys

from benchmarks import limits, memory, sharing, speed
from benchmarks.arena import WrongError
from benchmarks.scale import FULL, QUICK

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        speed.rate,
        speed.replay,
        limits.quota,
        limits.packing,
        memory.csv,
        memory.embeddings,
        memory.tenants,
        limits.pool,
        sharing.redis,
        sharing.ray,
        memory.batch,
        memory.flight,
        speed.small,
        speed.report,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: shows only that everything works")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    if sys.platform != "linux":
        parser.error("memory is read from /proc, so this needs Linux")

    print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, {platform.machine()}")
    failed = []
    for name in options.names or BENCHMARKS:
        print(f"\n## {name}\n\n{inspect.getdoc(BENCHMARKS[name])}\n", flush=True)
        try:
            print(markdown(list(BENCHMARKS[name](QUICK if options.quick else FULL))), flush=True)
        except WrongError as error:
            print(f"FAILED: {error}", flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def markdown(rows: list[dict[str, str]]) -> str:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    header = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    return "\n".join(
        f"| {' | '.join(row[title].ljust(width) for title, width in widths.items())} |"
        for row in (header, rule, *rows)
    )


if __name__ == "__main__":
    main()
