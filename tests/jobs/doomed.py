"""Runs a command in a process that kills itself at a chosen step of its dealings with the disk."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading

from support import cli

from llmbatch.limits import backoff, breaker

DISK_CALLS = frozenset(
    "connect execute executemany executescript __exit__ write flush fsync replace unlink mkdir flock".split()
)

# Each process is a fork of one that has loaded all this, and so starts in milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    """llmbatch.api llmbatch.cli llmbatch.simulator llmbatch.store.schema genai_prices.data
    genai_prices.data_snapshot pytest uvloop""".split()
)


def start_doomed(step, *args):
    process = processes.Process(target=_live, args=(step, args, os.getcwd(), dict(os.environ)))  # noqa: PTH109
    process.start()
    return process


def ending(process):
    process.join(120)
    process.kill()
    return process.exitcode


def _live(fatal_step, args, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    backoff.FIRST_SECONDS = breaker.FIRST_PAUSE = 0.002
    backoff.LONGEST_SECONDS = breaker.LONGEST_PAUSE = 0.02
    steps = itertools.count()

    def watch(_frame, event, called):
        if event == "c_call" and called.__name__ in DISK_CALLS and next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    if fatal_step is not None:
        threading.setprofile(watch)
        sys.setprofile(watch)
    ended = cli(*args)
    sys.stderr.write(ended.stderr)
    sys.exit(ended.code)
