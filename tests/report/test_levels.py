import pytest
from support import cli, query, run, texts, write

from llmbatch.engine.events import Listener, Progress
from llmbatch.engine.levels import Watch
from llmbatch.settings import Settings
from llmbatch.store.journal import Attempt
from llmbatch.store.ledger import DAY, Spend

BAD = "[[too-long]]"


@pytest.mark.parametrize(
    ("flags", "code"), [((), 1), (("--max-error-rate", "10%"), 0), (("--max-error-rate", 0.09), 4)]
)
def test_the_error_rate_decides_the_exit(server, flags, code):
    write([*texts(9), BAD])
    assert ("1 of 10 rows are not ok: 10%, above" in run(*flags).expect(code).stderr) == (code == 4)


def test_the_p99_covers_the_whole_job_and_spares_one_in_a_hundred(server):
    write(texts(100))
    run("--max-p99", "1m").expect(0)
    query("UPDATE attempts SET latency = 90 WHERE id = 1")
    cli("resume").expect(0)
    query("UPDATE attempts SET latency = 70, status = 'transient', code = 'timeout' WHERE id = 2")
    assert "The p99 latency is 70 s, above --max-p99 60 s." in cli("resume").expect(4).stderr
    cli("resume", "--max-p99", "2m").expect(0)


def test_the_cost_of_a_thousand_rows(server):
    write(texts(10))
    run("--max-cost-per-1k", 0).expect(4)
    each = server.stats.billed_usd * 100
    cli("resume", "--max-cost-per-1k", each * 0.99).expect(4)
    cli("resume", "--max-cost-per-1k", each).expect(0)


def test_the_daily_cost_counts_the_days_other_jobs(server):
    write(texts(10))
    run().expect(0)
    flags = ("--no-cache", "--max-daily-cost", server.stats.billed_usd * 1.5)
    assert "above --max-daily-cost" in run(*flags).expect(4).stderr
    query("UPDATE attempts SET at = at - 2 * 86400")
    run(*flags).expect(0)


@pytest.mark.parametrize("level", ["--max-cost-per-1k", "--max-daily-cost"])
def test_an_unknown_cost_misses_a_cost_level(server, level):
    write(texts(2))
    assert f"unknown, so {level} cannot be met" in run("--model", "mystery", level, 100).expect(4).stderr


def test_an_early_stop_is_not_judged(server):
    server.behaviour.credit = 2
    write(texts(10))
    assert "above" not in run("--max-error-rate", 0).expect(3).stderr


class Watched(Listener):
    def __init__(self, days=(), **levels):
        self.changes = []
        self.watch = Watch(Settings(**levels), dict(days), self)

    def judged(self, verdict):
        self.changes.append(verdict.missed)

    def after(self, rows=0, attempts=0, failed=0, spent=0.0, **attempt):
        plain = Attempt(None, 1, 0, "server", "m", "", "online", 1, "answered")
        self.watch.attempted([plain._replace(**attempt)] * attempts)
        self.watch.progressed(Progress(rows=rows, settled=rows, failed=failed, spent=spent))
        return self.changes


def test_a_running_job_is_judged_on_enough_rows_and_beyond_bad_luck():
    job = Watched(max_error_rate=0.05)
    assert job.after(rows=50, failed=8) == []
    assert job.after(rows=100, failed=8) == []
    assert job.after(rows=200, failed=40) == [True]
    assert job.after(rows=790, failed=40) == [True]
    assert job.after(rows=800, failed=40) == [True, False]
    assert job.after(rows=801, failed=41) == [True, False]


def test_latency_is_watched_without_quick_refusals():
    job = Watched(max_p99=1)
    assert job.after(attempts=99, latency=2) == []
    assert job.after(attempts=1, latency=2) == [True]
    assert job.after(attempts=10_000, latency=0.1, status="throttled") == [True]
    assert job.after(attempts=10_000, latency=0.1) == [True, False]


def test_a_cost_that_hovers_at_its_level_is_one_incident():
    job = Watched(max_cost_per_1k=1)
    for spent in (1.01, 0.99, 1.01):
        assert job.after(rows=1000, spent=spent) == [True]
    assert job.after(rows=2000, spent=1.01) == [True, False]


def test_each_day_is_watched_by_itself():
    job = Watched({0: Spend(known_cost_usd=8)}, max_daily_cost=10)
    assert job.after(attempts=1, cost_usd=1) == []
    assert job.after(attempts=9, cost_usd=1, at=DAY) == []
    assert job.after(attempts=2, cost_usd=1, at=DAY) == [True]
