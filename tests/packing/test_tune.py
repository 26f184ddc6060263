"""`tune`, on a simulator whose noise and decay are known."""

import csv
import json
import re
from pathlib import Path
from random import Random

import pyarrow
import pyarrow.parquet
import pytest
from support import cli, column, finish, run, start, texts, write

from llmbatch.advice.tuning.statistics import estimate
from llmbatch.simulator import structured

CHOICES = ("--choices", "a,b,c")
CHOICE = {"type": "string", "enum": ["a", "b", "c"]}
SMALL = ("--sizes", 2, "--tolerance", "20%")  # twenty rows can settle this


def tune(*flags, source="in.jsonl", code=0):
    return json.loads(cli("tune", source, "--format", "json", *flags).expect(code).stdout)


def standings(found):
    return {size["pack"]: size["standing"] for size in found["sizes"][1:]}


def asked_alone(server):
    return {request.text for request in server.requests if not request.text.startswith("{")}


def rewriting(server, rewrite):
    """Replaces each reply's content by `rewrite(last user text, content)`."""

    def script(request):
        reply = server.respond(request)
        message = reply.body["choices"][0]["message"]
        message["content"] = rewrite(request.text, message["content"])
        return reply

    server.script = script


def test_it_finds_the_size_past_which_answers_decay(server):
    server.behaviour.decays_past = 10
    write(texts(1000))
    found = tune(*CHOICES, "--sample", 200)
    assert (found["verdict"], found["recommended_pack"]) == ("pack", 10)
    assert standings(found) == {2: "within", 5: "within", 10: "within", 20: "beyond", 50: "beyond"}
    assert found["sizes"][4]["agreement"]["low"] < 0.6 and found["sizes"][4]["agreement"]["high"] > 0.4


def test_the_models_own_noise_is_not_blamed_on_packing(server):
    server.behaviour.noise, server.behaviour.decays_past = 0.15, 5
    write(texts(400))
    found = tune(*CHOICES, "--sizes", "5,20", "--tolerance", "15%", "--concurrency", 1)
    assert standings(found) == {5: "within", 20: "beyond"}
    alone, packed, _ = (size["agreement"]["value"] for size in found["sizes"])
    assert max(alone, packed) < 0.85  # Either is further from perfect than the tolerance.


def test_it_says_when_no_size_is_safe(server):
    server.behaviour.decays_past = 1
    write(texts(60))
    assert "No size is safe" in cli("tune", "in.jsonl", *CHOICES, "--sizes", "2,5").expect(0).stdout
    found = tune(*CHOICES, "--sizes", "2,5")
    assert (found["verdict"], found["recommended_pack"]) == ("none_safe", None)


def test_it_says_that_free_text_cannot_be_compared_and_buys_no_packs(server):
    write(f"{text} [[long]]" for text in texts(20))
    assert "Free text cannot be compared" in cli("tune", "in.jsonl", *SMALL).expect(0).stdout
    assert len(server.requests) == 40


def test_short_text_that_never_repeats_is_free_too(server):
    server.behaviour.noise = 1
    write(texts(20))
    assert tune(*SMALL)["verdict"] == "free_text"


def test_short_text_is_compared_without_case_and_full_stops(server):
    write(texts(20))
    rewriting(server, lambda text, content: content if text.startswith("{") else f" {content.upper()}.")
    assert tune(*SMALL)["recommended_pack"] == 2


def test_the_free_text_fields_of_a_schema_are_left_out_and_named(server):
    fields = {"grade": CHOICE, "reason": {"type": "string"}}
    Path("schema.json").write_text(
        json.dumps({"type": "object", "properties": fields, "required": [*fields]})
    )
    write({"prompt": text, "grade": structured(text, CHOICE)} for text in texts(20))
    rewriting(server, lambda _, content: content.replace("simulated", f"wording {server.stats.requests}"))
    found = tune(*SMALL, "--schema", "schema.json", "--label-field", "grade")
    assert (found["recommended_pack"], found["fields_not_compared"]) == (2, ["reason"])
    assert [size["accuracy"]["value"] for size in found["sizes"]] == [1, 1]


def test_a_field_that_is_mostly_empty_can_be_free_text_and_compare_overrules_that(server):
    fields = {"grade": CHOICE, "complaint": {"type": ["string", "null"]}}
    Path("schema.json").write_text(
        json.dumps({"type": "object", "properties": fields, "required": [*fields]})
    )
    write(texts(60))

    def complaint(found):
        return "null" if found[1] < "a" else f'"wording {server.stats.requests}"'

    rewriting(server, lambda _, content: re.sub(r'"simulated-(\w+)"', complaint, content))
    assert tune(*SMALL, "--schema", "schema.json")["fields_not_compared"] == ["complaint"]
    found = tune(*SMALL, "--schema", "schema.json", "--compare", "complaint")
    assert found["fields_not_compared"] == ["grade"]
    assert 0.4 < found["sizes"][0]["agreement"]["value"] < 0.8


def test_a_model_that_answers_at_random_gets_no_recommendation(server):
    server.behaviour.noise = 0.9
    write(texts(40))
    assert tune(*SMALL, "--choices", ",".join("abcdefghijklmnopqrstuvwxyz"))["verdict"] == "too_noisy"


def test_a_small_sample_gets_no_recommendation_but_the_sample_that_would(server):
    write(texts(400))
    flags = (*CHOICES, "--sizes", 5, "--tolerance", "5%")
    found = tune(*flags, "--sample", 50)
    assert (found["verdict"], found["sizes"][1]["agreement"]["value"]) == ("unsure", 1)
    enough = found["sizes"][1]["sample_to_settle"]
    assert f"--sample {enough} should settle it" in found["notes"][1]
    assert tune(*flags, "--sample", enough)["recommended_pack"] == 5
    assert server.stats.answered == 3 * enough  # The first fifty were not bought again.


def test_a_few_packs_are_too_few_however_many_rows_they_hold(server):
    write(texts(100))
    found = tune(*CHOICES, "--sizes", "10,50", "--tolerance", "10%")
    assert standings(found) == {10: "within", 50: "unsure"}
    assert "about 500 rows, and the input has 100" in " ".join(found["notes"])


def test_identical_rows_are_no_further_evidence(server):
    write(texts(4) * 100)
    found = tune(*CHOICES, "--sizes", 2)
    assert (found["sample"], found["rows_in_input"], found["verdict"]) == (4, 400, "unsure")


def test_packs_that_only_fall_apart_are_not_recommended(server):
    write(texts(20))
    rewriting(server, lambda text, content: "No." if text.startswith("{") else content)
    found = tune(*SMALL)
    assert (standings(found), found["verdict"]) == ({2: "within"}, "no_saving")


def test_a_size_that_the_sample_cannot_fill_is_not_tried(server):
    write({"prompt": text, "tenant": f"t{number % 10}"} for number, text in enumerate(texts(40)))
    found = tune(*CHOICES, "--sizes", "2,10", "--tolerance", "20%")
    assert (found["recommended_pack"], found["sizes_not_filled"]) == (2, [10])


def test_labels_give_accuracy(server):
    server.behaviour.decays_past = 2
    labels = [structured(text, CHOICE).upper() for text in texts(60)] + ["z"] * 20 + [""] * 20
    write({"prompt": text, "gold": label} for text, label in zip(texts(100), labels, strict=True))
    alone, two, ten = tune(*CHOICES, "--sizes", "2,10", "--label-field", "gold")["sizes"]
    assert alone["accuracy"]["value"] == two["accuracy"]["value"] == 0.75
    assert ten["accuracy_change"]["high"] < 0
    assert not any(b"gold" in request.content for request in server.requests)


def test_a_row_with_no_answer_alone_is_left_out(server):
    write([*texts(24), "[[refuse]]"])
    found = tune(*SMALL)
    assert (found["rows_compared"], found["recommended_pack"]) == (24, 2)
    assert "Left out: 1 row" in " ".join(found["notes"])


def test_it_fails_when_the_rows_do(server):
    write(texts(20))
    found = tune(*SMALL, "--max-tokens", 1, code=1)
    assert found["verdict"] == "no_answers" and "cut off" in found["notes"][1]


def test_cost_and_time_are_those_of_a_run(server):
    server.behaviour.rpm = 60_000
    write(texts(600))
    flags = (*CHOICES, "--system", "Grade the review. " * 30)
    found = tune(*flags, "--sample", 100, "--sizes", 10, "--tolerance", "5%")
    assert found["cost_usd"] == pytest.approx(server.stats.billed_usd)
    assert [size["seconds_for_input"] for size in found["sizes"]] == pytest.approx([0.6, 0.06])
    run(*flags, "--pack", 10, "--no-cache").expect(0)
    assert found["sizes"][1]["cost_per_1k_usd"] == pytest.approx(sum(column("cost_usd")) / 0.6, rel=0.02)


def test_it_says_what_it_will_spend(server):
    write(texts(20))
    said = cli("tune", "in.jsonl", *SMALL, "--max-tokens", 20).expect(0).stderr
    low, high = map(float, re.search(r"50 requests, for about \S+ \(\$(\S+) to \$(\S+)\)", said).groups())
    assert low < server.stats.billed_usd < high < 10 * low
    assert len(server.requests) == 50


def test_one_cap_covers_every_trial(server):
    write(texts(60))
    flags = (*CHOICES, "--max-tokens", 5, "--sizes", "2,3,4,5,6")
    cap = 0.75 * tune(*flags)["cost_usd"]  # More than any one trial costs.
    before = server.stats.billed_usd
    found = tune(*flags, "--no-cache", "--max-cost", cap, code=3)
    assert 0.75 * cap < server.stats.billed_usd - before <= cap
    assert (found["verdict"], found["recommended_pack"]) == ("stopped", None)
    assert len(found["sizes"]) > 1 and f"--max-cost {cap:g}" in found["notes"][0]


def test_a_tenants_cap_covers_every_trial_too(server):
    write({"prompt": text, "tenant": "acme"} for text in texts(60))
    Path("llmbatch.toml").write_text("[tenants.acme]\nmax_cost = 0.009\n")
    found = tune(*CHOICES, "--max-tokens", 5, "--sizes", "2,3,4,5,6", code=3)
    assert len(found["sizes"]) > 1 and server.stats.billed_usd <= 0.009


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("pack", [(), ("--pack", 2)], ids=["alone", "packed"])
def test_a_later_run_reuses_the_answers(server, temperature, pack):
    write(texts(50))
    flags = (*CHOICES, "--temperature", temperature, "--max-tokens", 9)
    tune(*flags, *SMALL, "--sample", 20)
    assert server.stats.answered == 60
    run(*flags, *pack).expect(0)
    assert (sum(column("cached")), server.stats.answered) == (20, 90)


def test_tuning_again_is_free_and_finds_the_same(server):
    write(texts(20))
    first, again = tune(*SMALL), tune(*SMALL)
    assert (again["requests"], again["sizes"]) == (0, first["sizes"])


def test_the_sample_is_seeded_and_spread_over_the_input(server):
    prompts = write(texts(2000))
    samples = []
    for seed in (0, 0, 1):
        server.requests.clear()
        tune(*SMALL, "--sample", 40, "--seed", seed, "--no-cache")
        samples.append(asked_alone(server))
    assert samples[0] == samples[1] != samples[2]
    assert {prompts.index(text) // 500 for text in samples[0]} == {0, 1, 2, 3}


def write_as(path, rows):
    match path.suffix:
        case ".json":
            path.write_text(json.dumps(rows))
        case ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        case ".txt":
            path.write_text("".join(f"{row['prompt']}\n" for row in rows))
        case _:
            with path.open("w", newline="") as file:
                table = csv.DictWriter(file, rows[0], delimiter="," if path.suffix == ".csv" else "\t")
                table.writeheader()
                table.writerows(rows)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("in.csv", ()),
        ("in.txt", ()),
        ("in.tsv", ("--template", "Grade: {{ prompt }} ({{ model }})")),
        ("in.json", ("--template", "Grade: {{ prompt }}")),
        ("in.parquet", ()),
    ],
)
def test_every_format_is_asked_as_a_run_would_ask_it(server, name, flags):
    write_as(Path(name), [{"prompt": text, "model": "Fiesta"} for text in texts(20)])
    assert tune(*SMALL, *flags, source=name)["recommended_pack"] == 2
    cli("run", name, "--pack", 2, "--cache-only", *flags).expect(0)


def test_stdin_is_tuned_and_stdout_holds_only_the_findings(server):
    write(texts(20))
    with Path("in.jsonl").open() as rows:
        ended = finish(start("tune", "-", *SMALL, "--format", "json", stdin=rows))
    assert ended.json()["recommended_pack"] == 2


def test_settings_meant_for_a_run_do_not_bend_the_trials(server):
    write(texts(20))
    Path("llmbatch.toml").write_text('pack = 10\nsamples = 3\nmode = "batch"\noutput = "out.jsonl"\n')
    assert tune(*SMALL)["recommended_pack"] == 2
    assert (len(asked_alone(server)), len(server.requests), Path("out.jsonl").exists()) == (20, 50, False)


def test_resume_passes_over_the_trials(server):
    write(texts(30))
    server.behaviour.credit = 1
    run().expect(3)
    server.behaviour.credit = None
    tune(*SMALL)
    cli("resume").expect(0)
    assert len(column("id")) == 30


@pytest.mark.parametrize(
    ("rows", "flags", "fault"),
    [
        (texts(20), ("--sizes", "1"), "--sizes"),
        (texts(20), ("--sizes", "two"), "--sizes"),
        (texts(20), ("--tolerance", "0"), "--tolerance"),
        (texts(20), ("--label-field", "gold"), "no field 'gold'"),
        (texts(20), ("--compare", "grade"), "'grade' is not one"),
        (texts(20), ("--endpoint", "embeddings"), "need no tuning"),
        (texts(20), ("--max-cost", 1), "--max-tokens"),
        (texts(20), ("--param", "n=2"), "does not fill"),
        ([*texts(600), {"prompt": ""}], (), "line 601"),
        ([{"text": "Lovely."}], (), "--template"),
        ([], (), "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_tuned_is_refused_before_anything_is_sent(server, rows, flags, fault):
    write(rows)
    assert fault in cli("tune", "in.jsonl", *flags).expect(2).stderr
    assert not server.requests


@pytest.mark.parametrize(("right", "rows", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)])
def test_for_independent_rows_the_interval_is_wilsons(right, rows, low, high):
    found = estimate([[row < right] for row in range(rows)])
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-3)


@pytest.mark.parametrize(("by_row", "by_pack"), [(0.03, 0), (0.2, 0), (0, 0.2), (0.1, 0.1)])
def test_the_interval_holds_the_truth_when_rows_or_whole_packs_go_wrong(by_row, by_pack):
    random, truth = Random(0), 1 - (1 - by_row) * (1 - by_pack)

    def pack():
        spoilt = random.random() < by_pack
        return [spoilt or random.random() < by_row for _ in range(5)]

    estimates = [estimate([pack() for _ in range(40)]) for _ in range(400)]
    assert 0.93 <= sum(found.low <= truth <= found.high for found in estimates) / 400 <= 0.99
