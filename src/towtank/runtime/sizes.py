"""Measuring what a Python agent or tool returned, before it is copied."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from towtank.core.errors import OverLimit
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.values import MAX_DEPTH
from towtank.files.limits import mebibytes
from towtank.runtime.recorder import over_limit

MAX_REPLY_BYTES = 64 * 2**20
MAX_REPLY_VALUES = 2_000_000
_SMALL = frozenset({int, float, bool, type(None)})
_TEXTS = (str, bytes, bytearray)
_COLLECTIONS = (list, tuple, set, frozenset)


def require_within_limits(value: Any, what: Text) -> None:
    """Raises OverLimit. A part that is held in several places counts each time, as it does in a copy."""
    values, characters = 1, 0
    # The parts that are still to count, each with the ids of the values that it lies within.
    waiting: list[tuple[Collection[Any], tuple[int, ...]]] = [((value,), ())]
    while waiting:
        parts, within = waiting.pop()
        if len(within) > MAX_DEPTH and parts:
            raise _too_large(what, msg("value_too_deep", "is nested more than {limit} deep", limit=MAX_DEPTH))
        for part in parts:
            if type(part) is str:
                characters += len(part)
                continue
            kind, identity = type(part), id(part)
            # A copy has "..." where a value holds itself, and nothing is lost by that.
            if kind in _SMALL or identity in within:
                continue
            inner: Collection[Any]
            if kind is list:
                inner = part
                values += len(part)
            elif kind is dict or isinstance(part, Mapping):
                inner = [*part, *part.values()]
                values += len(part)
            elif isinstance(part, _TEXTS):
                characters += len(part)
                continue
            else:
                inner = _parts(part)
                values += len(inner)
            if values > MAX_REPLY_VALUES:
                excess = msg("too_many_values", "holds more than {limit:,} values", limit=MAX_REPLY_VALUES)
                raise _too_large(what, excess)
            waiting.append((inner, within + (identity,)))  # noqa: RUF005, unpacking would build a list first
    if characters > MAX_REPLY_BYTES:
        raise _too_large(
            what, msg("too_much_text", "holds more than {limit} of text", limit=mebibytes(MAX_REPLY_BYTES))
        )


def joined_size(size: int, piece: str, what: Text) -> int:
    """The size of a streamed text after one more piece. Each piece counts for something, so any stream ends."""
    size += max(len(piece), MAX_REPLY_BYTES // MAX_REPLY_VALUES)
    if size > MAX_REPLY_BYTES:
        facts = {"what": what, "limit": mebibytes(MAX_REPLY_BYTES), "pieces": MAX_REPLY_VALUES}
        raise over_limit(msg("stream_endless", "{what} did not end within {limit} or {pieces:,} pieces", **facts))
    return size


def _parts(value: Any) -> Collection[Any]:
    """What an object holds that a copy of it would hold too."""
    if isinstance(value, _COLLECTIONS):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", {}).values()) if hasattr(type(value), "model_dump") else ()


def _too_large(what: Text, excess: Sentence) -> OverLimit:
    problem = msg("value_too_large", "{what} {excess}, which is more than towtank records", what=what, excess=excess)
    return over_limit(problem + "\n" + msg("return_less", "Return less of it."))
