"""The organisation's Usage and Costs APIs, a day to a bucket."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from llmbatch.jsonio import Json
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.exchange import Request, require
from llmbatch.simulator.ledger import DAY, PRICES, Account, Ledger, Usage

OTHERS = Account("completions", "gpt-4.1-mini", "default")


class Organisation:
    def __init__(self, behaviour: Behaviour, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._behaviour = behaviour
        self._ledger = ledger
        self._clock = clock
        self._first_day = int(clock() // DAY)

    def usage(self, request: Request, product: str) -> Json:
        def result(usage: Usage) -> Json:
            figures = {
                "object": f"organization.usage.{product}.result",
                "input_tokens": usage.input_tokens,
                "num_model_requests": usage.requests,
            }
            if product == "completions":
                figures |= {"output_tokens": usage.output_tokens, "input_cached_tokens": usage.cached_tokens}
            return figures

        return self._page(request, request.limit(7, most=31), result, product)

    def costs(self, request: Request) -> Json:
        def result(usage: Usage) -> Json:
            return {"object": "organization.costs.result", "amount": {"value": usage.usd, "currency": "usd"}}

        return self._page(request, request.limit(7, most=180), result)

    def _page(self, request: Request, limit: int, result: Callable[[Usage], Json], product: str = "") -> Json:
        require(request.parameter("start_time"), "Missing required parameter: 'start_time'.")
        require(request.parameter("bucket_width", "1d") == "1d", "The simulator has daily buckets only.")
        first = int(request.parameter("page") or request.parameter("start_time")) // DAY
        end = math.ceil(int(request.parameter("end_time", str(int(self._clock()) + 1))) / DAY)
        names = request.parameters("group_by")
        buckets = [
            {
                "object": "bucket",
                "start_time": day * DAY,
                "end_time": (day + 1) * DAY,
                "results": [
                    result(usage) | dict(zip(names, group, strict=True))
                    for group, usage in self._grouped(day, product, names).items()
                ],
            }
            for day in range(first, min(end, first + limit))
        ]
        more = first + limit < end
        next_page = str((first + limit) * DAY) if more else None
        return {"object": "page", "data": buckets, "has_more": more, "next_page": next_page}

    def _grouped(self, day: int, product: str, names: list[str]) -> dict[tuple[object, ...], Usage]:
        groups: defaultdict[tuple[object, ...], Usage] = defaultdict(Usage)
        for account, usage in self._spending(day):
            if product in ("", account.product):
                groups[tuple(map(_labels(account).get, names))].add(usage)
        return groups

    def _spending(self, day: int) -> Iterator[tuple[Account, Usage]]:
        yield from self._ledger.days[day].items()
        for days_ago, usd in enumerate(self._behaviour.earlier_spend, 1):
            if usd and day == self._first_day - days_ago:
                yield OTHERS, Usage(round(usd / PRICES[OTHERS.product].input * 1e6), requests=1, usd=usd)


def _labels(account: Account) -> Json:
    batch = account.tier == "batch"
    return {
        "model": account.model,
        "batch": batch,
        "service_tier": "default" if batch else account.tier,
        "line_item": account.model if account.tier == "default" else f"{account.model}, {account.tier}",
    }
