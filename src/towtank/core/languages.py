"""The language in which towtank speaks, and the catalogue of its translations."""

import contextlib
import functools
import gettext
import locale
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

LANGUAGES = ("en", "zh")
VARIABLE = "TOWTANK_LANG"
CATALOGS = Path(__file__).with_name("catalogs")
"""What `make translations` compiles. English needs none."""
_LOCALE_VARIABLES = ("LC_ALL", "LC_MESSAGES", "LANG")

_spoken: ContextVar[str | None] = ContextVar("language", default=None)


def language() -> str:
    return _spoken.get() or _of_the_process()


def chosen_language() -> str | None:
    """The language that the user asked for, if it was not left to the locale."""
    asked = os.environ.get(VARIABLE)
    return _language_of(asked) if asked else None


@contextlib.contextmanager
def speaking(name: str) -> Iterator[None]:
    """Sentences that this thread or task shows meanwhile are in that language."""
    token = _spoken.set(name)
    try:
        yield
    finally:
        _spoken.reset(token)


@contextlib.contextmanager
def choosing(name: str | None) -> Iterator[None]:
    """Makes it the user's choice meanwhile, for every thread and child process. None keeps the environment's."""
    before = os.environ.get(VARIABLE)
    _choose(name or before)
    try:
        yield
    finally:
        _choose(before)


@functools.cache
def catalog(name: str) -> gettext.NullTranslations:
    if name == "en":
        return gettext.NullTranslations()
    with (CATALOGS / f"{name}.mo").open("rb") as file:
        return gettext.GNUTranslations(file)


def _choose(name: str | None) -> None:
    if name is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = name
    _of_the_process.cache_clear()


@functools.cache
def _of_the_process() -> str:
    named = [value for name in (VARIABLE, *_LOCALE_VARIABLES) if (value := os.environ.get(name))]
    # Windows sets none of the variables.
    return _language_of(named[0] if named else locale.getlocale()[0] or "")


def _language_of(locale_name: str) -> str:
    return "zh" if locale_name.lower().startswith(("zh", "chinese")) else "en"
