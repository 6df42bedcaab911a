"""Reads the token counts of a model call, in whichever vendor's or log's words they are given."""

import functools
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.trace import sum_usage
from towtank.protocols.apis import model_apis

# The names of logs, of several APIs, and of those without a folder. `ModelApi.usage` adds to them.
_NAMES = {
    "input": "input_tokens inputTextTokenCount",
    "output": "output_tokens generation_token_count",
    "total": "total_tokens",
    "reasoning": "reasoning_tokens reasoning",
    "cache_read": "cached_tokens cache_read_tokens cache_read",
    "cache_write": "cache_write_tokens cache_write cache_creation_tokens cache_creation",
    # These four are left out of the vendor's own count of input or output.
    "cache_read_beside": "",
    "cache_write_beside": "",
    "more_input": "",
    "more_output": "",
}
_SEPARATORS = lazy_pattern(r"[\W_]")
_DETAILS_DEPTH = 2

Counts = dict[str, int]


def read_usage(given: Any, *, has_output: bool = True) -> dict[str, Any] | None:
    """As in `Step.usage`. A count that is not given is left out, so that nobody takes it for 0.

    `has_output` is false for a model that generates nothing, such as one for embeddings.
    """
    usage = _read(given, has_output)
    if usage and "output_tokens" in usage and isinstance(given.get("iterations"), list):
        # Anthropic's own counts cover the iterations of the reply, but not those that compact the context.
        others = [each for each in given["iterations"] if isinstance(each, dict) and each.get("type") == "compaction"]
        return sum_usage([usage, *(_read(each, has_output) for each in others)])
    return usage


def _read(given: Any, has_output: bool) -> dict[str, Any] | None:
    top, details = _counts(given, 0), _counts(given, _DETAILS_DEPTH)
    sent, received, total = _largest(top, "input"), _largest(top, "output"), _largest(top, "total")
    for_an_hour = details.get("ephemeral1hinputtokens", 0)
    written = _largest(details, "cache_write", "cache_write_beside") or 0
    written = max(written, details.get("ephemeral5minputtokens", 0) + for_an_hour)
    cached = _largest(details, "cache_read", "cache_read_beside") or 0
    if not (sent or received or total or cached or written):
        return None  # No call takes nothing, but some servers and proxies fill in zeros.
    if not has_output:
        return {"input_tokens": sent or total or 0, "output_tokens": 0}

    thoughts = _largest(top, "more_output")
    if thoughts is not None:
        received = (received or 0) + thoughts
    if sent is None and total and received is not None:
        sent = max(total - received, 0)
    reasoning = _largest(details, "reasoning") or 0
    if sent is not None:
        sent += _largest(top, "more_input") or 0
        unexplained = total - sent - (received or 0) if total else None
        if cached + written > sent or _is_cache_beside(top, unexplained, cached + written, reasoning):
            sent += cached + written

    if total and sent is not None and total > sent + (received or 0):
        # xAI, and Gemini's OpenAI endpoint, count reasoning in the total alone. It is billed as output.
        received = total - sent
    elif received is not None and reasoning > received:
        received += reasoning
    elif received is None and total and total == sent:
        received = 0

    counted = {"input_tokens": sent, "output_tokens": received}
    of_cache = {"cached_tokens": cached, "cache_write_tokens": written, "cache_write_1h_tokens": for_an_hour}
    return {key: n for key, n in counted.items() if n is not None} | {key: n for key, n in of_cache.items() if n}


def _is_cache_beside(top: Counts, unexplained: int | None, of_cache: int, reasoning: int) -> bool:
    """Whether the count of input leaves out the cache. `unexplained` is the total less input and output."""
    if unexplained in (0, of_cache):
        return unexplained not in (0, reasoning)
    return "prompttokens" not in top and _largest(top, "cache_read_beside", "cache_write_beside") is not None


def _counts(given: Any, depth: int) -> Counts:
    """The whole numbers in an object, and in those that it holds down to `depth`."""
    counts: Counts = {}
    for key, value in given.items() if isinstance(given, dict) else ():
        if type(value) in (int, float) and 0 <= value < 2**63 and value == int(value):
            name = _folded(str(key))
            counts[name] = max(int(value), counts.get(name, 0))
        elif depth:
            for name, number in _counts(value, depth - 1).items():
                counts[name] = max(number, counts.get(name, 0))
    return counts


def _largest(counts: Counts, *kinds: str) -> int | None:
    given = _names_of(kinds).intersection(counts)
    return max(map(counts.__getitem__, given)) if given else None


@functools.cache
def _names_of(kinds: tuple[str, ...]) -> frozenset[str]:
    tables = [_NAMES, *(api.usage for api in model_apis())]
    return frozenset(_folded(name) for table in tables for kind in kinds for name in table.get(kind, "").split())


@functools.lru_cache(1024)
def _folded(name: str) -> str:
    """In lower case and without separators, so that inputTokens is input_tokens."""
    return _SEPARATORS.sub("", name).lower()
