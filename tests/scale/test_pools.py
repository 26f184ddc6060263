"""Several servers for one model."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from support import assert_answered, cli, column, results, run, texts, write

from llmbatch.simulator import Behaviour, Reply, Simulator, error_reply

POOL = ("--pool", "main")


@pytest.fixture
def pool(monkeypatch, brisk):
    """Starts a server for each member, with a key of its own, and lists them in llmbatch.toml."""
    with ExitStack() as stack:

        def start(*members):
            servers, tables = [], []
            for number, lines in enumerate(members):
                monkeypatch.setenv(f"KEY_{number}", key := f"key-of-member-{number}")
                servers.append(stack.enter_context(Simulator(Behaviour(key=key, latency=0.01))))
                tables.append(
                    f'[[pools.main]]\nbase_url = "{servers[-1].url}"\napi_key_env = "KEY_{number}"\n{lines}'
                )
            Path("llmbatch.toml").write_text("\n".join(tables))
            return servers

        yield start


def test_work_goes_where_there_is_room(pool):
    slow, *others = pool("rpm = 6", "", "")
    prompts = write(texts(150))
    run(*POOL).expect(0)
    assert_answered(prompts)
    assert slow.stats.requests < 10
    assert all(server.stats.answered > 20 for server in others)


@pytest.mark.parametrize(
    "death",
    [
        Reply(ending="reset"),
        error_reply(503, None, "Down."),
        error_reply(401, "invalid_api_key", "No."),
        error_reply(429, "insufficient_quota", "No credit.", "insufficient_quota"),
        error_reply(429, "rate_limit_exceeded", "Later.", headers={"retry-after": "300"}),
    ],
)
def test_a_dead_members_rows_move_to_the_others(pool, death):
    dying, *living = pool("", "", "")
    dying.script = lambda request: death if dying.stats.answered >= 10 else None
    prompts = write(texts(300))
    run(*POOL, "--time-limit", 100).expect(0)
    assert_answered(prompts)
    assert sum(server.stats.answered for server in (dying, *living)) == 300


def test_a_pool_with_no_member_left_stops_the_job(pool):
    for server in pool("", ""):
        server.behaviour.credit = 5
    write(texts(100))
    assert "billing" in run(*POOL).expect(3).stderr
    assert len(results("out.jsonl.partial")) == 10


def test_the_pools_name_stands_for_its_servers_in_the_key(pool):
    pool("", "")
    write(texts(10))
    run(*POOL).expect(0)
    (replacement,) = pool('model = "my-deployment"')
    run(*POOL).expect(0)
    assert (replacement.stats.requests, column("cached")) == (0, [True] * 10)


def test_a_fallback_waits_until_it_is_needed_shows_in_results_and_is_not_reused(pool):
    main, spare = pool("", 'model = "gpt-4.1-nano"\nfallback = true')
    main.behaviour.credit = 30
    prompts = write(texts(40))
    run(*POOL).expect(0)
    assert_answered(prompts)
    fell_back = [result for result in results() if result.get("fallback")]
    assert len(fell_back) == spare.stats.answered == 10
    assert {result["model"] for result in fell_back} == {"gpt-4.1-nano"}

    main.behaviour.credit = None
    run(*POOL).expect(0)
    assert (main.stats.answered, spare.stats.answered) == (40, 10)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(
    "refusal",
    [
        error_reply(429, "rate_limit_exceeded", "Slow down."),
        error_reply(429, "rate_limit_exceeded", "Later.", headers={"retry-after": "3600"}),
        error_reply(502, None, "Bad gateway."),
    ],
)
def test_a_fallback_takes_over_from_a_member_that_never_answers(pool, refusal, rows):
    main, _ = pool("", 'model = "gpt-4.1-nano"\nfallback = true')
    main.script = lambda request: refusal
    prompts = write(texts(rows))
    run(*POOL, "--max-outage", 0.5, "--time-limit", 100).expect(0)
    assert_answered(prompts)


def test_keep_going_does_not_fail_rows_on_a_member_that_lacks_the_model(pool):
    wrong, _ = pool("", "")
    wrong.behaviour.models = ("another",)
    prompts = write(texts(30))
    run(*POOL, "--keep-going").expect(0)
    assert_answered(prompts)


def test_a_row_too_large_for_one_member_goes_to_another(pool):
    pool("tpm = 500", "")
    prompts = write([text + " long" * 1000 for text in texts(5)])
    run(*POOL).expect(0)
    assert_answered(prompts)


def test_a_given_price_leaves_a_listed_fallbacks_price_alone(pool):
    main, spare = pool('model = "my-model"', 'model = "gpt-4.1-mini"\nfallback = true')
    main.behaviour.credit = 5
    write(texts(10))
    run(*POOL, "--price", "0,0").expect(0)
    assert sum(column("cost_usd")) == pytest.approx(spare.stats.billed_usd)
    assert spare.stats.billed_usd > 0


def test_a_member_with_no_url_goes_where_openai_base_url_says(server):
    Path("llmbatch.toml").write_text('[[pools.main]]\nprovider = "openai"')
    write(texts(1))
    assert server.url in cli("plan", "in.jsonl", *POOL).expect(0).stdout


@pytest.mark.parametrize(
    ("members", "flags", "complaint"),
    [
        ([""], ("--pool", "other"), "no pool named other"),
        (["fallback = true"], POOL, "not a fallback"),
        (["rmp = 5"], POOL, "rmp is not one of"),
        (['model = "gpt-4.1-mini"', 'model = "gpt-4.1-nano"'], POOL, "fallback = true"),
        (['model = "gpt-4.1-nano"'], (*POOL, "--model", "gpt-4.1"), "fallback = true"),
        ([""], (*POOL, "--base-url", "http://127.0.0.1:9"), "--base-url"),
    ],
)
def test_a_wrong_pool_is_refused(pool, members, flags, complaint):
    servers = pool(*members)
    write(texts(2))
    assert complaint in run(*flags).expect(2).stderr
    assert sum(server.stats.requests for server in servers) == 0
