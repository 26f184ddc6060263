"""What the state folder holds: its jobs and its answers."""

import json
import time
from dataclasses import asdict

from llmbatch.jsonio import Json
from llmbatch.report.words import aligned, dollars, printable, source_name, span
from llmbatch.store import cache, jobs, ledger
from llmbatch.store.jobs import Job
from llmbatch.store.state import State


def print_jobs(state: State, format: str) -> None:
    listed = [_described(state, job) for job in jobs.select(state)]
    if format == "json":
        print(json.dumps(listed, indent=2))
        return
    rows = [
        (
            str(job["id"]),
            job["state"] + (", simulated" if job["simulated"] else ""),
            f"{job['done']:,}/{job['rows']:,}",
            f"{job['failed']:,}",
            dollars(job["cost_usd"]),
            f"{span(time.time() - job['created_at'])} ago",
            source_name(job["input"], state.folder),
        )
        for job in listed
    ]
    heading = ("Job", "State", "Rows done", "Not ok", "Cost", "Started", "Input")
    print("\n".join(aligned([heading, *rows], right=(2, 3, 4))) if listed else "No jobs yet.")
    if listed and listed[0]["note"]:
        print(printable(f"Job {listed[0]['id']}: {listed[0]['note']}"))


def print_cache(state: State, format: str) -> None:
    stats = cache.stats(state)
    if format == "json":
        print(json.dumps(asdict(stats), indent=2))
        return
    rows = [("Answers", f"{stats.answers:,}"), ("They cost", dollars(stats.worth_usd))]
    for name, at in (("Oldest", stats.oldest_at), ("Newest", stats.newest_at)):
        if at:
            rows.append((name, f"{span(time.time() - at)} old"))
    if stats.simulated_answers:
        rows.append(("Simulated answers", f"{stats.simulated_answers:,}"))
    rows.append(("Database", f"{stats.bytes / 1e6:,.1f} MB"))
    print("\n".join(aligned(rows)))


def _described(state: State, job: Job) -> Json:
    died = job.state == "running" and not jobs.is_live(state, job)
    public = {name: value for name, value in asdict(job).items() if name not in ("settings", "caps")}
    cost = ledger.spend_in(state, ledger.Scope(job.id)).cost_usd
    return public | {
        "state": "killed" if died else job.state,
        "simulated": bool(job.simulated),
        "cost_usd": cost,
    }
