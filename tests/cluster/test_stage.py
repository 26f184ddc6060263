import pytest
from support import texts

import llmbatch
from llmbatch.simulator import answer, vector


@pytest.fixture
def answered(server, cluster, redis):
    import ray

    def through_stage(rows, **settings):
        stage = llmbatch.ray_stage(redis=redis.url, state_dir="state", **settings)
        return ray.data.from_items(rows, override_num_blocks=2).map_batches(stage, batch_size=5).take_all()

    return through_stage


def test_each_row_gains_its_own_answer(answered):
    rows = answered(
        [{"text": text, "stars": n} for n, text in enumerate(texts(20))], template="Rate: {{ text }}"
    )
    assert sorted(row["stars"] for row in rows) == list(range(20))
    assert all(
        (row["llm_status"], row["llm_output"]) == ("ok", answer(f"Rate: {row['text']}")) for row in rows
    )


def test_vectors_and_failures_share_a_column(answered):
    rows = answered([{"input": text} for text in ["[[too-long]]", *texts(9)]], endpoint="embeddings")
    by_input = {row["input"]: row for row in rows}
    assert by_input.pop("[[too-long]]")["llm_status"] == "error"
    assert all(list(row["llm_output"]) == pytest.approx(vector(text)) for text, row in by_input.items())


def test_identical_rows_are_separate_samples_and_a_second_run_is_free(answered, server):
    for _ in range(2):
        assert len(answered([{"prompt": "Tell me a joke."}] * 20, samples=2)) == 40
        assert server.stats.requests == 40


def test_all_batches_keep_to_one_spend_cap(answered, server):
    with pytest.raises(Exception, match="past its cap"):
        answered([{"prompt": text} for text in texts(100)], max_tokens=20, max_cost=0.0004)
    assert 0 < server.stats.billed_usd <= 0.0004


def test_executing_a_dataset_again_buys_nothing(server, cluster, redis):
    import ray

    stage = llmbatch.ray_stage(redis=redis.url, state_dir="state")
    dataset = ray.data.from_items([{"prompt": text} for text in texts(10)]).map_batches(stage, batch_size=5)
    for _ in range(2):
        assert len(list(dataset.iter_rows())) == len(dataset.take_all()) == 10
    assert server.stats.requests == 10
