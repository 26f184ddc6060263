"""What is sent for each shape of row, and what becomes of a bad one."""

import random
import shlex
from pathlib import Path

import pytest
from support import assert_answered, cli, column, results, run, write

import llmbatch
from llmbatch.simulator import vector

MODEL = "gpt-4.1-mini"
HELLO = {"role": "user", "content": "Hello"}
BRIEF = {"role": "system", "content": "Be brief."}
BATCH_LINE = {"custom_id": "b1", "method": "POST", "url": "/v1/chat/completions"}


@pytest.mark.parametrize(
    ("row", "flags", "body"),
    [
        ({"prompt": "Hello"}, [], {}),
        ({"prompt": "Hello", "system": "Be brief."}, [], {"messages": [BRIEF, HELLO]}),
        ({"messages": [HELLO], "model": "gpt-4o", "seed": 3}, [], {"model": "gpt-4o", "seed": 3}),
        ({"prompt": "Hello", "id": 1, "custom_id": 2, "metadata": {}, "tenant": "a", "priority": 1}, [], {}),
        ({"prompt": "Hello", "stream": True, "seed": None}, [], {}),
        ({"prompt": "Hello", "params": {"top_k": 5}}, ["--param", "min_p=0.1"], {"top_k": 5, "min_p": 0.1}),
        (BATCH_LINE | {"body": {"messages": [HELLO], "top_k": 5, "stream": True}}, [], {"top_k": 5}),
        ({"word": "Hello", "model": "Golf", "temperature": 31}, ["--template", "{{ word }}"], {}),
    ],
)
def test_the_request_for_each_shape(server, row, flags, body):
    write([row])
    run(*flags).expect(0)
    assert [request.body for request in server.requests] == [{"model": MODEL, "messages": [HELLO]} | body]
    assert column("input") == [row]


def test_a_table_has_only_prompt_system_and_id(server):
    Path("cars.csv").write_text("id,system,prompt,model,temperature\nc7,Be brief.,Hello,Golf,31\n")
    llmbatch.run("cars.csv", output="out.jsonl")
    assert server.requests[0].body == {"model": MODEL, "messages": [BRIEF, HELLO]}
    assert column("id") == ["c7"]


def test_input_is_an_embedding_when_the_model_or_the_endpoint_says_so(server):
    write([{"model": "text-embedding-3-small", "input": "Hello"}])
    run().expect(0)
    assert column("output") == [pytest.approx(vector("Hello"))]
    write([{"model": "bge", "input": "Hello"}])
    run().expect(2)
    run("--endpoint", "embeddings").expect(0)
    assert column("output") == [pytest.approx(vector("Hello"))]


def test_the_users_own_fields_are_named_once_and_never_sent(server):
    write({"prompt": f"Row {n}", "salary": 90_000} for n in range(3))
    assert run().expect(0).stderr.count("salary") == 1
    assert not any(b"salary" in request.content for request in server.requests)


def test_an_id_is_a_label_that_may_repeat_and_defaults_to_the_rows_number(server):
    Path("in.jsonl").write_text(
        '{"id":"x","prompt":"a"}\n\n{"id":"x","prompt":"b"}\n{"prompt":"c"}\n{"id":0,"prompt":"d"}\n'
        '{"id":123456789012345678901234567890,"prompt":"e"}'
    )
    run().expect(0)
    assert column("id") == ["x", "x", 3, 0, 123456789012345678901234567890]
    assert_answered("abcde")


def test_odd_but_legal_text_is_sent_and_stored_unchanged(server):
    odd = [
        '{{x}} {# <b> "q" &',
        "nul \x00 \x1b[2J",
        "lone \ud83d",
        "a\u2028\x85\r\n",
        "🙂 <|endoftext|> \\u0041",
    ]

    def echo(request):
        reply = server.respond(request)
        reply.body["choices"][0]["message"]["content"] = request.text
        return reply

    server.script = echo
    for rows, flags in ((odd, []), ([{"cell": text} for text in odd], ["-t", "{{ cell }}", "--no-cache"])):
        write(rows)
        for _ in ("bought", "replayed"):
            run(*flags).expect(0)
            assert column("output") == odd


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bom_and_crlf_change_nothing(server, encoding):
    for name, text in (("a.jsonl", '{"prompt":"é\\nf"}\r\n'), ("a.csv", 'prompt\r\n"é\r\nf"\r\n')):
        Path(name).write_bytes(text.encode(encoding))
        llmbatch.run(name, output="out.jsonl")
        assert_answered(["é\nf"])
    assert server.stats.requests == 1


BAD_LINES = {
    b'{"prompt": "cut': "not valid JSON",
    b"[1]": "not an object",
    b'{"promt": "x"}': "no field 'prompt'",
    b'{"prompt": " "}': "empty",
    b'{"prompt": "\xff"}': "UTF-8",
    b'{"messages": []}': "at least one message",
    b'{"prompt": "x", "max_tokens": -1}': "above 0",
    b'{"prompt": "x", "model": 5}': "`model`",
    b'{"prompt": "x", "params": []}': "`params`",
    b'{"prompt": "x", "priority": "soon"}': "priority",
    b'{"url": "http://[", "body": {}}': "`url`",
    b'{"prompt": "x", "a": ' + b"[" * 200 + b"]" * 200 + b"}": "200 levels",
    b"[" * 200_000: "200 levels",
}


@pytest.fixture
def bad_lines():
    Path("in.jsonl").write_bytes(b"\n".join([b'{"prompt": "a"}', *BAD_LINES, b'{"prompt": "z"}']))


def test_bad_lines_are_listed_by_number_before_anything_is_sent(server, bad_lines):
    _, *listed, advice = run().expect(2).stderr.splitlines()
    for number, (line, cause) in enumerate(zip(listed, BAD_LINES.values(), strict=True), 2):
        assert line.startswith(f"  line {number}: ")
        assert cause in line
    assert "--skip-invalid" in advice
    assert not server.requests
    assert not list(Path().glob("*out*"))


def test_skip_invalid_turns_them_into_error_results(server, bad_lines):
    run("--skip-invalid").expect(1)
    assert column("status") == ["ok", *["error"] * len(BAD_LINES), "ok"]
    assert results()[1]["error"]["code"] == "invalid_row"
    assert results()[1]["error"]["message"].startswith("Line 2: ")


def test_a_file_of_faults_gives_a_short_list(server):
    Path("in.jsonl").write_text('{"prompt": "a"}\n' + "{oops\n" * 5000)
    lines = run().expect(2).stderr.splitlines()
    assert len(lines) == 23
    assert "at least" in lines[-2]


def test_a_line_past_the_size_limit_is_a_fault_of_that_row(server):
    with Path("in.jsonl").open("wb") as file:
        file.write(b'{"prompt": "a"}\n{"prompt": "')
        file.seek(64 << 20, 1)
        file.write(b'"}\n{"prompt": "b"}\n')
    Path("in.jsonl").write_bytes(Path("in.jsonl").read_bytes().replace(b"\0", b"x"))
    assert "line 2: it is larger than the limit of 64 MB" in run().expect(2).stderr
    run("--skip-invalid").expect(1)
    assert column("status") == ["ok", "error", "ok"]


@pytest.mark.parametrize("field", ["Review Text", "Price ($)", "None", "it's"])
def test_rows_with_no_prompt_get_a_command_to_copy(server, field):
    write([{"stars": 5, field: "Arrived on time."}])
    _, *offered = shlex.split(run().expect(2).stderr.splitlines()[-1])
    cli(*offered).expect(0)
    assert_answered(["Arrived on time."], "in.results.jsonl")


def test_an_empty_input_gives_an_empty_output():
    write([])
    run().expect(0)
    assert results() == []


def test_limit_reads_no_further(server):
    Path("in.jsonl").write_text('{"prompt": "a"}\n{"prompt": "b"}\n{oops')
    run("--limit", 2).expect(0)
    assert_answered("ab")


NAMES = """prompt system messages input model params body url method custom_id id tenant priority max_tokens n
    temperature role content type service_tier response_format stream""".split()
LEAVES = [None, True, 0, 1, -1.5, 10**400, "", "x", "\ud800", "user", "embed", "/v1/embeddings"]
SOUND = [{"prompt": "x"}, {"messages": [HELLO]}, {"model": "embed", "input": "x"}]


def test_no_row_ends_the_run(server, brisk):
    chance = random.Random(0)

    def fields(depth):
        return {chance.choice(NAMES): value(depth) for _ in range(chance.randint(0, 2))}

    def value(depth):
        if not depth or chance.random() < 0.5:
            return chance.choice(LEAVES)
        return chance.choice([fields(depth - 1), [value(depth - 1)], [HELLO | fields(depth - 1)], []])

    bodies = [chance.choice(SOUND) | fields(2) for _ in range(1500)]
    rows = write(body if chance.random() < 0.8 else {"custom_id": "a", "body": body} for body in bodies)
    run("--skip-invalid", "--keep-going", "--max-attempts", 1).expect(1)
    assert column("input") == rows
    assert set(column("status")) == {"ok", "truncated", "error"}
