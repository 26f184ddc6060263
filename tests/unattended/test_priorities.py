import random
from pathlib import Path

import pytest
from support import assert_answered, column, results, run, texts, write

ONE_AT_A_TIME = ("--concurrency", 1)


def sent(server):
    return [request.text for request in server.requests]


def prioritised(prompts, priorities):
    return write({"prompt": text, "priority": rank} for text, rank in zip(prompts, priorities, strict=True))


def test_rows_go_by_priority_and_come_out_in_input_order(server):
    prompts = texts(8)
    prioritised(prompts, ["low", None, -2.5, "HIGH", 10, "normal", "2", 0.5])
    run(*ONE_AT_A_TIME).expect(0)
    assert sent(server) == [prompts[n] for n in (4, 6, 3, 7, 1, 5, 0, 2)]
    assert_answered(prompts)


def test_priority_holds_across_tenants_and_models(server, monkeypatch):
    monkeypatch.setattr("llmbatch.engine.scheduler.READ_AHEAD_BYTES", 10_000)
    chance = random.Random(1)
    rows = write(
        {
            "prompt": text,
            "priority": chance.randrange(10),
            "tenant": chance.choice("abc"),
            "model": chance.choice(["gpt-4.1-mini", "gpt-4.1"]),
        }
        for text in texts(120)
    )
    run(*ONE_AT_A_TIME).expect(0)
    priority = {row["prompt"]: row["priority"] for row in rows}
    assert [priority[text] for text in sent(server)] == sorted(priority.values(), reverse=True)
    assert_answered(priority)


def test_a_job_cut_short_has_done_what_mattered(server):
    server.behaviour.credit = 5
    prompts = texts(5000)
    prioritised(prompts, [None] * 4995 + ["high"] * 5)
    run(*ONE_AT_A_TIME).expect(3)
    assert_answered(prompts[-5:], "out.jsonl.partial")


def test_urgent_rows_share_packs_with_each_other_first(server):
    server.behaviour.credit = 2
    prompts = texts(40)
    prioritised(prompts, ["low", "low", "low", "high"] * 10)
    run("--pack", 5, *ONE_AT_A_TIME).expect(3)
    assert_answered(prompts[3::4], "out.jsonl.partial")


def test_an_urgent_row_does_not_wait_for_its_unhurried_twin(server):
    server.behaviour.credit = 1
    prioritised(["twin", "other", "twin"], ["low", None, "high"])
    run("--dedupe", *ONE_AT_A_TIME).expect(3)
    assert {"prompt": "twin", "priority": "high"} in column("input", "out.jsonl.partial")


def test_a_priority_is_neither_sent_nor_part_of_the_key(server):
    prompts = texts(3)
    for priorities in ([1, 2, 3], [3, 2, 1]):
        prioritised(prompts, priorities)
        run().expect(0)
    assert ["priority" in request.body for request in server.requests] == [False] * 3


@pytest.mark.parametrize("priority", ["urgent", "nan", "1e999", [1], True])
def test_a_bad_priority_is_named_before_sending(server, priority):
    prioritised(texts(2), [1, priority])
    assert "line 2: the priority must be high, low or a number" in run().expect(2).stderr
    assert not server.requests
    run("--skip-invalid").expect(1)
    assert [result["status"] for result in results()] == ["ok", "error"]


@pytest.mark.parametrize(
    ("flags", "order"),
    [((), "abcd"), (("--priority-field", "urgency"), "dbca"), (("--priority-field", "priority"), "acbd")],
)
def test_a_templated_row_has_a_priority_only_in_the_named_column(server, flags, order):
    Path("in.jsonl").write_text("text,urgency,priority\na,low,9\nb,high,2\nc,,3\nd,7,1\n")
    run("--input-format", "csv", "--template", "{{ text }}", *flags, *ONE_AT_A_TIME).expect(0)
    assert "".join(sent(server)) == order
    assert_answered("abcd")


@pytest.mark.parametrize("flag", ["--priority-field", "--tenant-field"])
def test_a_mistyped_field_is_refused_before_sending(server, flag):
    write([{"text": "a", "level": 1}])
    assert "levle" in run("--template", "{{ text }}", flag, "levle").expect(2).stderr
    assert not server.requests
