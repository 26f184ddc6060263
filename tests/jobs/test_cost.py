"""The cost is the bill, an unknown cost is unknown, and the cap holds."""

import genai_prices
import pytest
from support import assert_answered, cli, column, run, texts, write

from llmbatch.simulator import Reply

CAPPED = ("--max-tokens", 10, "--max-cost")


def usage(read, cached, written, reasoning, cache_write=0):
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": cache_write},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


def replying_with(server, **fields):
    def script(request):
        reply = server.respond(request)
        reply.body |= fields
        return reply

    server.script = script


def total():
    return cli("cost-report", "--format", "json").json()["total"]


def test_the_report_and_the_rows_add_up_to_the_bill_under_faults(server, brisk):
    write(texts(60))
    server.behaviour.faults = 0.2
    run("--system", "Long instructions. " * 400).expect(0)
    billed, spend = server.stats, total()
    assert billed.cached_tokens > 0
    assert spend["cost_usd"] == pytest.approx(billed.billed_usd) == sum(column("cost_usd"))
    for name in ("requests", "input_tokens", "cached_tokens", "output_tokens"):
        assert spend[name] == getattr(billed, name)


def test_cached_and_reasoning_tokens_are_counted_once(server):
    write(["Hello"])
    replying_with(server, usage=usage(1000, 800, 100, 60))
    run("--model", "mine", "--price", "1,2,0.10").expect(0)
    assert column("cost_usd") == [pytest.approx(0.00048)]


@pytest.mark.parametrize("tier", ["default", "flex", "priority"])
@pytest.mark.parametrize(
    ("read", "cached", "cache_write"), [(1000, 0, 0), (5000, 3000, 1000), (900_000, 500, 0)]
)
def test_prices_are_those_of_genai_prices(server, tier, read, cached, cache_write):
    models = ["gpt-5", "gpt-5-mini-2025-08-07", "o3", "gpt-6-luna"]
    if tier == "default":
        models += ["gpt-4.1-mini", "gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro"]
    write({"prompt": "Hello", "model": model} for model in models)
    replying_with(server, usage=usage(read, cached, 100, 60, cache_write), service_tier=tier)
    run().expect(0)
    units = genai_prices.Usage(
        input_tokens=read, cache_read_tokens=cached, cache_write_tokens=cache_write, output_tokens=100
    )
    listed = [genai_prices.calc_price(units, model, price_context={"service_tier": tier}) for model in models]
    assert column("cost_usd") == pytest.approx([float(price.total_price) for price in listed])


def test_the_providers_own_figure_wins(server):
    write(["Hello"])
    replying_with(server, usage=usage(10, 0, 10, 0) | {"cost": 0.25})
    run().expect(0)
    assert column("cost_usd") == [0.25]


@pytest.mark.parametrize(("flags", "fields"), [(["--model", "unlisted"], {}), ([], {"usage": None})])
def test_with_no_price_or_no_usage_the_cost_is_unknown(server, flags, fields):
    write(["Hello"])
    replying_with(server, **fields)
    stderr = run(*flags).expect(0).stderr
    assert "unknown" in stderr
    assert "$0.00" not in stderr
    assert column("cost_usd") == [None] == [total()["cost_usd"]]


def test_in_a_mixed_job_the_given_price_is_for_the_unlisted_model(server):
    write([{"prompt": "a"}, {"prompt": "b", "model": "mine"}])
    replying_with(server, usage=usage(1_000_000, 0, 0, 0))
    run("--price", "7,7").expect(0)
    assert column("cost_usd") == pytest.approx([0.4, 7])


@pytest.mark.parametrize(
    ("flags", "advice"), [([], "--max-tokens"), (["--model", "unlisted", "--max-tokens", 9], "--price")]
)
def test_the_cap_needs_a_worst_case(server, flags, advice):
    write(["Hello"])
    assert advice in run("--max-cost", 1, *flags).expect(2).stderr
    assert not server.requests


def test_the_cap_holds_across_resumes_and_can_be_raised(server):
    prompts, cap = write(texts(100)), 0.0005
    assert "resume 1 --max-cost" in run(*CAPPED, cap).expect(3).stderr
    spent = server.stats.billed_usd
    assert 0.8 * cap < spent <= cap
    cli("resume").expect(3)
    run(*CAPPED, cap).expect(3)
    assert server.stats.billed_usd == spent
    cli("resume", "--max-cost", 1).expect(0)
    assert_answered(prompts)
    assert server.stats.repeats == 0


def test_a_cap_of_nothing_sends_nothing(server):
    write(["Hello"])
    run(*CAPPED, 0).expect(3)
    assert not server.requests


@pytest.mark.parametrize("ending", ["never", "reset", "half"])
def test_attempts_that_may_have_been_billed_stay_counted(server, brisk, ending):
    write(texts(5))
    cap = 0.0002
    server.script = lambda request: Reply(200, server.respond(request).body, ending=ending)
    assert "may have been billed: up to $" in run(*CAPPED, cap, "--timeout", "0.1s").expect(3).stderr
    server.script = None
    cli("resume", "--timeout", "1m").expect(3)
    spend = total()
    assert spend["cost_usd"] == 0 < server.stats.billed_usd <= spend["unconfirmed_usd"] <= cap


def test_replies_with_no_usage_count_at_their_worst_case(server):
    write(texts(50))
    replying_with(server, usage=None)
    run(*CAPPED, 0.0002).expect(3)
    cli("resume").expect(3)
    assert 0 < server.stats.billed_usd <= 0.0002
