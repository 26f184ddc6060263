import json

import jsonschema
import pytest

from llmbatch.simulator import answer, structured

TEXTS = [f"text {number}" for number in range(40)]
PACK = {str(number): text for number, text in enumerate(TEXTS, 1)}
LABEL = {"type": "string", "enum": ["good", "bad", "mixed"]}
TREE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}


def strict(properties, **rest):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
        **rest,
    }


def ask_pack(ask, schema=None, pack=PACK):
    return json.loads(ask(json.dumps(pack), schema).text)


def test_answers_are_labelled_and_differ(ask):
    assert len({answer(text) for text in TEXTS}) == len(TEXTS)
    assert ask("odd \ud800 \0 文").text == answer("odd \ud800 \0 文")
    assert answer("a").startswith("simulated")


@pytest.mark.parametrize(
    "schema",
    [
        LABEL,
        TREE,
        {"type": "integer", "minimum": 1, "maximum": 5},
        {"type": "integer", "exclusiveMaximum": -3, "multipleOf": 7},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001},
        {"type": "string", "minLength": 30, "maxLength": 30},
        {"type": ["string", "null"], "maxLength": 4},
        {"anyOf": [{"type": "boolean"}, {"const": 3}, {"type": "null"}]},
        {"type": "array", "items": LABEL, "minItems": 3, "uniqueItems": True},
        {"type": "array", "prefixItems": [LABEL, {"type": "integer"}], "items": False},
        {"allOf": [{"properties": {"a": LABEL}}, {"properties": {"b": LABEL}}], "required": ["a", "b"]},
        strict({"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}),
        strict({"a": {"$ref": "#/$defs/a~1b"}}, **{"$defs": {"a/b": LABEL}}),
    ],
)
def test_a_structured_answer_conforms(schema):
    validator = jsonschema.Draft202012Validator(schema)
    for text in TEXTS:
        validator.validate(structured(text, schema))


def test_a_pack_is_answered_by_id_in_another_order(simulator, ask):
    reply = ask_pack(ask)
    assert reply == {number: answer(text) for number, text in PACK.items()}
    assert list(reply) != list(PACK)
    ask(TEXTS[0])
    assert (simulator.stats.answered, simulator.stats.repeats) == (41, 1)


def test_an_item_has_the_same_answer_alone_and_in_a_pack(ask):
    item = strict({"label": LABEL, "stars": {"type": "integer"}, "why": {"type": "string"}})
    schema = strict(dict.fromkeys(PACK, {"$ref": "#/$defs/item"}), **{"$defs": {"item": item}})  # noqa: RUF024
    packed = ask_pack(ask, schema)
    assert packed == {number: structured(text, item) for number, text in PACK.items()}
    assert {value["label"] for value in packed.values()} == set(LABEL["enum"])
    assert json.loads(ask(TEXTS[0], item).text) == packed["1"]
    assert json.loads(ask(TEXTS[0], strict({"answer": LABEL})).text) == {"answer": packed["1"]["label"]}


def test_a_lone_row_that_looks_like_a_pack_follows_its_schema(ask):
    assert list(ask_pack(ask, strict({"answer": LABEL}), {"name": "Ada"})) == ["answer"]


def test_lost_items_are_not_counted_as_answered(simulator, behaviour, ask):
    behaviour.pack_loss = 0.5
    reply = ask_pack(ask)
    assert 10 < len(reply) == simulator.stats.answered < 30


def test_answers_decay_past_a_pack_size_but_stay_well_formed(behaviour, ask):
    behaviour.decays_past = 10

    def wrong(size):
        pack = dict(list(PACK.items())[:size])
        reply = ask_pack(ask, strict(dict.fromkeys(pack, LABEL)), pack)
        assert set(reply.values()) <= set(LABEL["enum"])
        return sum(reply[number] != structured(text, LABEL) for number, text in pack.items()) / size

    assert 0 == wrong(10) < wrong(15) < wrong(40)


def test_noise_changes_a_share_of_the_answers(behaviour, ask):
    behaviour.noise = 0.5
    assert 10 < sum(ask(text).text != answer(text) for text in TEXTS) < 30


def test_a_server_may_ignore_or_reject_schemas(behaviour, ask):
    schema = strict(dict.fromkeys(PACK, LABEL))
    behaviour.schemas = "ignore"
    assert ask_pack(ask, schema)["1"] == ask(TEXTS[0], strict({"answer": LABEL})).text == answer(TEXTS[0])
    behaviour.schemas = "reject"
    assert ask("a", schema).status == 400


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        (LABEL, "type"),
        (strict({"a": LABEL}, required=[]), "Missing 'a'"),
        (strict({"a": {"type": "object", "properties": {}}}), "additionalProperties"),
        (strict({"a": {"allOf": [LABEL]}}), "allOf"),
        (strict({"a": {"type": "array"}}), "items"),
        (strict({"a": {"$ref": "#/$defs/absent"}}), "absent"),
        (strict({"a": {"enum": list(range(1001))}}), "1000 enum values"),
    ],
)
def test_a_strict_schema_must_keep_the_rules(ask, schema, complaint):
    refused = ask("a", schema)
    assert refused.status == 400 and complaint in refused.error["message"]


def test_json_mode_needs_the_word(ask):
    wanted = {"type": "json_object"}
    assert ask("Hello", response_format=wanted).status == 400
    assert json.loads(ask("In JSON", response_format=wanted).text) == {"answer": answer("In JSON")}
