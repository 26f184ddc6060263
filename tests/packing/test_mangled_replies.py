"""However a packed reply is mangled, no row gets another's answer, or a part of its own."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_answered, column, run, texts, write

from llmbatch.engine.packing import unpack
from llmbatch.simulator import answer


def mangled(answers, random):
    """A reply and whether it was cut off.

    Left out is what no reader could notice: answers that swap ids, and a shift or a repeat whose trace is lost.
    """
    answers, start = list(answers), 1
    shift = random.choice([None, None, None, "skip", "add", "from 0", "from 2"])
    if shift == "skip":
        answers.pop(random.randrange(len(answers)))
    elif shift == "add":
        answers.insert(random.randrange(len(answers)), "extra")
    elif shift:
        start = int(shift[-1])
    pairs = [(str(number), value) for number, value in enumerate(answers, start)]
    trace = {None: None, "skip": None, "from 0": pairs[0]}.get(shift, pairs[-1])

    pairs = [pair for pair in pairs if pair is trace or random.random() > 0.15]
    cut = random.random() < 0.3
    if pairs and not cut and random.random() < 0.4:
        pairs.append((random.choice(pairs)[0], random.choice(answers)))
    if random.random() < 0.3:
        pairs.append((random.choice(["note", "01", " 1", "1.0", "999", ""]), random.choice(answers)))
    if random.random() < 0.5:
        random.shuffle(pairs)
    comma, colon = random.choice([(",", ":"), (", ", ": "), (",\n  ", " : ")])
    reply = "{" + comma.join(json.dumps(name) + colon + json.dumps(value) for name, value in pairs) + "}"
    frame = random.choice(["%s"] * 6 + ["```json\n%s\n```", "Sure: %s", "%s Done.", '{"answers":%s}', "[%s]"])
    reply = frame % reply
    if cut:
        return reply[: random.randrange(len(reply))], not shift and random.random() < 0.7
    return reply, False


AWKWARD = st.text('{}[]",:\\` \n12é', max_size=12)
ANSWERS = st.lists(
    AWKWARD | st.integers() | st.dictionaries(st.sampled_from("123"), AWKWARD), min_size=2, max_size=12
)


@settings(max_examples=150)
@given(ANSWERS, st.integers())
def test_every_item_that_is_kept_is_its_own_rows_whole_answer(answers, seed):
    random = Random(seed)
    for _ in range(40):
        reply, cut_off = mangled(answers, random)
        kept = unpack(reply, len(answers), cut_off)
        for number, own in enumerate(answers, 1):
            assert kept.get(str(number), own) == own, reply


@given(ANSWERS, st.sampled_from([None, 2]))
@settings(max_examples=50)
def test_a_sound_reply_is_kept_whole(answers, indent):
    by_id = {str(number): value for number, value in enumerate(answers, 1)}
    assert unpack(json.dumps(by_id, indent=indent), len(answers), False) == by_id


@pytest.mark.parametrize("seed", range(3))
def test_a_job_whose_every_pack_is_mangled_ends_with_the_right_answers_and_bill(server, seed):
    def script(request):
        reply = server.respond(request)
        if request.text.startswith("{"):
            answers = map(answer, json.loads(request.text).values())
            content, cut_off = mangled(answers, Random(f"{seed}{request.text}"))
            choice = reply.body["choices"][0]
            choice["message"]["content"], choice["finish_reason"] = content, "length" if cut_off else "stop"
        return reply

    server.script = script
    prompts = write(texts(300))
    run("--pack", 12).expect(0)
    assert_answered(prompts)
    assert sum(column("cost_usd")) == pytest.approx(server.stats.billed_usd)
