import http.client

import pytest

from llmbatch.simulator import answer


def statuses(ask, count):
    return [ask().status for _ in range(count)]


def test_the_request_limit_is_announced_enforced_and_refilled(simulator, behaviour, ask, clock):
    behaviour.rpm = 3
    assert ask().headers["x-ratelimit-reset-requests"] == "20s"
    assert statuses(ask, 2) == [200, 200]
    throttled = ask()
    assert (throttled.status, throttled.error["code"]) == (429, "rate_limit_exceeded")
    assert throttled.headers["retry-after-ms"] == "20000"
    assert throttled.headers["x-ratelimit-remaining-requests"] == "0"
    assert throttled.headers["x-ratelimit-reset-requests"] == "1m0s"
    clock.now += 20
    assert statuses(ask, 2) == [200, 429]
    assert (simulator.stats.answered, simulator.stats.throttled) == (4, 2)


def test_a_short_burst_is_enforced_but_not_announced(behaviour, ask):
    behaviour.rpm, behaviour.burst = 120, 1
    assert statuses(ask, 2) == [200, 200]
    throttled = ask()
    assert (throttled.status, throttled.headers["x-ratelimit-remaining-requests"]) == (429, "118")


def test_a_limit_below_one_request_still_lets_requests_through(behaviour, ask, clock):
    behaviour.rpm = 0.5
    assert statuses(ask, 2) == [200, 429]
    clock.now += 120
    assert ask().status == 200


def test_a_limit_can_change_mid_run(behaviour, ask):
    behaviour.rpm = 1
    assert statuses(ask, 2) == [200, 429]
    behaviour.rpm = 3
    assert statuses(ask, 3) == [200, 200, 429]


def test_a_daily_limit_takes_over_the_headers(behaviour, ask):
    behaviour.rpm, behaviour.rpd = 500, 10_000
    assert ask().headers["x-ratelimit-reset-requests"] == "8.64s"
    behaviour.rpd = 1
    assert "(RPD)" in ask().error["message"]


def test_without_headers_nothing_gives_the_limit_away(behaviour, ask):
    behaviour.rpm, behaviour.headers = 1, False
    replies = [ask(), ask()]
    assert [set(reply.headers) for reply in replies] == [{"content-type", "content-length"}] * 2
    assert replies[1].error["message"] == "Rate limit reached on requests per min (RPM)."


@pytest.mark.parametrize(("charges_cap", "remaining"), [(True, "890"), (False, "984")])
def test_tokens_are_charged_by_the_cap_or_by_use(behaviour, ask, charges_cap, remaining):
    behaviour.tpm, behaviour.charges_cap = 1000, charges_cap
    assert ask("x" * 40, max_tokens=100).headers["x-ratelimit-remaining-tokens"] == remaining


def test_a_request_larger_than_the_token_limit_is_told_so(behaviour, ask):
    behaviour.tpm = 1000
    refused = ask(max_tokens=2000)
    assert refused.error["message"].startswith("Request too large")
    assert refused.headers["x-ratelimit-remaining-tokens"] == "1000"


def test_every_kind_of_fault_occurs_and_none_is_billed(simulator, behaviour, ask):
    behaviour.faults = 1
    seen = set()
    for _ in range(60):
        try:
            reply = ask()
            seen.add((reply.status, reply.content[:6]))
        except (ConnectionResetError, http.client.IncompleteRead) as failure:
            seen.add(type(failure))
    errors, pages = {(s, b'{"erro') for s in (200, 500, 503)}, {(s, b"<html>") for s in (200, 502)}
    assert seen == errors | pages | {ConnectionResetError, http.client.IncompleteRead}
    assert (simulator.stats.faults, simulator.stats.billed_usd) == (60, 0)


def test_an_outage_starts_and_ends(behaviour, ask, clock):
    behaviour.outage = (10, 20)
    seen = []
    for _ in range(4):
        seen.append(ask().status)
        clock.now += 10
    assert seen == [200, 503, 503, 200]


def test_credit_runs_out(behaviour, ask):
    behaviour.credit = 2
    assert statuses(ask, 2) == [200, 200]
    assert ask().error["type"] == "insufficient_quota"


def test_a_wrong_key_is_echoed_and_an_unknown_model_is_not_found(behaviour, ask):
    behaviour.key, behaviour.models = "right", ("known",)
    wrong = ask(headers={"Authorization": "Bearer mistaken"})
    assert wrong.status == 401 and "mistaken" in wrong.error["message"]
    assert ask(headers={"Authorization": "Bearer right"}).error["code"] == "model_not_found"
    assert ask(headers={"api-key": "right"}, model="known").text == answer("Hello")


def test_flex_is_half_price_or_unavailable(simulator, behaviour, ask):
    assert ask("x" * 400, service_tier="flex").body["service_tier"] == "flex"
    behaviour.flex_unavailable = 1
    assert ask(service_tier="flex").status == 429
    assert simulator.stats.billed_usd == pytest.approx((100 * 0.40 + 6 * 1.60) / 2e6)
    assert ask().status == 200


def test_marks_in_a_text(ask):
    assert ask("[[too-long]]").error["code"] == "context_length_exceeded"
    assert ask("[[poison]]").status == 500
    message = ask("[[refuse]]").body["choices"][0]["message"]
    assert message["content"] is None and message["refusal"]
    cut = ask("[[long]]", max_tokens=50)
    assert (cut.body["choices"][0]["finish_reason"], cut.text) == ("length", answer("[[long]]")[:200])
    assert ask("[[long]]", max_tokens=250).text == answer("[[long]]")


@pytest.mark.parametrize(
    "body",
    [
        [],
        {},
        {"messages": [{"role": "user", "content": "a"}]},
        {"model": "m", "messages": []},
        {"model": "m", "messages": "a"},
        {"model": "m", "messages": [{"role": "user", "content": 7}]},
        {"model": "m", "messages": [{"role": "user", "content": "a"}], "max_tokens": "many"},
    ],
)
def test_a_malformed_request_gets_a_400(post, body):
    assert post("/chat/completions", body).status == 400
