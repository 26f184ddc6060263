import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from llmbatch.errors import UsageError
from llmbatch.jsonio import dumps
from llmbatch.rows.readers import open_input
from llmbatch.rows.writers import OUTPUT_FORMATS, holds_results, open_writer, output_format, parquet

FAILED = {
    "status": "error",
    "output": None,
    "error": {"code": "bad_request", "message": "No."},
    "usage": None,
    "cost_usd": None,
    "input": None,
    "raw": None,
}


def result(**changes):
    return {
        "id": 1,
        "status": "ok",
        "output": "positive",
        "error": None,
        "model": "gpt-4.1-mini",
        "finish_reason": "stop",
        "usage": {"input_tokens": 61, "output_tokens": 2},
        "cost_usd": 0.0000276,
        "cached": False,
        "input": {"text": "Good"},
    } | changes


@pytest.fixture
def write(tmp_path):
    def write(format, results, columns=("text",), answer_fields=(), sampled=False):
        path = tmp_path / f"out.{format}"
        with path.open("wb") as file:
            writer = open_writer(format, file, columns=columns, answer_fields=answer_fields, sampled=sampled)
            for each in results:
                writer.write([dumps(each) + b"\n"])
            writer.close()
            assert not file.closed
        return path

    return write


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_the_input_then_the_answer_then_the_details(write):
    path = write("csv", [result(sample=2, logprobs=[-0.5]), result(**FAILED)], sampled=True)
    ok, failed = table(path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbftext,llm_output,llm_status,")
    assert ok == {
        "text": "Good",
        "llm_output": "positive",
        "llm_status": "ok",
        "llm_error": "",
        "llm_id": "1",
        "llm_sample": "2",
        "llm_model": "gpt-4.1-mini",
        "llm_finish_reason": "stop",
        "llm_input_tokens": "61",
        "llm_output_tokens": "2",
        "llm_cost_usd": "2.76e-05",
        "llm_cached": "false",
        "llm_extra": '{"logprobs": [-0.5]}',
    }
    assert [failed[name] for name in ("llm_error", "llm_cost_usd", "llm_extra")] == [
        "bad_request: No.",
        "",
        "",
    ]


@pytest.mark.parametrize("format", ["csv", "tsv", "parquet"])
def test_input_cells_come_back_untouched(write, format):
    record = {"n": "007", "Text ": '=1+1, "é"\n\t😀', "id": "123456789012345678901234"}
    (read,) = open_input(write(format, [result(input=record)], columns=list(record))).records
    assert list(read.fields.items())[:3] == list(record.items())


@pytest.mark.parametrize(
    ("output", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1+1", "@SUM(A1)", "\t1", " \n=1", "- item")),
        (-1.5, "-1.5"),
        ("-3", "-3"),
        ("a=b", "a=b"),
        ("\ud83d", "\\ud83d"),
    ],
)
def test_model_text_is_never_a_formula(write, output, cell):
    plain, field = table(
        write("csv", [result(output=output), result(output={"a": output})], answer_fields=["a"])
    )
    assert plain["llm_output"] == field["llm_a"] == cell


def test_clashing_names_lose_nothing(write):
    earlier = {"llm_output": "old", "llm_status": "truncated"}
    answer = {"status": "open", "output_status": "b", "topic": "c"}
    (row,) = table(write("csv", [result(input=earlier, output=answer)], list(earlier), list(answer)))
    assert list(row.values())[:7] == ["old", "truncated", json.dumps(answer), "open", "b", "c", "ok"]
    assert list(row)[2:4] == ["llm2_output", "llm2_output_status"]


def test_parquet_types_fit_every_row(write, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1)
    inputs = [
        {"n": 2**60, "x": 1, "mixed": 1, "late": None, "long": 10**30},
        {"n": 2, "x": 0.5, "mixed": {"a": "\ud83d"}, "late": True, "long": 1},
    ]
    results = [result(**FAILED), *(result(input=each, output=[0.5, 1]) for each in inputs)]
    file = pq.ParquetFile(write("parquet", results, columns=list(inputs[0])))
    read = file.read()
    assert file.num_row_groups == 3
    assert read.schema.field("llm_output").type.value_type == pa.float32()
    assert read.select(range(6)).to_pydict() == {
        "n": [None, 2**60, 2],
        "x": [None, 1.0, 0.5],
        "mixed": [None, "1", '{"a": "\\ud83d"}'],
        "late": [None, None, True],
        "long": [None, str(10**30), "1"],
        "llm_output": [None, [0.5, 1.0], [0.5, 1.0]],
    }


def test_openai_lines_have_a_response_or_an_error(write):
    path = write("openai", [result(raw={"choices": []}), result(id="b", **FAILED)])
    ok, failed = map(json.loads, path.read_text().splitlines())
    assert list(ok) == ["id", "custom_id", "response", "error"]
    assert (ok["custom_id"], ok["error"]) == ("1", None)
    assert ok["response"] == {"status_code": 200, "request_id": ok["id"], "body": {"choices": []}}
    assert (failed["custom_id"], failed["response"], failed["error"]) == ("b", None, FAILED["error"])
    assert ok["id"] != failed["id"]


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
@pytest.mark.parametrize("count", [0, 2])
def test_results_are_recognised(write, format, count):
    assert holds_results(write(format, [result()] * count))


def test_other_files_are_not_taken_for_results(tmp_path):
    path = tmp_path / "file"
    for content in (
        b'{"id": 1, "status": "ok", "prompt": "a"}\n',
        b'{"id": "batch_req_1", "custom_id": "a", "response": null, "error": null}\n',
        b"text,llm_output,llm_cost_usd,llm_cached,llm_extra,my notes\r\n",
        b"{\xff",
        b"PAR1",
    ):
        path.write_bytes(content)
        assert not holds_results(path)
    pq.write_table(pa.table({"llm_output": ["a"]}), path)
    assert not holds_results(path)
    assert not holds_results(tmp_path)


def test_the_output_format_follows_the_flag_then_the_suffix(tmp_path):
    assert output_format(None, None) == output_format(tmp_path / "out.txt", None) == "jsonl"
    assert output_format(tmp_path / "out.CSV", None) == "csv"
    assert output_format(tmp_path / "out.jsonl", "openai") == "openai"
    for name, named in [("out.xlsx", None), ("out.csv.gz", "csv"), ("out", "xml")]:
        with pytest.raises(UsageError):
            output_format(tmp_path / name, named)
