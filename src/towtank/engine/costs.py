"""What model calls cost, and the cap on a run's spending."""

import fnmatch
import functools
import importlib.util
import threading
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from towtank.core.sentences import Sentence, Text, joined, msg
from towtank.core.settings.models import Price
from towtank.core.trace import Step, Trace, is_model_call, model_name, unpriced_fee

# What Anthropic charges for a cache write, as a multiple of the price of input.
_WRITE_FACTOR = 1.25
_WRITE_1H_FACTOR = 2.0
_SAMPLE = {"input_tokens": 1, "output_tokens": 1}
"""Its cost shows whether a model has a price."""
_LISTED_FEES = {"web_search": "web_searches", "file_search": "storage_searches"}
"""The library's unit for each of the providers' tools that is billed by the call."""


def with_costs(trace: Trace, prices: dict[str, Price]) -> Trace:
    for step in trace.steps:
        if step.usage or (prices and is_model_call(step)):
            return replace(trace, steps=tuple([_priced(step, prices) for step in trace.steps]))
    return trace


def cost_of(
    model: str, usage: dict[str, Any] | None, prices: dict[str, Price], billed_tools: Sequence[str] = ()
) -> float | None:
    """None if the price, a tool's fee or a count is missing. A model that is priced at 0 needs no counts."""
    price = prices.get(model) or next((p for name, p in prices.items() if fnmatch.fnmatch(model, name)), None)
    if price and price.is_free:
        return 0.0
    if not usage or "input_tokens" not in usage or "output_tokens" not in usage:
        return None
    if price and billed_tools and price.hosted_call is None:
        return None
    if price:
        return _own_cost(price, usage) + len(billed_tools) * (price.hosted_call or 0)
    # The library's prices are in dollars, so they are never mixed with a suite's own.
    return None if prices or usage.get("estimated") else _listed_cost(model, usage, billed_tools)


def _priced(step: Step, prices: dict[str, Price]) -> Step:
    usage = step.usage or {}
    if "cost" in usage or not (usage or is_model_call(step)):
        return step
    cost = cost_of(model_name(step), usage, prices, step.fact("billed_tools", ()))
    return step if cost is None else replace(step, usage=usage | {"cost": round(cost, 12)})


def _own_cost(price: Price, usage: dict[str, Any]) -> float:
    cached, written = usage.get("cached_tokens", 0), usage.get("cache_write_tokens", 0)
    for_an_hour = usage.get("cache_write_1h_tokens", 0)
    cost: float = max(usage["input_tokens"] - cached - written, 0) * price.input + usage["output_tokens"] * price.output
    for tokens, stated, factor in (
        (cached, price.cached, 1),
        (written - for_an_hour, price.cache_write, _WRITE_FACTOR),
        (for_an_hour, price.cache_write_1h, _WRITE_1H_FACTOR),
    ):
        cost += tokens * (price.input * factor if stated is None else stated)
    return cost / 1e6


def _listed_cost(model: str, usage: dict[str, Any], billed_tools: Sequence[str]) -> float | None:
    if not _has_price_list() or any(tool not in _LISTED_FEES for tool in billed_tools):
        return None
    from genai_prices import Usage, calc_price

    fees = {_LISTED_FEES[tool]: billed_tools.count(tool) for tool in billed_tools}
    try:
        counts = Usage(
            input_tokens=usage["input_tokens"],
            output_tokens=usage["output_tokens"],
            cache_read_tokens=usage.get("cached_tokens", 0),
            cache_write_tokens=usage.get("cache_write_tokens", 0),
            cache_write_1h_tokens=usage.get("cache_write_1h_tokens", 0),
            **fees,
        )
        # The library lists OpenAI's embedding models, but cannot tell their provider from the name.
        provider = "openai" if model.startswith("text-embedding-") else None
        priced = calc_price(counts, model, provider_id=provider)
    except (LookupError, ValueError):
        return None
    if any(getattr(priced.model_price, f"{unit}_kcount", None) is None for unit in fees):
        return None
    # It also gives 0 for a model that is billed by something other than tokens, such as seconds or images.
    if not priced.total_price and any(vars(priced.model_price).values()):
        return None
    return float(priced.total_price)


@functools.cache
def _has_price_list() -> bool:
    return importlib.util.find_spec("genai_prices") is not None


class Budget:
    """A run's cap on what live model calls may cost: the agents', and towtank's own."""

    def __init__(self, cap: float) -> None:
        self.cap = cap
        self.spent = 0.0
        self.closed_because: Text = ""
        """Once set, no trial starts and no live model call is sent."""
        self._lock = threading.Lock()

    def spend(self, cost: float) -> None:
        with self._lock:
            self.spent += cost
            if round(self.spent, 12) >= self.cap:
                self.closed_because = msg(
                    "cost_cap_reached",
                    "the cost cap of {cap:g} was reached, with {spent:.4g} spent",
                    cap=self.cap,
                    spent=self.spent,
                )

    def lose_count(self, why: Sentence) -> None:
        if not self.closed_because:
            self.closed_because = msg("cost_cap_unkeepable", "the cost cap cannot be kept, since {why}", why=why)


class Account(Struct):
    """What one suite charges to the run's budget, at its own prices."""

    budget: Budget
    prices: dict[str, Price]
    _dearest: dict[str, float] = field(default_factory=dict)

    def refusal(self, model: str) -> Text:
        if cost_of(model, _SAMPLE, self.prices) is None:
            problem = msg("price_unknown", 'the model "{model}" has no known price. ', model=model)
            self.budget.lose_count(problem + msg("add_to_prices", 'Add it to the suite\'s "prices"'))
        why = self.budget.closed_because
        return why and msg("stopped_by_cost_cap", "stopped before this model call: {why}", why=why)

    def charge(
        self, model: str, usage: dict[str, Any] | None, advice: Text = "", billed_tools: Sequence[str] = ()
    ) -> None:
        cost = cost_of(model, usage, self.prices, billed_tools)
        if cost is None and billed_tools:
            self.budget.lose_count(unpriced_fee(model, billed_tools))
            return
        if cost is None:
            problem = msg("cost_not_counted", 'the model "{model}" did not say how many tokens it used', model=model)
            self.budget.lose_count(joined(". ", [problem, advice]))
            return
        self._dearest[model] = max(cost, self._dearest.get(model, 0))
        self.budget.spend(cost)

    def charge_lost(self, model: str) -> None:
        """It counts as the model's dearest call so far, so that one timeout does not end a long run."""
        cost = self._dearest.get(model, cost_of(model, None, self.prices))
        if cost is None:
            problem = msg(
                "lost_call_unpriced",
                'a call to the model "{model}" broke off, and none before it shows what it may cost',
                model=model,
            )
            self.budget.lose_count(problem)
        else:
            self.budget.spend(cost)
