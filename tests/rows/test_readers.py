import csv
import gzip
import io
import json
import os
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmbatch.errors import UsageError
from llmbatch.rows.readers import array, cells, open_input, textfile
from llmbatch.rows.records import Fault, Record, parse_fields

ROWS = [{"id": "007", "prompt": "Café, “ok”"}, {"id": "8", "prompt": 'two\nlines "q"'}]
CSV = 'id,prompt\n007,"Café, “ok”"\n8,"two\nlines ""q"""\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CLEAN = {
    "csv": CSV,
    "tsv": 'id\tprompt\n007\tCafé, “ok”\n8\t"two\nlines ""q"""\n',
    "jsonl": JSONL,
    "json": json.dumps(ROWS, indent=2, ensure_ascii=False),
}
SAVED_AS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no last line break": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    """The fields of each record, with a Fault in place of a bad one."""

    def read(name, content, wanted=("prompt",), **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        items = list(open_input(path, wanted=wanted, **options).records)
        for item in items:
            if isinstance(item, Record):
                assert parse_fields(item.json) == item.fields
                assert json.loads(item.json, parse_constant=pytest.fail) == item.fields
                assert len(item.json.splitlines()) == 1
        return [item.fields if isinstance(item, Record) else item for item in items]

    return read


@pytest.fixture
def small_limit(monkeypatch):
    for module in (textfile, cells, array):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(textfile, "_PIECE", 4096)
    monkeypatch.setattr(textfile, "_BLOCK", 4096)


def prompts(*texts):
    return [{"prompt": text} for text in texts]


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("format", CLEAN)
def test_a_file_reads_the_same_however_it_was_saved_or_named(read, format, saved_as):
    content = SAVED_AS[saved_as](CLEAN[format])
    assert read(f"in.{format}", content) == ROWS
    assert read("stdin", content) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "Export of May\n\n" + CSV,
        "Export of May,\n,\n" + CSV,
        "Exported,2024-05-01\n\n" + CSV,
        "# by me, today\n" + CSV,
        "Prompt\n" + CSV,
        "```csv\n" + CSV + "```\n",
        CSV + "id,prompt\n",
        'id;prompt\n007;Café, “ok”\n8;"two\nlines ""q"""\n',
        'sep=:\nid:prompt\n007:Café, “ok”\n8:"two\nlines ""q"""\n',
        'id, prompt\n007, "Café, “ok”"\n8, "two\nlines ""q"""\n',
        'id,prompt,,\n007,"Café, “ok”",,\n,,,\n8,"two\nlines ""q""",,\n',
        'id,prompt\n007,"Café, “ok”",\n8,"two\nlines ""q""",\n',
    ],
)
def test_tables_as_people_lay_them_out(read, content):
    assert read("in.csv", content) == ROWS


def test_a_table_tells_its_columns_and_where_each_record_starts(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text('Title\n\n Text ;n\n"a\nb";1\nc;2\n')
    source = open_input(path)
    assert (source.tabular, source.columns, source.delimiter) == (True, [" Text ", "n"], ";")
    assert [record.line for record in source.records] == [4, 6]


def test_a_cell_that_equals_a_wanted_name_is_not_the_header(read):
    assert read("in.csv", "name,kind\na,prompt\nb,c\n")[0] == {"name": "a", "kind": "prompt"}


def test_with_no_hint_no_row_of_data_is_taken_for_the_header(read):
    assert len(read("in.csv", "a,b,\n1,2,3\n\n4,5,6\n7,8,9\n", wanted=())) == 3


@pytest.mark.parametrize(
    ("above", "below", "doubts"),
    [
        ("", "", []),
        ("", 'Total,"$1,200.50"\n,\n', ["Line 5 looks like a row of totals"]),
        (",kg\n", "", ["Line 2 looks like a row of units"]),
        ("salt,\n", "Total,recall\n", []),
    ],
)
def test_a_row_of_units_or_totals_is_kept_and_pointed_out(tmp_path, above, below, doubts):
    path = tmp_path / "in.csv"
    path.write_text(f"item,weight\n{above}tea,1\nrice,2.5\noil,3\n{below}")
    source = open_input(path)
    assert len(list(source.records)) == 3 + bool(above) + bool(below)
    assert [doubt.partition(".")[0] for doubt in source.doubts] == doubts


def test_one_column_keeps_its_commas_and_quotes(read):
    content = 'prompt\nHello, world\n"Quoted, too"\n"Hi" she said; twice\n'
    assert read("in.csv", content) == prompts("Hello, world", "Quoted, too", '"Hi" she said; twice')


def test_unnamed_and_repeated_columns_lose_nothing(read):
    assert read("in.csv", ",prompt,note,note,\n0,a,b,c,d\n") == [
        {"column_1": "0", "prompt": "a", "note": "b", "note_2": "c", "column_5": "d"}
    ]


@pytest.mark.parametrize("row", ["2,Hello, world,x", "2,Hello, world,", "2,short", '2,"Hi" there,x'])
def test_a_bad_row_is_a_fault_and_reading_goes_on(read, row):
    first, fault, last = read("in.csv", f"id,prompt,note\n1,a,x\n{row}\n3,c,x\n")
    assert (first["id"], fault.line, last["id"]) == ("1", 3, "3")
    assert "quote" in fault.message


def test_tsv_without_quoting_keeps_its_quotes_and_never_joins_rows(read):
    first, joined = read("in.tsv", 'prompt\tn\n"Great" film\t1\n"Open\t2\nsize 5"\t3\n')
    assert first == {"prompt": '"Great" film', "n": "1"}
    assert joined.line == 3


@given(
    st.lists(st.sampled_from(['"', '""', ",", "\n", " ", "a", '","', ',"b\n",']), max_size=20), st.booleans()
)
def test_cells_are_split_as_the_csv_module_splits_them_wherever_the_blocks_end(blocks, spaced):
    text = "".join(blocks) + "\n"
    try:
        expected = [
            row or [""] for row in csv.reader(io.StringIO(text), strict=True, skipinitialspace=spaced)
        ]
    except csv.Error:
        expected = None
    try:
        found = [row for _, _, row in cells.split_rows(blocks, cells.Dialect(",", spaced))]
    except cells.LostTrack:
        found = [None]
    assert (None if None in found else found) == expected


def test_a_very_long_cell(read):
    text = "word " * 500_000
    assert read("in.csv", f'id,prompt\n1,"{text}"\n') == [{"id": "1", "prompt": text}]


def test_flags_settle_what_a_file_leaves_open(read):
    assert read("in.csv", CSV.encode("cp1252"), encoding="cp1252") == ROWS
    assert read("in.jsonl", JSONL.encode("cp1252"), encoding="cp1252") == ROWS
    assert read("in.csv", CSV.encode("utf-8-sig"), encoding="utf8") == ROWS
    assert read("in.dat", "id~prompt\n1~a\n", delimiter="~") == [{"id": "1", "prompt": "a"}]
    assert read("in.txt", "a,b\nc,d\n", format="text") == prompts("a,b", "c,d")


@pytest.mark.parametrize("name", ["in.txt", "stdin"])
@pytest.mark.parametrize(
    "lines",
    [["Hello, world", "Well, hello"], ["Is 1,000 big?", "Is 2,000 big?"], ["[INST] hi", '"Open', "{x}"]],
)
def test_prose_is_a_prompt_a_line(read, name, lines):
    assert read(name, "\n\n".join(lines)) == prompts(*lines)


def test_json_is_told_apart_by_its_content(read):
    assert read("in.json", JSONL) == ROWS
    assert read("in.csv", JSONL) == ROWS
    assert read("in.jsonl", json.dumps(ROWS)) == ROWS
    assert read("in.jsonl", "".join(json.dumps(row, indent=2) for row in ROWS)) == ROWS
    assert read("in.json", '["a", "b"]') == prompts("a", "b")
    assert read("stdin", "broken\n" + JSONL)[1:] == ROWS


@pytest.mark.parametrize("name", ["in.jsonl", "in.json", "in.csv", "in.txt", "stdin"])
def test_an_empty_file_has_no_records(read, name):
    assert read(name, "") == []


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_unusual_json_values_are_exact(read, layout):
    line = r'{"id": 123456789012345678901234567890, "text": "\ud83d", "x": [NaN, 1e999, 1e30]}'
    assert read("in.json", layout.format(line)) == [
        {"id": 123456789012345678901234567890, "text": "\ud83d", "x": [None, None, 1e30]}
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "a"', "not valid JSON"),
        (b"[1, 2]", "not an object"),
        (b'"text"', "not an object"),
        (b'{"prompt": "caf\xe9"}', "--encoding"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", "200 levels"),
        (b'{"a":' + b"[" * 50_000, "200 levels"),
        (b'{"a":' + b"9" * 5000 + b"}", "digits"),
        (b'{"a":"' + b"x" * 200_000 + b'"}', "64 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_json_line_is_a_fault_and_reading_goes_on(read, small_limit, line, cause):
    fault, *rest = read("in.jsonl", line + b"\n" + JSONL.encode())
    assert isinstance(fault, Fault)
    assert (fault.line, rest) == (1, ROWS)
    assert cause in fault.message


def test_an_array_is_parsed_across_any_boundary(read, monkeypatch):
    rows = [{"n": -1.5e10 * n, "ok": True, "text": "é😀\\" * n} for n in range(60)]
    monkeypatch.setattr(array, "_CHUNK", 1)
    for size in (3, 7, 50):
        monkeypatch.setattr(textfile, "_PIECE", size)
        assert read("in.json", json.dumps(rows), format="json") == rows


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("in.csv", 'id,prompt\n1,a\n2,"open\n3,c\n', {}, "line 3: a quote opens here and is never closed"),
        ("in.csv", 'id,prompt\n1,"open\n2,"b"\n', {}, "line 2: a quote opens here"),
        ("in.csv", 'id,prompt\n1,"open\n' + "2,b\n" * 30_000, {}, "line 2: .*64 MB"),
        ("in.csv", b"id,prompt\n" + b"1,a\n" * 20_000 + b"2,caf\xe9\n", {}, "line 20002: .*--encoding"),
        ("in.csv", "prompt,prompt\na,b\n", {}, "Two columns"),
        ("in.csv", b"PK\x03\x04...", {}, "Excel"),
        ("in.csv", CSV, {"encoding": "klingon"}, "--encoding klingon"),
        ("in.csv", CSV, {"delimiter": ";;"}, "--delimiter"),
        ("in.csv", CSV, {"format": "xml"}, "--input-format xml"),
        ("in.txt", "name,city\nAda,London\n", {}, "--input-format csv"),
        ("in.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-12], {}, "cut short"),
        ("in.json", '[\n{"a": 1},\n{"a": 2}\n', {}, "closing ]"),
        ("in.json", '[\n{"a": 1},\n{"a": oops}]', {}, "line 3: it is not valid JSON"),
        ("in.json", '[{"a": "' + "x" * 300_000 + '"}]', {}, "64 MB"),
        ("in.parquet", "not parquet", {}, "as Parquet"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_of_the_whole_file_names_its_cause(read, small_limit, name, content, options, message):
    with pytest.raises(UsageError, match=message):
        read(name, content, **options)


def test_a_path_that_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), (".", "is a folder"), ("pipe", "give -")]:
        with pytest.raises(UsageError, match=message):
            open_input(tmp_path / name)


def test_parquet_values_become_json(tmp_path):
    table = {
        "prompt": ["a", None],
        "day": [date(2024, 5, 1), None],
        "at": pa.array([1_000_000_001, None], pa.timestamp("ns")),
        "price": [Decimal("1.10"), None],
        "score": pa.array([0.1, float("nan")], pa.float32()),
        "tags": [["x"], None],
    }
    pq.write_table(pa.table(table), tmp_path / "stdin")
    source = open_input(tmp_path / "stdin")
    assert (source.tabular, source.columns) == (True, list(table))
    assert [list(record.fields.values()) for record in source.records] == [
        ["a", "2024-05-01", "1970-01-01T00:00:01", "1.10", 0.1, ["x"]],
        [None] * 6,
    ]
