"""The regular expressions and JSONPaths that users write, run under a time limit."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from towtank.core.errors import OverLimit
from towtank.core.sentences import Text, msg, msg_count
from towtank.core.values import clip, show

REGEX_SECONDS = 2.0
REGEX_CHARACTERS_PER_SECOND = 1_000_000
"""A search gets `REGEX_SECONDS` of CPU, and one more for so many characters of its text."""
MAX_REGEX_PARTS = 100_000
"""With repeats written out, so `(a{1000}){1000}` has a million."""
T = TypeVar("T")
_over_limit: Callable[[Text], OverLimit] = OverLimit


def report_limits_with(over_limit: Callable[[Text], OverLimit]) -> None:
    """Sets what makes the error for a search that ran out of time, so that the running trial can be stopped too."""
    global _over_limit
    _over_limit = over_limit


class Regex:
    """A search that runs out of time raises OverLimit, so that it is never taken for "no match"."""

    def __init__(self, pattern: str, compiled: Any = None) -> None:
        """`compiled` is for a pattern that the `regex` package has already read."""
        self.pattern = pattern
        self._compiled = compiled

    def search(self, text: str) -> re.Match[str] | None:
        found: re.Match[str] | None = self._run(text, lambda each, seconds: each.search(text, timeout=seconds))
        return found

    def fullmatch(self, text: str) -> re.Match[str] | None:
        found: re.Match[str] | None = self._run(text, lambda each, seconds: each.fullmatch(text, timeout=seconds))
        return found

    def finditer(self, text: str) -> list[re.Match[str]]:
        return self._run(text, lambda compiled, seconds: list(compiled.finditer(text, timeout=seconds)))

    def sub(self, replacement: str, text: str) -> str:
        return self._run(text, lambda compiled, seconds: str(compiled.sub(replacement, text, timeout=seconds)))

    def _run(self, text: str, work: Callable[[Any, float], T]) -> T:
        if self._compiled is None:
            import regex

            from towtank.core.matching.regex_dialect import translated

            self._compiled = regex.compile(translated(self.pattern))
        seconds = REGEX_SECONDS + len(text) // REGEX_CHARACTERS_PER_SECOND
        try:
            return work(self._compiled, seconds)
        except (TimeoutError, MemoryError) as error:
            # The text is not shown, since the pattern may be one that hides secrets.
            size = msg_count("count_characters", "{count} character", "{count} characters", count=len(text))
            facts = {"pattern": clip(self.pattern, 80), "seconds": seconds, "size": size}
            problem = msg(
                "regex_timeout",
                "the regular expression /{pattern}/ did not finish within {seconds:g} s on {size}",
                **facts,
            )
            if isinstance(error, MemoryError):
                problem = msg("regex_memory", "the regular expression /{pattern}/ ran out of memory on {size}", **facts)
            remedy = msg(
                "rewrite_regex", "Rewrite it so that no text can match in many ways, as it can in (a|aa)+ or (.*)*."
            )
            raise _over_limit(problem + "\n" + remedy) from None


@functools.lru_cache(maxsize=4096)
def compile_regex(text: str) -> Regex:
    """Raises ValueError for a pattern that `re` refuses, or that is too large."""
    from towtank.core.matching.regex_dialect import parts_in

    try:
        re.compile(text)
        parts = parts_in(text)
    except (re.error, RecursionError, OverflowError) as error:
        facts = {"pattern": show(text, 60), "error": error}
        reason = msg("regex_invalid", "{pattern} is not a valid regular expression: {error}.", **facts)
        raise ValueError(reason) from None
    if parts > MAX_REGEX_PARTS:
        problem = msg(
            "regex_too_large",
            "the regular expression {pattern} has more than {limit:,} parts once its repeats are written out. "
            "Use + or a smaller count.",
            pattern=show(text, 60),
            limit=MAX_REGEX_PARTS,
        )
        raise ValueError(problem)
    return Regex(text)


@functools.lru_cache(maxsize=1024)
def compile_path(path: str) -> Any:
    """Raises `jsonpath.JSONPathError` for a path that cannot be read."""
    from jsonpath import JSONPathError

    try:
        return _environment().compile(path)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise JSONPathError(str(error).rstrip(".")) from None


def find_all(path: str, value: Any) -> list[Any]:
    """All that a JSONPath picks from a value."""
    if not isinstance(value, dict | list):
        # The library would parse a text as JSON.
        return [value] if path.strip() == "$" else []
    return list(compile_path(path).findall(value))


def _limited(pattern: re.Pattern[str]) -> Regex:
    flags = "".join(letter for letter in "aims" if pattern.flags & getattr(re, letter.upper()))
    return compile_regex(f"(?{flags}){pattern.pattern}" if flags else pattern.pattern)


@functools.cache
def _environment() -> Any:
    import jsonpath
    from jsonpath.function_extensions import Match, Search

    class Environment(jsonpath.JSONPathEnvironment):
        def compare(self, left: object, operator: str, right: object) -> bool:
            return super().compare(left, operator, _limited(right) if isinstance(right, re.Pattern) else right)

    def limit(function: Any) -> Any:
        """These two take RFC 9535's patterns, which the library itself gives to `regex`."""
        compiled = function.check_cache
        function.check_cache = lambda pattern: (found := compiled(pattern)) and Regex(pattern, found)
        return function

    environment = Environment()
    environment.function_extensions.update(match=limit(Match(thread_safe=True)), search=limit(Search(thread_safe=True)))
    return environment
