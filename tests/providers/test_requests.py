"""Whole jobs over each wire format. The `server` fixture checks every request against the SDK's type."""

import base64
import json
from pathlib import Path

import anthropic
import pytest
from support import SAMPLES, assert_answered, column, results, run, texts, write

from llmbatch.providers.wires import WIRES
from llmbatch.simulator import structured, vector

each_conversation = pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])
SCHEMA = SAMPLES / "review.schema.json"
HELLO = [{"role": "user", "content": "Hello"}]
PNG, PDF = b"\x89PNG\r\n\x1a\n picture", b"%PDF-1.7 paper"


@pytest.mark.parametrize(
    "change",
    [{"cap": 1}, {"model": 4}, {"messages": [{"role": "user"}]}, {"messages": [HELLO[0] | {"role": "me"}]}],
)
def test_the_check_against_the_sdk_can_fail(sdk_takes, change):
    body = {"model": "any", "messages": HELLO}
    assert sdk_takes("/v1/chat/completions", body)
    assert not sdk_takes("/v1/chat/completions", body | change)


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_a_row_may_set_what_the_sdk_may(request_fields, wire):
    streaming = {"stream", "stream_options", "background", "background_options"}
    headers = {"user_profile_id", "workspace_id"}
    named_like_data = {"metadata", "prompt", "system", "image"}
    theirs = request_fields(f"/v1{wire.path}") - streaming - headers - named_like_data - {wire.content_field}
    assert theirs <= wire.parameters
    assert wire.parameters - theirs <= {*wire.cap_fields, "temperature", "top_p", "top_k"}


@each_conversation
@pytest.mark.parametrize("pack", [1, 4])
def test_every_row_is_answered_through_faults_at_the_billed_cost(server, brisk, endpoint, pack):
    server.behaviour.faults = 0.3
    prompts = write(texts(40))
    run("--endpoint", endpoint, "--pack", pack, "--system", "Be brief.", "--max-tokens", 30).expect(0)
    assert_answered(prompts)
    assert server.stats.faults > 0
    assert server.stats.repeats == 0
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)
    assert {request.path for request in server.requests} == {f"/v1{WIRES[endpoint].path}"}


def test_embeddings_come_back_on_their_own_rows_through_faults(server, brisk):
    server.script = lambda request: setattr(server.behaviour, "faults", float(len(server.requests) < 3))
    prompts = write(texts(40))
    run("--endpoint", "embeddings", "--param", "dimensions=4", "--temperature", 1).expect(0)
    assert column("output") == [vector(text, 4) for text in prompts]
    assert server.stats.faults == 2
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)


@each_conversation
def test_each_way_of_ending_has_its_status(server, endpoint):
    write(["Fine", "[[long]]", "[[refuse]]", "[[too-long]]"])
    run("--endpoint", endpoint, "--max-tokens", 20).expect(1)
    assert column("status") == ["ok", "truncated", "refused", "error"]
    assert len(server.requests) == 4


@each_conversation
@pytest.mark.parametrize("pack", [1, 3])
def test_a_schema_gives_parsed_answers(server, endpoint, pack):
    prompts = write(texts(6))
    run("--endpoint", endpoint, "--pack", pack, "--schema", SCHEMA).expect(0)
    assert column("output") == [structured(text, json.loads(SCHEMA.read_text())) for text in prompts]
    assert len(server.requests) == 6 // pack


@each_conversation
@pytest.mark.parametrize("schemas", ["ignore", "reject"])
def test_no_unfit_answer_is_ok_where_the_server_keeps_to_no_schema(server, endpoint, schemas):
    server.behaviour.schemas = schemas
    write(texts(2))
    run("--endpoint", endpoint, "--choices", "yes,no").expect(1)
    assert column("status") == ["invalid"] * 2


def test_anthropic_gets_a_schema_that_its_sdk_would_leave_alone(bodies):
    properties = {
        "minimum": {"type": "integer", "minimum": 500, "maximum": 505, "description": "A price"},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "minItems": 3},
        "day": {"oneOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
        "size": {"type": ["string", "null"], "enum": ["S", "L", None]},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "$defs": {"tag": {"type": "string", "maxLength": 5}},
    }
    Path("schema.json").write_text(json.dumps(schema))
    write(texts(1))
    run("--endpoint", "messages", "--schema", "schema.json").expect(0)
    [body] = bodies()
    sent = body["output_config"]["format"]["schema"]
    assert anthropic.transform_schema(sent) == sent
    assert sent["properties"]["minimum"]["description"] == 'A price\n{"minimum":500,"maximum":505}'


@each_conversation
def test_images_and_pdfs_are_sent_before_the_prompt(bodies, endpoint):
    Path("a.png").write_bytes(PNG)
    Path("b.pdf").write_bytes(PDF)
    url = "http://127.0.0.1:9/c.jpg"
    write([{"prompt": "Compare", "files": ["a.png", "b.pdf", url]}])
    run("--endpoint", endpoint, "--attach", "files").expect(0)
    assert_answered(["Compare"])
    [turn] = bodies()[0][WIRES[endpoint].content_field]
    wanted = [base64.b64encode(PNG).decode(), base64.b64encode(PDF).decode(), url, "Compare"]
    assert all(text in str(part) for text, part in zip(wanted, turn["content"], strict=True))


@pytest.mark.parametrize(("endpoint", "status"), [("chat", "error"), ("responses", "ok"), ("messages", "ok")])
def test_a_pdf_by_url_goes_where_the_api_takes_one(server, endpoint, status):
    write([{"prompt": "Sum up", "file": "http://127.0.0.1:9/b.pdf"}])
    run("--endpoint", endpoint, "--attach", "file", "--skip-invalid").expect(0, 1)
    assert column("status") == [status]


@pytest.mark.parametrize(
    ("endpoint", "sent_as"), [("responses", "max_output_tokens"), ("messages", "max_tokens")]
)
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_row_written_for_chat_keeps_its_cap_and_instructions(bodies, endpoint, sent_as, name):
    write([{"messages": [{"role": "developer", "content": "Be brief."}, *HELLO], name: 21}])
    run("--endpoint", endpoint).expect(0)
    [body] = bodies()
    assert body[sent_as] == 21
    assert WIRES[endpoint].system(body) == "Be brief."


@pytest.mark.parametrize(("role", "code"), [("User", 2), ("user ", 2), (None, 2), ("document", 0)])
def test_a_misspelled_role_is_a_bad_row(server, role, code):
    write([{"messages": [{"role": role, "content": "Read this."}, *HELLO]}])
    run().expect(code)
    assert len(server.requests) == (code == 0)
    server.requests.clear()  # The SDK knows only OpenAI's roles.


def test_the_system_flag_replaces_a_rows_instructions(bodies):
    write([{"input": "Hello", "instructions": "Be long."}])
    run("--endpoint", "responses").expect(0)
    run("--endpoint", "responses", "--system", "Be brief.").expect(0)
    own, replaced = bodies()
    assert (own["instructions"], own["input"]) == ("Be long.", HELLO)
    assert "instructions" not in replaced
    assert replaced["input"] == [{"role": "system", "content": "Be brief."}, *HELLO]


def test_a_pack_keeps_its_rows_instructions(bodies):
    write({"input": text, "instructions": "Be brief."} for text in texts(3))
    run("--endpoint", "responses", "--pack", 3).expect(0)
    [body] = bodies()
    assert body["input"][0]["content"].startswith("Be brief.")


def test_batch_lines_name_their_own_endpoints(server):
    turns = [{"role": "system", "content": "Also this."}, *HELLO]
    lines = {
        "/v1/chat/completions": {"messages": HELLO},
        "/v1/responses": {"input": "Hello"},
        "/v1/messages": {"system": "This.", "messages": turns, "max_tokens": 20},
        "/v1/embeddings": {"input": "Hello"},
    }
    write({"custom_id": url, "url": url, "body": body} for url, body in lines.items())
    run().expect(0)
    sent = {request.path: request.body for request in server.requests}
    assert [result["id"] for result in results()] == list(lines)
    assert sent.keys() == lines.keys()
    assert (sent["/v1/messages"]["system"], sent["/v1/messages"]["messages"]) == ("This.", turns)
