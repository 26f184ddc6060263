"""A setting comes from a flag, the row, the environment or llmbatch.toml, in that order."""

from pathlib import Path

import pytest
from support import cli, run, write

LAYERS = ("flag", "row", "environment", "file")


@pytest.mark.parametrize("strongest", range(4), ids=LAYERS)
def test_the_strongest_source_wins(server, monkeypatch, strongest):
    def values(layer):
        number = LAYERS.index(layer)
        given = {"model": layer, "system": layer, "temperature": number / 4, "max_tokens": 100 + number}
        return given if number >= strongest else {}

    Path("llmbatch.toml").write_text(
        "".join(f"{name} = {value!r}\n" for name, value in values("file").items())
    )
    for name, value in values("environment").items():
        monkeypatch.setenv(f"LLMBATCH_{name.upper()}", str(value))
    write([{"prompt": "Hello"} | values("row")])
    run(*(f"--{name.replace('_', '-')}={value}" for name, value in values("flag").items())).expect(0)

    body = server.requests[0].body
    system, _ = body.pop("messages")
    assert body | {"system": system["content"]} == values(LAYERS[strongest])


def test_a_batch_line_yields_to_flags_alone(server):
    Path("llmbatch.toml").write_text('system = "Be brief."\ntemperature = 1\nmax-tokens = 9\n')
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    write([{"custom_id": "a", "body": body}])
    run("--param", "seed=1").expect(0)
    assert server.requests[0].body == body | {"seed": 1}


def test_an_at_sign_names_a_file(server):
    Path("rules.txt").write_text("Be brief.\n")
    write(["Hello"])
    run("--system", "@rules.txt").expect(0)
    run("--system", "@@rules.txt").expect(0)
    assert [request.body["messages"][0]["content"] for request in server.requests] == [
        "Be brief.",
        "@rules.txt",
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ("--rpm", "0"),
        ("--concurrency", "1.5"),
        ("--timeout", "soon"),
        ("--max-cost", "-1"),
        ("--price", "1"),
        ("--param", "top_k"),
        ("--param", "model=x"),
        ("--base-url", "localhost:9"),
        ("--system", "@missing.txt"),
        ("--template", "no fields"),
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_named(server, flags):
    write(["Hello"])
    assert flags[0] in run(*flags).expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sytem = 'x'", "Did you mean system?"),
        ("rpm = 'many'", "rpm in llmbatch.toml"),
        ("rpm =", "llmbatch.toml"),
    ],
)
def test_a_fault_in_the_file_is_named(text, said):
    write(["Hello"])
    Path("llmbatch.toml").write_text(text)
    assert said in run().expect(2).stderr


def test_a_bad_variable_is_named(monkeypatch):
    write(["Hello"])
    monkeypatch.setenv("LLMBATCH_RPM", "many")
    assert "LLMBATCH_RPM" in run().expect(2).stderr


@pytest.mark.parametrize(("source", "said"), [("missing.jsonl", "no such file"), (".", "folder")])
def test_an_input_that_cannot_be_read(source, said):
    assert said in cli("run", source).expect(2).stderr
