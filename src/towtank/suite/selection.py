"""Choosing what to run: suite files by path, and their cases by keyword and tag."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from towtank.core.errors import InputError, nearest
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Case, Suite

SUITE_ENDINGS = (".tank.yaml", ".tank.yml", ".tank.json")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_Test = Callable[[str], bool]
_OPERATORS = ("and", "or", "not", "(", ")")


def find_suites(paths: Iterable[str | Path]) -> list[Path]:
    """Each suite once, in the order given. A file is taken whatever its name; a folder is searched."""
    found: dict[str, Path] = {}
    for path in [Path(path) for path in paths] or [Path()]:
        if not os.path.exists(path):
            raise _missing(path)
        suites = sorted(_search(path)) if path.is_dir() else [path]
        if not suites:
            names = ", ".join(f"*{ending}" for ending in SUITE_ENDINGS)
            problem = msg(
                "no_suite_found", "there is no suite ({names}) in {folder}.", names=names, folder=path.absolute()
            )
            raise InputError(problem + msg("name_a_suite", " Name a suite, or another folder."))
        for suite in suites:
            found.setdefault(os.path.realpath(suite), suite)
    return list(found.values())


def _search(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(top, onerror=_refuse_unreadable):
        inner[:] = [name for name in inner if not is_skipped(Path(folder, name))]
        # Hidden files include editors' locks and the "._" twins that macOS leaves in archives.
        yield from (Path(folder, name) for name in files if name.lower().endswith(SUITE_ENDINGS) and name[0] != ".")


def is_skipped(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS:
        return True
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _refuse_unreadable(error: OSError) -> None:
    problem = msg(
        "folder_unreadable", "{folder} cannot be searched: {cause}.", folder=error.filename, cause=error.strerror
    )
    raise InputError(problem + msg("name_the_suites", " Name the suites or their own folders."))


def _missing(path: Path) -> InputError:
    close = nearest(path.name, [other.name for other in path.parent.glob("*")]) if os.path.isdir(path.parent) else None
    remedy = msg("check_the_path", "Check the path.")
    if close:
        remedy = msg("did_you_mean", 'Did you mean "{name}"?', name=path.parent / close)
    return InputError(msg("no_such_path", 'there is no file or folder "{path}". {remedy}', path=path, remedy=remedy))


def select(suite: Suite, keyword: str | None = None, tags: Iterable[str] = ()) -> list[Case]:
    """The cases, in written order, that fit the keyword and have any of the tags. Skipped ones are among them."""
    cases = suite.all_cases()
    if keyword and keyword.strip():
        cases = [case for case in cases if case.id == keyword] or _matching(cases, keyword)
    if wanted_tags := set(tags):
        cases = [case for case in cases if not wanted_tags.isdisjoint(case.tags)]
    return cases


def _matching(cases: list[Case], keyword: str) -> list[Case]:
    try:
        test = _Expression(keyword).whole()
    except _Phrase:
        test = _holds(keyword.strip())
    return [case for case in cases if test("\n".join((case.id, case.description, *case.tags)).casefold())]


def _holds(words: str) -> _Test:
    folded = words.casefold()
    return lambda text: folded in text


class _Phrase(Exception):
    """The keyword is prose, such as "does not refund (twice)", which may well be the id of a case in another suite."""


class _Expression:
    """A parser of keywords that are joined by `and`, `or`, `not` and parentheses."""

    def __init__(self, keyword: str) -> None:
        self.keyword = keyword
        self.tokens = re.findall(r"[()]|[^\s()]+", keyword)

    def whole(self) -> _Test:
        if not {"and", "or", "not"}.intersection(self.tokens) and self.tokens[0] != "(":
            raise _Phrase
        test = self.either()
        if self.take(")"):
            raise self.malformed(msg("keyword_stray_parenthesis", 'a ")" closes nothing'))
        if self.tokens:
            raise _Phrase
        return test

    def take(self, token: str) -> bool:
        return self.tokens[:1] == [token] and bool(self.tokens.pop(0))

    def either(self) -> _Test:
        tests = [self.both()]
        while self.take("or"):
            tests.append(self.both())
        return lambda text: any(test(text) for test in tests)

    def both(self) -> _Test:
        tests = [self.term()]
        while self.take("and"):
            tests.append(self.term())
        return lambda text: all(test(text) for test in tests)

    def term(self) -> _Test:
        if self.take("not"):
            negated = self.term()
            return lambda text: not negated(text)
        if self.take("("):
            inner = self.either()
            if not self.take(")"):
                raise self.malformed(msg("keyword_open_parenthesis", 'a "(" is not closed'))
            return inner
        words = []
        while self.tokens and self.tokens[0] not in _OPERATORS:
            words.append(self.tokens.pop(0))
        if words:
            return _holds(" ".join(words))
        if self.tokens:
            raise self.malformed(msg("keyword_lacks_word", 'a word is missing before "{token}"', token=self.tokens[0]))
        raise self.malformed(msg("keyword_ends_early", "a word is missing at the end"))

    def malformed(self, problem: Sentence) -> InputError:
        said = msg("keyword_malformed", '-k "{keyword}": {problem}.', keyword=self.keyword, problem=problem)
        return InputError(said + msg("keyword_example", ' Write it like -k "refund and not (slow or live)".'))
