"""What a model answered, and finding whole JSON in it."""

import json
import re
from typing import Any, Literal, NamedTuple

from towtank.core.errors import CannotTest
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Text, msg

STORE = "towtank.client.store"
"""The key of the `AnswerStore` in `CheckContext.shared`."""
_THOUGHTS = lazy_pattern(r"\A.*?</think(?:ing)?>", re.S)
_OPENING = lazy_pattern(r"""(?:\[\s*)*\{\s*(?:["'“]|\w+\s*:|\Z)""")


class Completion(NamedTuple):
    """A model's answer to one of towtank's own requests."""

    text: str
    """Empty for `post`."""
    value: Any
    """What `read` returned; without `read`, the JSON of a structured answer or a `post`, or else the text."""
    usage: dict[str, Any]
    """Empty for an answer from the cache, which cost nothing."""
    served_by: Literal["live", "cache", "replay"]


class Unreadable(CannotTest):
    """The endpoint answered, but not as asked. A `read` function raises it; the client fills in the rest."""

    def __init__(self, message: Text, raw: str = "") -> None:
        super().__init__(message)
        self.raw = raw
        self.usage: dict[str, Any] = {}


def whole_json(text: str) -> Any:
    """The one JSON object in a text, which may stand in prose or a code fence. Nothing is repaired."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates, parse_constant=str, strict=False)
    text = text.strip()
    if not text.startswith("{"):
        # A draft in a reasoning model's thoughts is not its answer.
        text = _THOUGHTS.sub("", text)
        if text.lstrip().startswith("<think"):
            raise Unreadable(msg("answer_ends_in_thoughts", "it ends in the middle of its thoughts"))
    found: list[Any] = []
    end = 0
    while opening := _OPENING.search(text, end):
        try:
            value, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            # Looking further would find the whole parts of a broken object.
            raise Unreadable(msg("answer_json_malformed", "its JSON is cut off or malformed")) from None
        if value not in found:
            found.append(value)
    if not found:
        raise Unreadable(msg("answer_lacks_json", "it holds no JSON object"))
    if len(found) > 1:
        raise Unreadable(msg("answer_has_several_json", "it holds {count} different JSON objects", count=len(found)))
    return found[0]


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    for key, item in pairs:
        if value[key] != item:
            raise Unreadable(msg("answer_repeats_key", 'its JSON gives "{key}" twice', key=key))
    return value


def noun_for(purpose: str) -> Text:
    """A client's purpose, which is also a key in recordings, as it stands in a sentence."""
    nouns = {
        "judge": msg("noun_judge", "judge"),
        "simulated user": msg("noun_simulated_user", "simulated user"),
        "embedding model": msg("noun_embedding_model", "embedding model"),
    }
    return nouns.get(purpose, purpose)
