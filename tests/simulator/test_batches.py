"""The Files, Batch, Usage and Costs APIs, through the official SDK."""

import json

import openai
import pytest

from llmbatch.simulator import answer

DAY = 86_400
TEXTS = [f"text {number:03}" for number in range(10)]


def line(text, **changes):
    body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": text}]}
    return {"custom_id": text, "method": "POST", "url": "/v1/chat/completions", "body": body, **changes}


@pytest.fixture
def submit(sdk):
    def submit(lines=TEXTS, endpoint="/v1/chat/completions", **options):
        content = "".join(json.dumps(line(each) if isinstance(each, str) else each) + "\n" for each in lines)
        file = sdk.files.create(file=("input.jsonl", content.encode()), purpose="batch")
        batch = sdk.batches.create(
            input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options
        )
        assert batch.status == "validating"
        return sdk.batches.retrieve(batch.id)

    return submit


@pytest.fixture
def download(sdk):
    def download(file_id):
        entries = map(json.loads, sdk.files.content(file_id).text.splitlines())
        return {entry["custom_id"]: entry for entry in entries}

    return download


@pytest.mark.parametrize("content", [b"", b"a\r\n--b\r\n\r\n", "é".encode() * 2_000_000], ids=len)
def test_a_file_is_kept_exactly_until_deleted(simulator, sdk, content):
    file = sdk.files.create(file=("a.jsonl", content), purpose="batch")
    assert sdk.files.retrieve(file.id).bytes == len(content)
    assert sdk.files.content(file.id).content == content
    assert [each.filename for each in sdk.files.list(purpose="batch")] == ["a.jsonl"]
    path = simulator.files[file.id].path
    assert sdk.files.delete(file.id).deleted
    assert not simulator.files and not path.exists()
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(file.id)


def test_a_file_over_the_limit_is_refused(simulator, submit):
    simulator.behaviour.batch_max_bytes = 100
    with pytest.raises(openai.APIStatusError, match="at most 100 bytes"):
        submit()
    assert not simulator.files


def test_a_batch_is_answered_out_of_order_at_half_price(simulator, submit, download):
    batch = submit()
    assert (batch.status, batch.request_counts.completed, batch.error_file_id) == ("completed", 10, None)
    results = download(batch.output_file_id)
    assert list(results) != sorted(results) == TEXTS
    for text, result in results.items():
        assert result["response"]["body"]["choices"][0]["message"]["content"] == answer(text)
    assert simulator.stats.billed_usd == pytest.approx((20 * 0.40 + 60 * 1.60) / 2e6)


def test_a_batch_progresses_unwatched_and_without_its_input_file(simulator, sdk, submit, clock):
    simulator.behaviour.batch_seconds = 100
    batch = submit()
    sdk.files.delete(batch.input_file_id)
    clock.now += 30
    batch = sdk.batches.retrieve(batch.id)
    assert (batch.status, batch.request_counts.completed, batch.output_file_id) == ("in_progress", 3, None)
    clock.now += 70
    assert simulator.stats.answered == 10


def test_failures_come_in_both_shapes_and_leave_no_output_file(submit, download):
    batch = submit(["[[poison]] 1", "[[poison]] 2"])
    assert (batch.status, batch.request_counts.failed, batch.output_file_id) == ("completed", 2, None)
    bare, wrapped = download(batch.error_file_id).values()
    assert (bare["response"], bare["error"]["code"]) == (None, "server_error")
    assert (wrapped["response"]["status_code"], wrapped["error"]) == (500, None)


def test_only_the_first_batch_expires(simulator, submit, download):
    simulator.behaviour.batch_expires_after = 0.6
    batch = submit()
    unfinished = download(batch.error_file_id)
    assert (batch.status, len(download(batch.output_file_id))) == ("expired", 6)
    assert [entry["error"]["code"] for entry in unfinished.values()] == ["batch_expired"] * 4
    assert submit(unfinished).status == "completed"
    assert (simulator.stats.answered, simulator.stats.repeats) == (10, 0)


def test_a_stalled_batch_keeps_its_work_when_cancelled(behaviour, sdk, submit, download, clock):
    behaviour.batch_stalls_at, behaviour.batch_cancel_seconds = 0.5, 600
    batch = submit()
    clock.now += 3600
    assert sdk.batches.cancel(batch.id).status == sdk.batches.retrieve(batch.id).status == "cancelling"
    clock.now += 600
    batch = sdk.batches.retrieve(batch.id)
    assert (batch.status, len(download(batch.output_file_id))) == ("cancelled", 5)


def test_a_stalled_batch_expires_after_a_day(behaviour, sdk, submit, clock):
    behaviour.batch_stalls_at = 0.5
    batch = submit()
    clock.now += DAY
    assert sdk.batches.retrieve(batch.id).status == "expired"
    with pytest.raises(openai.ConflictError):
        sdk.batches.cancel(batch.id)


def test_output_can_lack_a_line_and_hold_a_stray(behaviour, submit, download):
    behaviour.batch_drops = behaviour.batch_strays = 1
    ids = set(download(submit().output_file_id))
    assert len(ids - set(TEXTS)) == len(set(TEXTS) - ids) == 1
    assert sorted(download(submit().output_file_id)) == TEXTS


def test_a_full_queue_fails_a_batch_until_there_is_room(behaviour, submit, clock):
    behaviour.batch_queue_tokens, behaviour.batch_seconds = 30, 60
    submit()
    assert [error.code for error in submit().errors.data] == ["token_limit_exceeded"]
    clock.now += 60
    assert submit().status == "in_progress"


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([], "empty_file"),
        (["a", "a"], "duplicate_custom_id"),
        (["a", "b", "c"], "too_many_tasks"),
        (["a", line("b", body={"model": "other"})], "mismatched_model"),
        ([line("a", url="/v1/embeddings")], "invalid_url"),
        ([{"custom_id": "a"}], "missing_required_parameter"),
        ([7], "invalid_json_line"),
    ],
)
def test_bad_input_fails_the_whole_batch(simulator, submit, lines, code):
    simulator.behaviour.batch_max_requests = 2
    batch = submit(lines)
    assert (batch.status, batch.errors.data[0].code, simulator.stats.answered) == ("failed", code, 0)


def test_embedding_inputs_are_counted_across_a_batch(behaviour, submit):
    lines = [line(name, url="/v1/embeddings", body={"model": "e", "input": ["x", "y"]}) for name in "ab"]
    assert submit(lines, "/v1/embeddings").status == "completed"
    behaviour.batch_max_inputs = 3
    assert submit(lines, "/v1/embeddings").status == "failed"


def test_batches_are_listed_newest_first_with_their_metadata(sdk, submit):
    for number in "123":
        submit(["a"], metadata={"part": number})
    first_page = sdk.batches.list(limit=2)
    assert len(first_page.data) == 2
    assert [batch.metadata["part"] for batch in first_page] == ["3", "2", "1"]
    with pytest.raises(openai.BadRequestError):
        submit(metadata={"part": "x" * 513})


def test_usage_and_costs_are_paged_by_day(simulator, sdk, submit, ask, post, clock):
    simulator.behaviour.earlier_spend = (1.5, 0, 2.0)
    submit()
    ask(TEXTS[0])
    post("/embeddings", {"model": "e", "input": "word"})
    usage, since = sdk.admin.organization.usage, int(clock.now - 3 * DAY)
    first = usage.costs(start_time=since, limit=3)
    last = usage.costs(start_time=since, limit=3, page=first.next_page)
    assert (first.has_more, last.has_more) == (True, False)
    spend = [sum(result.amount.value for result in day.results) for day in first.data + last.data]
    assert spend == pytest.approx([2.0, 0, 1.5, simulator.stats.billed_usd])
    (today,) = usage.completions(start_time=int(clock.now), group_by=["model", "batch"]).data
    assert {
        (each.model, each.batch, each.num_model_requests, each.output_tokens) for each in today.results
    } == {
        ("gpt-4.1-mini", True, 10, 60),
        ("gpt-4.1-mini", False, 1, 6),
    }
    assert usage.embeddings(start_time=int(clock.now)).data[0].results[0].input_tokens == 1


def test_usage_needs_the_admin_key(behaviour, sdk, clock):
    behaviour.admin_key = "another"
    with pytest.raises(openai.PermissionDeniedError):
        sdk.admin.organization.usage.costs(start_time=int(clock.now))
