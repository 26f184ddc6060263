"""--schema and --choices: asked of the server, and checked here."""

import enum
import json
from pathlib import Path
from typing import Literal

import jsonschema
import pydantic
import pytest
from support import cli, column, results, run, texts, write

import llmbatch
from llmbatch.simulator import structured

CHOICES = ("--choices", "positive,neutral,negative")
CHOICE = {"type": "string", "enum": ["positive", "neutral", "negative"]}
STARS = {"type": "integer", "minimum": 1, "maximum": 5}
PACKINGS = pytest.mark.parametrize("pack", [1, 4], ids=["alone", "packed"])


def object_with(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def schema_file(schema):
    Path("schema.json").write_text(schema if isinstance(schema, str) else json.dumps(schema))
    return "--schema", "schema.json"


def replying(server, *contents):
    """The server says these in turn, and then the last again and again."""

    def script(request):
        reply = server.respond(request)
        reply.body["choices"][0]["message"]["content"] = contents[
            min(server.stats.requests, len(contents)) - 1
        ]
        return reply

    server.script = script


def formats(server):
    return [request.body["response_format"]["json_schema"] for request in server.requests]


@PACKINGS
@pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])
def test_choices_give_one_of_the_choices(server, endpoint, pack):
    prompts = write(texts(8))
    run(*CHOICES, "--pack", pack, "--endpoint", endpoint).expect(0)
    assert column("output") == [structured(text, CHOICE) for text in prompts]
    assert len(server.requests) == 8 // pack


def test_a_cap_that_fits_the_choice_is_enough(server):
    write(texts(3))
    run(*CHOICES, "--max-tokens", 2).expect(0)


STRICT = {
    "open object": object_with(mood=CHOICE, stars=STARS),
    "optional and nullable": {"type": "object", "properties": {"note": {"type": ["string", "null"]}}},
    "array": {"type": "array", "items": STARS},
    "union": {"anyOf": [object_with(stars=STARS), CHOICE]},
    "$defs": object_with(mood={"$ref": "#/$defs/mood"}) | {"$defs": {"mood": CHOICE}},
    "definitions": object_with(mood={"$ref": "#/definitions/mood"})
    | {"definitions": {"mood": CHOICE}, "$schema": "http://json-schema.org/draft-07/schema#"},
    "recursive": object_with(stars=STARS, replies={"type": "array", "items": {"$ref": "#"}}),
    "pointer": object_with(before=CHOICE, after={"$ref": "#/properties/before"}),
    "own address": object_with(mood={"$ref": "urn:review#/$defs/mood"})
    | {"$id": "urn:review", "$defs": {"mood": CHOICE}},
    "fields named like keywords": object_with(type=CHOICE, properties=STARS, answer=STARS, **{"not": STARS}),
}
LOOSE = {
    "optional": {"type": "object", "properties": {"mood": CHOICE, "stars": STARS}, "required": ["mood"]},
    "map": {"type": "object", "additionalProperties": STARS},
    "allOf": {"allOf": [object_with(mood=CHOICE), object_with(stars=STARS)]},
    "oneOf": object_with(verdict={"oneOf": [CHOICE, STARS]}),
    "any value": object_with(anything={}),
    "any items": object_with(tags={"type": "array"}),
    "required but undescribed": object_with(mood=CHOICE) | {"required": ["mood", "more"]},
}


@PACKINGS
@pytest.mark.parametrize("name", STRICT | LOOSE)
def test_a_schema_is_sent_as_strict_only_if_it_can_be(server, name, pack):
    schema = (STRICT | LOOSE)[name]
    write(texts(4))
    run(*schema_file(schema), "--pack", pack).expect(0)
    assert [described["strict"] for described in formats(server)] == [name in STRICT] * (4 // pack)
    for output in column("output"):
        jsonschema.validate(output, schema)


def test_a_schema_that_cannot_be_strict_keeps_its_meaning(server):
    write(texts(1))
    run(*schema_file(LOOSE["allOf"])).expect(0)
    jsonschema.validate({"answer": {"mood": "neutral", "stars": 3}}, formats(server)[0]["schema"])


class Mood(enum.Enum):
    HAPPY = "happy"
    SAD = "sad"


class Product(pydantic.BaseModel):
    kind: Literal["book", "toy"]


class Review(pydantic.BaseModel):
    mood: Mood = pydantic.Field(description="How the buyer feels.")
    stars: int = pydantic.Field(ge=1, le=5)
    products: list[Product]
    note: str | None = None


@PACKINGS
def test_a_pydantic_model_is_a_strict_schema(server, pack):
    for result in llmbatch.stream(texts(4), schema=Review, pack=pack):
        Review.model_validate(result["output"])
    assert {described["strict"] for described in formats(server)} == {True}
    # OpenAI refuses a reference with anything beside it.
    assert b'"$ref":"#/$defs/Mood"}' in server.requests[0].content


def test_a_failing_answer_is_asked_again_with_its_fault(server):
    write(texts(1))
    replying(server, '{"stars": 9}', '{"stars": 4}')
    run(*schema_file(object_with(stars=STARS))).expect(0)
    *_, rejected, correction = server.requests[1].body["messages"]
    assert rejected == {"role": "assistant", "content": '{"stars": 9}'}
    assert "$.stars, 9 is greater than the maximum of 5" in correction["content"]
    assert column("output") == [{"stars": 4}]
    assert column("cost_usd") == [pytest.approx(server.stats.billed_usd)]


@pytest.mark.parametrize(
    "content", ["Four stars.", '{"stars": "4"}', "", "[" * 5000, "```json" + " " * 200_000], ids=len
)
def test_an_answer_that_never_fits_is_invalid_after_three_tries(server, content):
    write(texts(1))
    replying(server, content)
    run(*schema_file(object_with(stars=STARS))).expect(1)
    (result,) = results()
    assert (result["status"], result["error"]["code"], result["output"]) == (
        "invalid",
        "schema_mismatch",
        content,
    )
    assert len(server.requests) == 3


def test_an_invalid_answer_is_bought_again_only_by_resume(server):
    write(texts(1))
    replying(server, "so-so", "so-so", "so-so", "neutral")
    run(*CHOICES).expect(1)
    run(*CHOICES).expect(1)
    cli("resume").expect(0)
    assert (column("output"), len(server.requests)) == (["neutral"], 4)


def test_an_invalid_item_of_a_pack_is_asked_again_and_the_others_are_kept(server):
    prompts = write(texts(3))
    replying(server, '{"1": "neutral", "2": "so-so", "3": "negative"}', '{"answer": "positive"}')
    run(*CHOICES, "--pack", 3).expect(0)
    assert column("output") == ["neutral", "positive", "negative"]
    assert [request.text for request in server.requests[1:]] == [prompts[1]]


@pytest.mark.parametrize("behaviour", ["ignore", "reject"])
@pytest.mark.parametrize("content", ["2", '"2"', " 2\n", '```json\n{"answer": "2"}\n```'])
def test_without_structured_output_the_model_is_told_the_form_and_held_to_it(server, behaviour, content):
    def script(request):
        if "response_format" not in request.body or behaviour == "ignore":
            reply = server.respond(request)
            reply.body["choices"][0]["message"]["content"] = content
            return reply
        return None

    server.behaviour.schemas, server.script = behaviour, script
    write(texts(1))
    run("--choices", "1,2,3").expect(0)
    assert column("output") == ["2"]
    assert '["1","2","3"]' in server.requests[-1].body["messages"][0]["content"]


@PACKINGS
def test_a_long_integer_keeps_its_digits(server, pack):
    write(texts(2))
    value = {"number": 10**30 + 1}
    replying(server, json.dumps(value if pack == 1 else {"1": value, "2": value}))
    run(*schema_file(object_with(number={"type": "integer"})), "--pack", pack).expect(0)
    assert column("output") == [value] * 2


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ("{not json", "--schema"),
        ("[]", "JSON Schema object"),
        ({"type": "text"}, "$.type"),
        ({"type": "string", "pattern": "("}, "$.pattern"),
        ({"type": "string", "$schema": []}, "not a valid"),
        ({"mood": "positive"}, "not an example"),
        ({"name": "review", "schema": CHOICE}, "not an example or a request"),
        (object_with(mood={"$ref": "#/$defs/absent"}), "#/$defs/absent"),
        ({"$ref": "#"}, "back to itself"),
    ],
)
def test_a_bad_schema_is_refused_before_anything_is_sent(server, schema, fault):
    write(texts(1))
    assert fault in run(*schema_file(schema)).expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize("holder", ["additionalProperties", "unevaluatedProperties", "propertyNames"])
@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_reference_to_another_document_is_never_fetched(server, holder, keyword):
    write(texts(1))
    Path("other.json").write_text(json.dumps(CHOICE))
    for target in (f"{server.url}/other.json", Path("other.json").resolve().as_uri()):
        assert target in run(*schema_file({"type": "object", holder: {keyword: target}})).expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (("--choices", "yes,yes"), "at least two"),
        ((*CHOICES, "--schema", "schema.json"), "not both"),
        ((*CHOICES, "--endpoint", "embeddings"), "embeddings"),
    ],
)
def test_choices_that_make_no_sense_are_refused(server, flags, fault):
    write(texts(1))
    schema_file(CHOICE)
    assert fault in run(*flags).expect(2).stderr


def test_another_form_is_another_answer(server):
    write(texts(2))
    run(*CHOICES).expect(0)
    run("--choices", "positive,negative").expect(0)
    assert not any(column("cached"))
