"""Adding up tokens and cost."""

from collections.abc import Iterable
from typing import Any


def sum_usage(usages: Iterable[dict[str, Any] | None]) -> dict[str, Any]:
    """There is a cost only if every part has one, since the cost of some calls would pass for the cost of all."""
    used = [usage for usage in usages if usage]
    if not used:
        return {}
    total: dict[str, Any] = {}
    for key in ("input_tokens", "output_tokens", "cached_tokens"):
        if counts := [usage[key] for usage in used if usage.get(key) is not None]:
            total[key] = sum(counts)
    if all("cost" in usage for usage in used):
        total["cost"] = round(sum(usage["cost"] for usage in used), 12)
    return total | {"estimated": True} if any(usage.get("estimated") for usage in used) else total
