"""The cost of each model step, from the suite's prices or else from the genai-prices library."""

import fnmatch
import functools
import importlib.util

from towtank.core.price import Price
from towtank.core.trace import Step, Trace


def with_costs(trace: Trace, prices: dict[str, Price]) -> Trace:
    for step in trace.steps:
        if step.usage:
            return trace._replace(steps=tuple([_priced(step, prices) for step in trace.steps]))
    return trace


def _priced(step: Step, prices: dict[str, Price]) -> Step:
    if not step.usage or "cost" in step.usage:
        return step
    sent, received, cached = (step.usage.get(key) or 0 for key in ("input_tokens", "output_tokens", "cached_tokens"))
    if prices:
        # The library's prices are in dollars, so they are never mixed with a suite's own.
        price = prices.get(step.name) or next(
            (p for name, p in prices.items() if fnmatch.fnmatch(step.name, name)), None
        )
        cost = _own_cost(price, sent, received, cached) if price else None
    else:
        cost = None if step.usage.get("estimated") else _listed_cost(step.name, sent, received, cached)
    return step if cost is None else step._replace(usage=step.usage | {"cost": round(cost, 12)})


def _own_cost(price: Price, sent: int, received: int, cached: int) -> float:
    cached_price = price.input if price.cached is None else price.cached
    return ((sent - cached) * price.input + cached * cached_price + received * price.output) / 1e6


def _listed_cost(model: str, sent: int, received: int, cached: int) -> float | None:
    if not _has_price_list():
        return None
    from genai_prices import Usage, calc_price

    try:
        usage = Usage(input_tokens=sent, output_tokens=received, cache_read_tokens=cached)
        # The library lists OpenAI's embedding models, but cannot tell their provider from the name.
        provider = "openai" if model.startswith("text-embedding-") else None
        return float(calc_price(usage, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None


@functools.cache
def _has_price_list() -> bool:
    return importlib.util.find_spec("genai_prices") is not None
