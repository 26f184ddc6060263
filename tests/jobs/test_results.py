"""The result object, and the file that results go to."""

import os
from pathlib import Path

import pytest
from support import RUN, assert_answered, cli, column, finish, results, run, start, texts, write

from llmbatch.simulator import answer

KEYS = {"id", "status", "output", "error", "model", "finish_reason", "usage", "cost_usd", "cached", "input"}


def altering(server, **choice):
    def script(request):
        reply = server.respond(request)
        reply.body["choices"][0] |= choice
        return reply

    server.script = script


def test_a_result(server):
    write([{"id": "a1", "prompt": "Good?"}])
    assert run().expect(0).stdout == ""
    billed = server.stats
    assert results() == [
        {
            "id": "a1",
            "status": "ok",
            "output": answer("Good?"),
            "error": None,
            "model": "gpt-4.1-mini",
            "finish_reason": "stop",
            "usage": {"input_tokens": billed.input_tokens, "output_tokens": billed.output_tokens},
            "cost_usd": pytest.approx(billed.billed_usd),
            "cached": False,
            "input": {"id": "a1", "prompt": "Good?"},
        }
    ]


def test_results_are_in_order_when_early_rows_answer_last_and_one_is_rejected(server):
    prompts = write(["0", "1", "2 [[too-long]]", *map(str, range(3, 12))])

    def script(request):
        reply = server.respond(request)
        reply.delay = (12 - int(request.text.split()[0])) * 0.005
        return reply

    server.script = script
    run().expect(1)
    assert column("output") == [None if "[[" in text else answer(text) for text in prompts]
    assert results()[2]["error"]["code"] == "context_length_exceeded"
    assert server.stats.requests == 12


def test_every_line_has_every_key(server):
    write(["fine", "[[long]]", "[[refuse]]", "[[too-long]]", {}])
    run("--max-tokens", 50, "--skip-invalid").expect(1)
    assert column("status") == ["ok", "truncated", "refused", "error", "error"]
    assert all(result.keys() == KEYS for result in results())
    assert all(error.keys() == {"code", "message"} for error in column("error")[1:])


@pytest.mark.parametrize(
    ("choice", "status"),
    [
        ({"finish_reason": "length"}, "truncated"),
        ({"finish_reason": "length", "message": {"content": None}}, "truncated"),
        ({"finish_reason": "content_filter"}, "refused"),
        ({"message": {"content": None}}, "refused"),
    ],
)
def test_a_false_success_has_its_own_status_and_is_not_bought_again(server, choice, status):
    write(["Hello"])
    altering(server, **choice)
    for command in (RUN, ["resume"], RUN):
        cli(*command).expect(1)
        assert column("status") == [status]
    assert server.stats.requests == 1


def test_tool_calls_log_probabilities_and_further_choices_are_kept(server):
    calls = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    write([{"prompt": "Hello", "n": 2}])
    altering(server, message={"content": None, "tool_calls": calls}, logprobs={"content": []})
    run().expect(0)
    (result,) = results()
    assert (result["tool_calls"], result["logprobs"], len(result["choices"])) == (calls, {"content": []}, 2)


def test_raw_adds_the_reply_even_to_a_stored_answer(server):
    write(["Hello", "[[too-long]]"])
    run().expect(1)
    run("--raw").expect(1)
    assert column("raw")[0]["choices"][0]["message"]["content"] == answer("Hello")
    assert column("raw")[1] is None
    assert server.stats.answered == 1


def test_keep_trims_the_input(server):
    write([{"prompt": "Hello", "sku": 7, "note": "x"}])
    run("--keep", "sku").expect(0)
    assert column("input") == [{"sku": 7}]
    assert "'skew'" in run("--keep", "skew").expect(2).stderr


def test_the_default_output_is_beside_the_input(server):
    Path("data").mkdir()
    write(["Hello"], "data/my.prompts.jsonl")
    cli("run", "data/my.prompts.jsonl").expect(0)
    assert_answered(["Hello"], "data/my.prompts.results.jsonl")
    assert len(list(Path("data").iterdir())) == 2


def test_earlier_results_move_aside_and_the_output_appears_only_when_whole(server):
    old = write(["old"])
    run().expect(0)
    new, seen = write(texts(5)), []
    server.script = lambda _: seen.append(sorted(path.name for path in Path().glob("out*")))
    run().expect(0)
    assert seen == [["out.jsonl.partial", "out.jsonl.previous"]] * 5
    assert_answered(old, "out.jsonl.previous")
    assert_answered(new)
    assert not Path("out.jsonl.partial").exists()


def test_after_a_stop_the_partial_file_holds_every_answered_row_past_any_gap(server, brisk):
    prompts = write(["[[poison]]", *texts(20)])
    server.behaviour.credit = 7
    assert "out.jsonl.partial" in run("--max-attempts", 1000).expect(3).stderr
    assert not Path("out.jsonl").exists()
    kept = results("out.jsonl.partial")
    assert len(kept) == 7
    assert all(result["output"] == answer(prompts[result["id"] - 1]) for result in kept)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_overwritten(server, link):
    write(["Hello"])
    before = Path("in.jsonl").read_bytes()
    if link:
        link("in.jsonl", "alias")
    ended = cli("run", "in.jsonl", "-o", "alias" if link else "./in.jsonl", "--force")
    assert "overwrite the input" in ended.expect(2).stderr
    assert Path("in.jsonl").read_bytes() == before


def test_a_file_that_holds_no_results_is_replaced_only_by_force(server):
    write(["Hello"])
    for name in ("out.jsonl", "out.jsonl.lock"):
        Path(name).write_text("my thesis")
    assert "--force" in run().expect(2).stderr
    assert not server.requests
    run("--force").expect(0)
    assert Path("out.jsonl.previous").read_text() == Path("out.jsonl.lock").read_text() == "my thesis"
    run().expect(2)


@pytest.mark.parametrize(
    "output", [".", "in.jsonl/out.jsonl", "in.jsonl/a/out.jsonl", "x" * 250, "x" * 300, "\udcff"]
)
def test_an_unwritable_output_is_refused_before_anything_is_sent(server, output):
    write(["Hello"])
    assert len(cli("run", "in.jsonl", "-o", output).expect(2).stderr.splitlines()) == 1
    assert not server.requests


def test_missing_folders_of_the_output_are_made(server):
    write(["Hello"])
    cli("run", "in.jsonl", "-o", "a/b/out.jsonl").expect(0)
    assert_answered(["Hello"], "a/b/out.jsonl")


def test_stdin_goes_to_stdout_and_can_be_resumed(server):
    prompts = write(texts(5))
    server.behaviour.credit = 2
    with Path("in.jsonl").open() as piped:
        stopped = finish(start("run", "-", stdin=piped)).expect(3)
    assert len(stopped.stdout.splitlines()) == 2
    assert "from stdin" in stopped.stderr
    server.behaviour.credit = None
    Path("out.jsonl").write_text(cli("resume").expect(0).stdout)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_a_reader_that_closes_the_pipe_stops_the_job_cleanly(server):
    prompts = write(texts(20))
    reader, writer = os.pipe()
    os.close(reader)
    process = start("run", "in.jsonl", "-o", "-", stdout=writer)
    os.close(writer)
    ended = finish(process).expect(3)
    assert "closed the pipe" in ended.stderr
    assert "Exception" not in ended.stderr
    cli("resume", "-o", "out.jsonl").expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0
