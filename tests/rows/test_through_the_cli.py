"""Files in and files out, through whole jobs."""

import csv
import gzip
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openai.types.chat import ChatCompletion
from support import SAMPLES, assert_answered, cli, column, finish, results, run, start, write

from llmbatch.simulator import answer, structured, vector

ROWS = [{"id": "007", "prompt": 'Café, "{{x}}" & <b>'}, {"id": "12345678901234567890", "prompt": "=1+1"}]
PROMPTS = [row["prompt"] for row in ROWS]
TABLE = 'id;prompt\r\n007;"Café, ""{{x}}"" & <b>"\r\n12345678901234567890;=1+1\r\n'
PNG = b"\x89PNG\r\n\x1a\n"


def save(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def table_in(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if name.endswith(".tsv") else ","))


def test_every_input_format_makes_the_same_requests(server):
    write(ROWS)
    pq.write_table(pa.Table.from_pylist(ROWS), "in.parquet")
    for name in [
        "in.jsonl",
        "in.parquet",
        save("in.json", json.dumps(ROWS, indent=2)),
        save("in.csv", TABLE.encode("utf-8-sig")),
        save("in.tsv", TABLE.replace(";", "\t").encode("utf-16")),
        save("in.csv.gz", gzip.compress(TABLE.encode())),
    ]:
        cli("run", name, "-o", "out.jsonl").expect(0)
        assert_answered(PROMPTS)
        assert (column("id"), column("input")) == ([row["id"] for row in ROWS], ROWS)
    cli("run", save("in.txt", "\n".join(PROMPTS)), "-o", "out.jsonl").expect(0)
    assert_answered(PROMPTS)
    assert sorted(request.text for request in server.requests) == sorted(PROMPTS)


def test_flags_reach_the_reader(server):
    save("in.dat", TABLE.replace(";", "~").encode("cp1252"))
    command = ("run", "in.dat", "-o", "out.jsonl", "--input-format", "csv", "--delimiter", "~")
    assert "--encoding" in cli(*command).expect(2).stderr
    cli(*command, "--encoding", "cp1252").expect(0)
    assert_answered(PROMPTS)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_a_table_comes_back_with_the_answers_beside_it(server, name):
    schema = SAMPLES / "review.schema.json"
    cli("run", SAMPLES / "tickets.csv", "-o", name, "-t", "{{ text }}", "--schema", schema).expect(0)
    for given, row in zip(table_in(str(SAMPLES / "tickets.csv")), table_in(name), strict=True):
        assert list(row.items())[:3] == list(given.items())
        expected = structured(given["text"], json.loads(schema.read_text()))
        assert json.loads(row["llm_output"]) == expected
        assert (row["llm_sentiment"], int(row["llm_stars"])) == (expected["sentiment"], expected["stars"])


def test_results_can_be_the_input_of_the_next_job(server):
    cli("run", save("in.csv", TABLE), "--output-format", "csv").expect(0)
    cli("run", "in.results.csv", "-o", "next.csv", "-t", "Check {{ llm_output }}").expect(0)
    assert [row["llm2_output"] for row in table_in("next.csv")] == [
        answer(f"Check {answer(prompt)}") for prompt in PROMPTS
    ]


def test_embeddings_in_parquet_are_vectors(server):
    write(ROWS)
    cli("run", "in.jsonl", "-o", "out.parquet", "--endpoint", "embeddings").expect(0)
    assert [row["llm_output"] for row in table_in("out.parquet")] == list(map(vector, PROMPTS))


@pytest.mark.parametrize(("source", "output"), [("in.parquet", "out.jsonl"), ("in.jsonl", "out.parquet")])
def test_parquet_without_pyarrow_says_what_to_install(server, monkeypatch, source, output):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "llmbatch.rows.readers.parquet", raising=False)
    write(ROWS, source)
    assert "'.[parquet]'" in cli("run", source, "-o", output).expect(2).stderr
    assert server.requests == []


def test_a_batch_file_gives_batch_results_even_from_stored_answers(server):
    bodies = [{"messages": [{"role": "user", "content": text}]} for text in ("Hello", "[[too-long]]")]
    write(
        {"custom_id": f"r{number}", "method": "POST", "url": "/v1/chat/completions", "body": body}
        for number, body in enumerate(bodies)
    )
    run().expect(1)
    run("--output-format", "openai").expect(1)
    good, bad = results()
    assert (good["custom_id"], good["error"], good["response"]["status_code"]) == ("r0", None, 200)
    assert ChatCompletion.model_validate(good["response"]["body"]).choices[0].message.content == answer(
        "Hello"
    )
    assert (bad["custom_id"], bad["response"], bad["error"]["code"]) == (
        "r1",
        None,
        "context_length_exceeded",
    )
    assert server.stats.answered == 1


def test_a_table_from_stdin_is_kept_for_resume(server):
    server.behaviour.credit = 1
    finish(
        start("run", "-", "-o", "out.jsonl", "-t", "Say {{ prompt }}", stdin=subprocess.PIPE), TABLE
    ).expect(3)
    server.behaviour.credit = None
    cli("resume").expect(0)
    assert_answered(f"Say {prompt}" for prompt in PROMPTS)
    assert server.stats.answered == 2


def test_a_template_and_instructions_are_the_same_inline_or_from_files(server):
    template, system = "Rate {{ review_text }}", "You sell {{ model }}s."
    command = ("run", save("in.csv", "Review Text,model,temperature\nFine,Ford,30\n"), "-o", "out.jsonl")
    cli(*command, "--template", template, "--system", system).expect(0)
    save("template.txt", f"{template}\r\n".encode("utf-8-sig"))
    save("system.txt", f"{system}\n")
    cli(*command, "--template", "@template.txt", "--system", "@system.txt").expect(0)
    [request] = server.requests
    turns = [{"role": "system", "content": "You sell Fords."}, {"role": "user", "content": "Rate Fine"}]
    assert request.body == {"model": "gpt-4.1-mini", "messages": turns}


def test_a_missing_field_names_the_row_before_anything_is_sent(server):
    write([{"text": "a"}, {"txet": "b"}])
    assert (
        "line 2: there is no field 'text'; the fields are 'txet'" in run("-t", "{{ text }}").expect(2).stderr
    )
    assert server.requests == []


@pytest.mark.parametrize("name", ["Review Text", "Price ($)", "it's", "리뷰", "none", "in", "row", "2024"])
def test_a_file_with_no_prompt_gets_a_command_that_works(server, name):
    save("my data.csv", f"n,{name}\n1,Rather long words\n")
    advice = cli("run", "my data.csv").expect(2).stderr
    program, *arguments = shlex.split(advice.splitlines()[-1])
    assert program == "llmbatch"
    cli(*arguments).expect(0)
    assert_answered(["Rather long words"], "my data.results.jsonl")


def test_id_field_picks_the_label(server):
    command = ("run", save("in.csv", "id,Ticket No,prompt\n1,007,a\n2,007,b\n"), "-o", "out.jsonl")
    cli(*command, "--id-field", "ticket_no").expect(0)
    assert column("id") == ["007", "007"]
    assert "'Ticket No'" in cli(*command, "--id-field", "ticket").expect(2).stderr


def test_a_row_of_totals_is_answered_and_pointed_out(server):
    save("in.csv", "item,weight\ntea,1\nrice,2\nTotal,3\n")
    ended = cli("run", "in.csv", "-o", "out.jsonl", "-t", "{{ item }}").expect(0)
    assert "Line 4 looks like a row of totals" in ended.stderr
    assert_answered(["tea", "rice", "Total"])


def test_rows_that_leave_the_template_empty_are_answered_and_pointed_out(server):
    write([{"text": "Fine"}, {"text": ""}, {"text": None}])
    assert (
        "In 2 rows, every field that the template uses is empty"
        in run("-t", "Rate: {{ text }}").expect(0).stderr
    )
    assert_answered(["Rate: Fine", "Rate: ", "Rate: "])


def test_embeddings_refuse_attachments_rather_than_drop_them(server):
    write([{"prompt": "A cat", "scan": save("a.png", PNG)}])
    assert "--attach" in run("--endpoint", "embeddings", "--attach", "scan").expect(2).stderr


def test_only_an_attachment_that_changed_is_bought_again(server):
    save("data/a.png", PNG + b"a")
    save("data/b.png", PNG + b"b")
    command = ("run", save("data/in.csv", "scan\na.png\nb.png\n"), "--attach", "scan", "-t", "Read it")
    cli(*command).expect(0)
    save("data/b.png", PNG + b"another")
    cli(*command).expect(0)
    assert column("cached", "data/in.results.jsonl") == [True, False]


def test_no_file_outside_the_inputs_folder_is_sent_until_its_folder_is_named(server):
    save("private/a.png", PNG)
    save("data/in.csv", "scan\n../private/a.png\nlink.png\n")
    Path("data/link.png").symlink_to("../private/a.png")
    command = ("run", "data/in.csv", "--attach", "scan", "-t", "Read it")
    assert cli(*command).expect(2).stderr.count("--attach-dir") == 2
    cli(*command, "--skip-invalid").expect(1)
    assert server.requests == []
    cli(*command, "--attach-dir", "private").expect(0)
    assert len(server.requests) == 2
