import random
import signal
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx
from support import RUN, assert_answered, cli, finish, query, results, run, start, texts, wait_until, write

from llmbatch.simulator import Reply

CAPPED = ("--max-tokens", 10)


def rows_of(**counts):
    """Each tenant's rows in one stretch. A prompt starts with its tenant's name."""
    rows = [{"prompt": text, "tenant": name} for name, count in counts.items() for text in texts(count, name)]
    return [row["prompt"] for row in write(rows)]


def configure(**tenants):
    Path("llmbatch.toml").write_text("".join(f"[tenants.{name}]\n{own}\n" for name, own in tenants.items()))


def senders(server):
    return [request.text.split()[0] for request in server.requests]


def spent():
    groups = cli("cost-report", "--by", "tenant", "--format", "json").json()["groups"]
    return {group["tenant"]: group["cost_usd"] + group["unconfirmed_usd"] for group in groups}


def test_tenants_take_turns(server):
    prompts = rows_of(a=6, b=3, c=1)
    run("--concurrency", 1).expect(0)
    assert "".join(senders(server)) == "abcababaaa"
    assert not any("tenant" in request.body for request in server.requests)
    assert_answered(prompts)


def test_a_tenant_gets_no_more_turns_by_using_more_models(server):
    models = ["gpt-4.1-mini", "gpt-4.1", "gpt-4.1-nano"] * 4
    many = [{"prompt": f"a {n}", "tenant": "a", "model": model} for n, model in enumerate(models)]
    write([*many, *({"prompt": text, "tenant": "b"} for text in texts(12, "b"))])
    run("--concurrency", 1).expect(0)
    assert Counter(senders(server)[:12]) == {"a": 6, "b": 6}


def test_a_pack_never_mixes_tenants(server):
    write({"prompt": f"{name} {n}", "tenant": name} for n in range(10) for name in ("north", "south"))
    run("--pack", 10).expect(0)
    assert sorted(request.text.count("north") for request in server.requests) == [0, 10]


@pytest.mark.parametrize(
    ("own", "flags"),
    [("rpm = 1", ()), ("tpm = 30", ()), ("", ("--tenant-rpm", 1))],
    ids=["rpm", "tpm", "flag"],
)
def test_a_throttled_tenant_that_fills_the_file_holds_up_no_other(server, own, flags):
    prompts = rows_of(big=2700, small=300)
    configure(big=own, small="rpm = 1e9")
    process = start(*RUN, *CAPPED, *flags)
    try:
        wait_until(lambda: senders(server).count("small") == 300)
    finally:
        process.send_signal(signal.SIGTERM)
        ended = finish(process)
    ended.expect(143)
    allowed = senders(server).count("big")
    assert 1 <= allowed <= 2
    assert_answered(prompts[:allowed] + prompts[2700:], "out.jsonl.partial")


def test_each_tenant_is_paced_by_itself(server):
    prompts = rows_of(a=1, b=1, c=1)
    run("--tenant-rpm", 0.001, "--time-limit", "2m").expect(0)
    assert_answered(prompts)


def test_a_paced_tenant_spends_its_turns_on_its_urgent_rows(server):
    low = [{"prompt": text, "model": "gpt-4.1", "priority": "low"} for text in texts(6, "low")]
    write([*low, *texts(6, "usual")])
    run("--tenant-rpm", 1500, "--concurrency", 1).expect(0)
    assert senders(server) == ["usual"] * 6 + ["low"] * 6


def test_a_tenant_that_was_served_first_still_gets_its_turns_later(server):
    urgent = [{"prompt": text, "tenant": "a", "priority": 1} for text in texts(9, "first")]
    write([*urgent, *({"prompt": text, "tenant": name} for name in "ab" for text in texts(3, name))])
    run("--concurrency", 1).expect(0)
    assert Counter(senders(server)[9:13]) == {"a": 2, "b": 2}


@pytest.mark.parametrize("pack", [(), ("--pack", 4)])
def test_every_row_is_answered_once_amid_holds_retries_and_lost_items(server, brisk, pack):
    server.behaviour.faults, server.behaviour.pack_loss, chance = 0.1, 0.1, random.Random(2)
    choices = {"tenant": "abcde", "priority": (-1, 0, 1), "model": ("gpt-4.1-mini", "gpt-4.1")}
    prompts = texts(200)
    write({"prompt": text} | {name: chance.choice(own) for name, own in choices.items()} for text in prompts)
    run("--tenant-rpm", 12_000, *pack).expect(0)
    assert_answered(prompts)
    assert query("SELECT count(*) FROM answers") == [(200,)]


def test_a_row_too_large_for_its_tenant_fails_alone(server):
    write({"prompt": "word " * 200, "tenant": name} for name in "ab")
    configure(a="tpm = 100")
    run(*CAPPED).expect(1)
    assert [result["error"] and result["error"]["code"] for result in results()] == [
        "request_too_large",
        None,
    ]


@pytest.mark.parametrize("flags", [(), ("--mode", "batch"), ("--pack", 3)], ids=["online", "batch", "packed"])
def test_a_spent_tenant_that_fills_the_file_holds_up_no_other(server, monkeypatch, flags):
    monkeypatch.setattr("llmbatch.engine.batches.lane.LONGEST_POLL", 0.001)
    prompts = rows_of(big=180, small=20)
    configure(big="max_cost = 0.0004")
    ended = run(*CAPPED, *flags).expect(3)
    assert "max_cost: big." in ended.stderr
    assert 0 < spent()["big"] <= 0.0004
    done = len(results("out.jsonl.partial")) - 20
    assert_answered(prompts[:done] + prompts[180:], "out.jsonl.partial")

    cli("resume").expect(3)
    assert spent()["big"] <= 0.0004
    configure(big="max_cost = 1")
    cli("resume").expect(0)
    assert_answered(prompts)
    assert (server.stats.repeats, sum(spent().values())) == (0, approx(server.stats.billed_usd))


def test_a_tenants_cap_counts_attempts_that_may_have_been_billed(server, brisk):
    server.script = lambda request: Reply(504) if request.text.startswith("a") else None
    prompts = rows_of(a=1, b=3)
    configure(a="max_cost = 0.0002")
    run(*CAPPED).expect(3)
    assert 0 < spent()["a"] <= 0.0002
    assert_answered(prompts[1:], "out.jsonl.partial")


def test_a_tenants_cap_needs_an_output_cap(server):
    rows_of(a=1)
    configure(a="max_cost = 1")
    assert "--max-tokens" in run().expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize("own", ["rpm = 0", "max_cost = -1", "budget = 5"])
def test_a_bad_limit_is_named(server, own):
    rows_of(a=1)
    configure(a=own)
    assert own.split()[0] in run(*CAPPED).expect(2).stderr


@pytest.mark.parametrize(
    ("flags", "tenants"), [((), {""}), (("--tenant-field", "customer"), {"", "7", "acme"})]
)
def test_a_templated_row_has_a_tenant_only_in_the_named_column(server, flags, tenants):
    write({"text": n, "customer": name, "tenant": "Ms Lee"} for n, name in enumerate(["acme", 7, None]))
    run("--template", "{{ text }}", *flags).expect(0)
    assert spent().keys() == tenants
