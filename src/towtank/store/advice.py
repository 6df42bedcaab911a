"""Remembers which advice a project has had, so that it is not repeated on every run."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from towtank.core.sentences import Sentence, Text
from towtank.store.run import STORE

_GIVEN = Path(STORE, "advice-given")
_SUBJECTS = {"trials_ran_serially": "name"}
"""The codes of notes that bear on no verdict, each with the value that says what the note is about."""


def without_old_advice(notices: Iterable[Text]) -> Iterator[Text]:
    """The advice that it lets through counts as given."""
    for notice in notices:
        if not (isinstance(notice, Sentence) and notice.code in _SUBJECTS) or _is_new(notice):
            yield notice


def _is_new(advice: Sentence) -> bool:
    entry = f"{advice.code} {advice.values[_SUBJECTS[advice.code]]!a}\n".encode()
    # Where nothing can be remembered, the advice is given again.
    with suppress(OSError), _GIVEN.open("a+b") as given:
        given.seek(0)
        if entry in given:
            return False
        given.write(entry)
    return True
