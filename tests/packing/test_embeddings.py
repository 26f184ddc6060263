"""Embeddings travel together with no flag. The simulator returns every reply's vectors shuffled."""

from array import array
from pathlib import Path

import pytest
from support import cli, column, query, results, run, texts, write

import llmbatch
from llmbatch.simulator import vector

EMBED = ("--endpoint", "embeddings")


def sizes(server):
    inputs = (request.body["input"] for request in server.requests)
    return sorted((1 if isinstance(given, str) else len(given) for given in inputs), reverse=True)


def rewriting(server, rewrite):
    def script(request):
        reply = server.respond(request)
        reply.body["data"] = rewrite(sorted(reply.body["data"], key=lambda item: item["index"]))
        return reply

    server.script = script


def test_rows_are_batched_by_default_and_matched_by_index(server):
    inputs = texts(600)
    write({"model": "text-embedding-3-small", "input": text} for text in inputs)
    run().expect(0)
    assert sizes(server) == [256, 256, 88]
    assert column("output") == list(map(vector, inputs))
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)


def test_a_column_is_embedded_with_a_template(server):
    Path("in.csv").write_text("title,body\nOne,First text\nTwo,Second text\n")
    cli("run", "in.csv", "-o", "out.jsonl", *EMBED, "--template", "{{ body }}").expect(0)
    assert column("output") == [vector("First text"), vector("Second text")]


def test_a_request_stays_within_the_count_limit(server):
    write(texts(2100))
    run(*EMBED, "--pack", 5000).expect(0)
    assert sizes(server) == [2048, 52]


def test_a_request_stays_within_the_token_limit_even_at_a_token_a_byte(server):
    inputs = write(text + "é" * 4000 for text in texts(100))
    run(*EMBED).expect(0)
    assert 100_000 < max(len(request.content) for request in server.requests) < 300_000
    assert column("output") == list(map(vector, inputs))


def test_a_bad_input_costs_only_itself(server):
    inputs = texts(256)
    inputs[100] = "word " * 9000
    write(inputs)
    run(*EMBED).expect(1)
    assert column("output") == [None if text == inputs[100] else vector(text) for text in inputs]
    assert results()[100]["error"]["code"] == "context_length_exceeded"
    assert server.stats.answered == 255
    assert len(server.requests) <= 1 + 2 * 8 + 2


def renumbered(data, start=0):
    return [item | {"index": index} for index, item in enumerate(data, start)]


@pytest.mark.parametrize(
    "mangle",
    [
        pytest.param(lambda data: data[:2] + data[3:], id="omits one"),
        pytest.param(lambda data: renumbered(data[1:]), id="skips and renumbers"),
        pytest.param(lambda data: renumbered(data, 1), id="counts from 1"),
        pytest.param(lambda data: [item | {"index": 0} for item in data], id="repeats an index"),
        pytest.param(lambda data: [data[0] | {"embedding": []}, *data[1:]], id="has an empty vector"),
    ],
)
def test_no_vector_lands_on_another_row_when_a_reply(server, mangle):
    inputs = write(texts(8))
    rewriting(server, lambda data: mangle(data) if len(data) > 3 else data)
    run(*EMBED).expect(0)
    assert column("output") == list(map(vector, inputs))


def test_vectors_are_stored_as_float32_and_read_back_the_same(server):
    numbers = [0.1, -1 / 3, 1e-8]
    rewriting(server, lambda data: [item | {"embedding": numbers} for item in data])
    write(texts(2))
    for cached in (False, True):
        run(*EMBED).expect(0)
        assert column("output") == [array("f", numbers).tolist()] * 2
        assert column("cached") == [cached] * 2
    assert query("SELECT length(vector), reply FROM answers") == [(4 * len(numbers), None)] * 2


def test_the_batch_size_is_no_part_of_the_key_and_identical_rows_share(server):
    write(texts(5) * 2)
    run(*EMBED).expect(0)
    run(*EMBED, "--pack", 2).expect(0)
    assert server.stats.answered == 5


def test_rows_with_other_dimensions_or_a_list_of_inputs_go_apart(server):
    rows = [{"input": "a"}, {"input": "b", "dimensions": 3}, {"input": ["c", "d"]}, {"input": "e"}]
    outputs = [result["output"] for result in llmbatch.stream(rows, endpoint="embeddings")]
    assert outputs == [vector("a"), vector("b", 3), [vector("c"), vector("d")], vector("e")]


def test_the_raw_reply_to_a_list_of_inputs_has_its_usage(server):
    (result,) = llmbatch.stream([{"input": ["c", "d"]}], endpoint="embeddings", raw=True)
    assert result["raw"]["usage"]["prompt_tokens"] == server.stats.input_tokens
