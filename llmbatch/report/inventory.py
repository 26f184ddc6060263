"""What the state folder holds: its jobs and its answers."""

import json
import time
from dataclasses import asdict

from rich.table import Column, Table

from llmbatch.jsonio import Json
from llmbatch.report.words import dollars, plain_console, printable, short_path, span
from llmbatch.store import cache, jobs, ledger
from llmbatch.store.jobs import Job
from llmbatch.store.state import State


def print_jobs(state: State, format: str) -> None:
    listed = [_described(state, job) for job in jobs.select(state)]
    if format == "json":
        print(json.dumps(listed, indent=2))
        return
    figures = [Column(name, justify="right") for name in ("Rows done", "Not ok", "Cost")]
    table = Table(
        "Job", "State", *figures, "Started", Column("Input", overflow="fold"), box=None, pad_edge=False
    )
    for job in listed:
        table.add_row(
            str(job["id"]),
            job["state"] + (", simulated" if job["simulated"] else ""),
            f"{job['done']:,}/{job['rows']:,}",
            f"{job['failed']:,}",
            dollars(job["cost_usd"]),
            f"{span(time.time() - job['created_at'])} ago",
            short_path(job["input"]),
        )
    console = plain_console(stderr=False)
    console.print(table if listed else "No jobs yet.")
    if listed and listed[0]["note"]:
        console.print(printable(f"Job {listed[0]['id']}: {listed[0]['note']}"))


def print_cache(state: State, format: str) -> None:
    stats = cache.stats(state)
    if format == "json":
        print(json.dumps(asdict(stats), indent=2))
        return
    table = Table.grid(padding=(0, 2))
    table.add_row("Answers", f"{stats.answers:,}")
    table.add_row("They cost", dollars(stats.worth_usd))
    for name, at in (("Oldest", stats.oldest_at), ("Newest", stats.newest_at)):
        if at:
            table.add_row(name, f"{span(time.time() - at)} old")
    if stats.simulated_answers:
        table.add_row("Simulated answers", f"{stats.simulated_answers:,}")
    table.add_row("Database", f"{stats.bytes / 1e6:,.1f} MB")
    plain_console(stderr=False).print(table)


def _described(state: State, job: Job) -> Json:
    died = job.state == "running" and not jobs.is_live(state, job)
    public = {name: value for name, value in asdict(job).items() if name not in ("settings", "caps")}
    cost = ledger.spend_in(state, ledger.Scope(job.id)).cost_usd
    return public | {
        "state": "killed" if died else job.state,
        "simulated": bool(job.simulated),
        "cost_usd": cost,
    }
