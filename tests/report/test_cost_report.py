import csv
import io
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
from pytest import approx
from support import cli, finish, query, run, start, texts, write

from llmbatch.simulator import Reply
from llmbatch.store import jobs, totals
from llmbatch.store.journal import Attempt, Journal
from llmbatch.store.state import open_state

DAY = 86_400
NOON = 1_767_268_800  # 2026-01-01
FORMATS = ("table", "json", "csv", "markdown", "html")


def report(*flags):
    return cli("cost-report", "--format", "json", *flags).json()


def shown(format, *flags):
    return cli("cost-report", "--format", format, *flags).expect(0).stdout


def enter(*attempts, simulated=False):
    """Enters a job with these attempts, each given by how it differs from a plain one."""
    with open_state(Path(".llmbatch")) as state:
        job = jobs.save(state, jobs.Job("in.jsonl", "out.jsonl", simulated, state="finished"))
        plain = Attempt(None, job, NOON, "server", "m", "", "online", 1, "answered", None, 0.5, 1.0)
        Journal(state, Path("unused")).commit([], [plain._replace(**changes) for changes in attempts])
    return job


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("by", ["job", "model", "day", "tenant"])
def test_the_total_is_what_was_billed_however_it_is_split(server, by):
    write({"prompt": text, "tenant": f"t{n % 3}"} for n, text in enumerate(texts(9)))
    run().expect(0)
    run("--model", "gpt-4.1-mini-2025-04-14").expect(0)
    found = report("--by", by)
    assert found["total"]["cost_usd"] == approx(server.stats.billed_usd)
    assert found["total"]["input_tokens"] == server.stats.input_tokens
    assert sum(group["cost_usd"] for group in found["groups"]) == approx(server.stats.billed_usd)
    assert len(found["groups"]) in {"job": [2], "model": [2], "day": [1, 2], "tenant": [3]}[by]


def test_cost_and_savings_add_up_to_the_plain_price(server):
    prompts = write(texts(10) * 2)
    flags = ("--system", "Be brief. " * 500, "--temperature", 0, "--mode", "flex", "--concurrency", 1)
    run(*flags).expect(0)
    first = report()["total"]
    plain_price = (first["input_tokens"] * 0.4 + first["output_tokens"] * 1.6) / 1e6
    on_requests = first["prompt_cache_saved_usd"], first["discount_saved_usd"]
    assert min(on_requests) > 0
    assert first["cost_usd"] + sum(on_requests) == approx(plain_price)
    assert first["saved_usd"] == approx(sum(on_requests) + first["cost_usd"])  # each row has one twin

    run(*flags).expect(0)
    second = report("--job", 2)["total"]
    assert second["cached_rows"] + second["deduped_rows"] == len(prompts)
    assert (second["cost_usd"], second["saved_usd"]) == (0, approx(2 * first["cost_usd"]))
    for cause in ("Cache", "Dedupe", "prompt cache", "Batch or flex"):
        assert cause in shown("table")


def test_packing_and_the_batch_discount_are_not_counted_twice(server):
    write(texts(20))
    flags = ("--system", "Be brief. " * 50, "--no-cache")
    run(*flags).expect(0)
    run(*flags, "--pack", 10, "--mode", "batch").expect(0)
    plain, cheap = (report("--job", job)["total"] for job in (1, 2))
    assert (plain["saved_usd"], cheap["discount_saved_usd"]) == (0, approx(cheap["cost_usd"]))
    assert cheap["cost_usd"] + cheap["saved_usd"] == approx(
        plain["cost_usd"], rel=0.25
    )  # packing is estimated


def test_a_resume_adds_no_saving(server):
    write(texts(4) * 2)
    server.behaviour.credit = 2
    run("--dedupe").expect(3)
    server.behaviour.credit = None
    for _ in range(2):
        cli("resume").expect(0)
        total = report()["total"]
        assert (total["cached_rows"], total["deduped_rows"]) == (0, 4)
        assert total["saved_usd"] == approx(server.stats.billed_usd)


def test_packing_is_a_saving_of_its_own(server):
    write(texts(20))
    run("--system", "Be brief. " * 50, "--pack", 10).expect(0)
    total = report()["total"]
    assert total["saved_usd"] == total["packing_saved_usd"] > 0
    assert "Packing (18 requests fewer)" in shown("markdown")


def test_an_unknown_cost_is_never_zero():
    enter({"model": "priced"}, {"model": "mystery", "cost_usd": None})
    found = report("--by", "model")
    assert (found["total"]["cost_usd"], found["total"]["known_cost_usd"]) == (None, 1)
    assert [group["cost_usd"] for group in found["groups"]] == [1, None]
    assert [row["cost_usd"] for row in csv.DictReader(io.StringIO(shown("csv", "--by", "model")))] == [
        "1.0",
        "",
    ]
    for format in ("table", "markdown", "html"):
        assert "$1.00 + unknown" in shown(format)


def test_an_attempt_with_no_reply_is_unconfirmed(server, brisk):
    replies = [Reply(ending="reset")]
    server.script = lambda request: replies.pop() if replies else None
    write(texts(1))
    run("--max-tokens", 100).expect(0)
    total = report()["total"]
    assert total["cost_usd"] == approx(server.stats.billed_usd)
    assert (total["unconfirmed_requests"], total["unconfirmed_usd"] > 0) == (1, True)
    assert "up to $" in shown("table")


def test_an_attempt_with_no_output_cap_has_no_stated_bound(server, brisk):
    replies = {"capped": Reply(504), "uncapped": Reply(504)}
    server.script = lambda request: replies.pop(request.text, None)
    write([{"prompt": "capped", "max_tokens": 50}, "uncapped"])
    run("--concurrency", 1).expect(0)
    assert report()["total"]["unconfirmed_requests"] == 2
    assert "up to $" not in shown("table")


def test_simulated_spend_stays_apart():
    job = enter({"cost_usd": 5}, simulated=True)
    assert report()["total"]["cost_usd"] == 0
    for format in FORMATS:
        ended = cli("cost-report", "--format", format).expect(0)
        assert "only simulated spend" in ended.stdout + ended.stderr
        assert "simulated" in shown(format, "--simulate").lower()
    enter({})
    for flags, expected in ([], (1, False)), (["--simulate"], (5, True)), (["--job", job], (5, True)):
        found = report(*flags)
        assert (found["total"]["cost_usd"], found["simulated"]) == expected


@pytest.mark.parametrize(
    ("since", "cost"),
    [("2026-01-01", 7), ("2026-01-02", 6), ("2026-01-01T13:30+02:00", 7), ("2h", 4), ("1m", 0)],
)
def test_since_takes_a_date_or_a_duration(since, cost):
    enter({}, {"at": NOON + DAY, "cost_usd": 2}, {"at": time.time() - 3600, "cost_usd": 4})
    assert report("--since", since)["total"]["cost_usd"] == cost


@pytest.mark.parametrize(
    "flags", [("--since", "lately"), ("--job", 7), ("--max-daily-cost", 1), ("--reconcile", "--simulate")]
)
def test_bad_usage_is_refused(flags):
    assert cli("cost-report", *flags).expect(2).stdout == ""


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_on_nothing_leaves_no_state(format):
    assert shown(format)
    assert not Path(".llmbatch").exists()


@pytest.mark.parametrize(("days", "period"), [(0.1, "hour"), (3, "day"), (100, "week"), (900, "month")])
def test_bars_show_spend_over_time(days, period):
    enter({"cost_usd": 4}, {"at": NOON + days * DAY, "cost_usd": 1})
    bars = shown("table").split(f"Spend by {period} (UTC)\n")[1].splitlines()
    assert bars[0].count("█") == 4 * bars[-1].count("█") > 0
    assert bars[1].endswith("$0.00")
    assert len(bars) <= 4  # a long idle stretch takes one line


def test_bars_survive_a_console_without_unicode(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    enter({})
    text = finish(start("cost-report")).expect(0).stdout
    assert ("####" in text, "?" in text) == (True, False)


def test_the_latency_chart_shows_a_far_tail_and_exact_percentiles():
    enter(*[{"latency": 0.4}] * 90, *[{"latency": 0.5}] * 8, *[{"latency": 61.2}] * 2)
    text = " ".join(" ".join(Page(shown("html")).texts).split())
    assert "300 ms to 500 ms 90.0% 500 ms to 700 ms 8.0% 700 ms to 50 s none 50 s to 70 s 2.0%" in text
    assert "p50 400 ms, p90 400 ms, p99 61.2 s, from 100 requests" in text


def test_names_stay_text():
    name = "=1+1|[b]<script>x</script>\x1b[2J\n@all"
    enter({"tenant": name, "model": name})
    for by in ("tenant", "model"):
        assert report("--by", by)["groups"][0][by] == name
        assert "=1+1|[b]<script>x</script>�[2J @all" in shown("table", "--by", by)
        assert shown("csv", "--by", by).splitlines()[1].startswith("'=1+1")
        assert r"| =1+1\|\[b\]\<script\>x\</script\>�\[2J \@all |" in shown("markdown", "--by", by)
        page = Page(shown("html", "--by", by))
        assert "script" not in page.tags
        assert any("<script>x</script>" in text for text in page.texts)


def test_the_page_has_its_charts_and_needs_nothing_else():
    job = enter(*({"at": NOON + n / 10, "discount_saved_usd": 1} for n in range(100)), {"mode": "batch"})
    query("INSERT INTO limits VALUES (?, 'server', 'm', 900, NULL)", job)
    page = Page(shown("html"))
    text = " ".join(page.texts)
    for part in (
        "Spend by hour",
        "Savings by cause",
        "mean 600, peak 600",
        "limit 900, 67% used",
        "p99 500 ms",
    ):
        assert part in text
    assert (page.tags.count("svg"), page.tags.count("line")) == (2, 1)
    assert not page.attributes & {"src", "href"}


def test_the_wait_for_a_resume_does_not_dilute_the_throughput():
    enter(*({"at": NOON + day * DAY + n / 10} for day in (0, 3) for n in range(50)))
    text = " ".join(Page(shown("html")).texts)
    assert ("mean 600, peak 600" in text, "after 10 s of running" in text) == (True, True)


@pytest.mark.parametrize("attempts_a_part", [7, 40])
def test_a_long_ledger_is_summed_in_parts_with_the_same_result(monkeypatch, attempts_a_part):
    def reports():
        scopes = [(), ("--job", 3), ("--since", "2026-01-02"), ("--simulate",)]
        return [report("--by", by, *scope) for by in ("job", "model", "day", "tenant") for scope in scopes]

    enter({})
    enter(*[{"model": "simulated"}] * 9, simulated=True)
    odd_one = {"model": "rare", "cost_usd": None}  # amid a stretch that begins and ends with another model
    varied = [{"tenant": f"t{n % 7}", "cost_usd": n, "at": NOON + n * 900} for n in range(50)]
    enter(*varied[:20], odd_one, *varied[20:], *varied)
    whole = reports(), shown("html")
    monkeypatch.setattr(totals, "ATTEMPTS_A_PART", attempts_a_part)
    assert (reports(), shown("html")) == whole
