"""Keeps the sentences of a record beside their text, so that what was stored in one language shows in another."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from towtank.core.sentences import Sentence, read_sentence


def with_sentences(record: dict[str, Any]) -> dict[str, Any]:
    """A copy with text in place of each sentence. Its key `sentences` keeps them by their paths, for `reworded`."""
    kept = []

    def as_text(value: Any, path: list[str | int]) -> Any:
        if isinstance(value, Sentence):
            kept.append({"path": path, "sentence": msgspec.to_builtins(value)})
            return str(value)
        if isinstance(value, dict):
            return {key: as_text(item, [*path, key]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [as_text(item, [*path, place]) for place, item in enumerate(value)]
        return value

    return {**as_text(record, []), "sentences": kept}


def reworded(record: dict[str, Any], show: Callable[[Sentence], object] = str) -> dict[str, Any]:
    """A record from `with_sentences` in the reader's language. Stored text stands in for a damaged sentence."""
    if not isinstance(record.get("sentences"), list):
        return record
    record = copy.deepcopy(record)
    for kept in record["sentences"]:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            *way, last = kept["path"]
            functools.reduce(operator.getitem, way, record)[last] = show(read_sentence(kept["sentence"]))
    return record
