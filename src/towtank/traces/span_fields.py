"""Fields that every format of spans has, in whichever way they are written."""

from datetime import UTC, datetime
from typing import Any

from towtank.core.values import is_number, parse_json, show
from towtank.traces.span_messages import first


def entries_of(document: Any, *wrappers: str) -> list[Any]:
    """The items of a list or of JSON Lines, where any of them may wrap further items."""
    entries = []
    for entry in document if isinstance(document, list) else [document]:
        inner = first(entry, *wrappers) if isinstance(entry, dict) else entry
        entries += inner if isinstance(inner, list) else [entry]
    return entries


def objects(entries: Any, what: str) -> list[dict[str, Any]]:
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries] if entries else [], 1):
        if not isinstance(entry, dict):
            raise ValueError(f"{what} {number} is {show(entry, 60)}, where an object belongs")
    return entries if isinstance(entries, list) else [entries] if entries else []


def mapping(value: Any) -> dict[str, Any]:
    return parsed if isinstance(parsed := parse_json(value), dict) else {}


def nanoseconds(written: Any, unit: int = 1) -> int:
    if written in (None, ""):
        return 0
    if is_number(number := parse_json(written)) and abs(number) < 2**64:
        return int(number * unit)
    try:
        time = datetime.fromisoformat(written)
    except (TypeError, ValueError):
        raise ValueError(f"{show(written, 60)} is not a time") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e6) * 1000
