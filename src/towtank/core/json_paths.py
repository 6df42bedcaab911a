"""JSONPath, with the regular expressions of its filters under the time limit."""

import functools
import re
from typing import Any

from towtank.core.regexes import Regex, compile_regex


@functools.lru_cache(maxsize=1024)
def compile_path(path: str) -> Any:
    """Raises `jsonpath.JSONPathError` for a path that cannot be read."""
    from jsonpath import JSONPathError

    try:
        return _environment().compile(path)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise JSONPathError(str(error).rstrip(".")) from None


def _limited(pattern: re.Pattern[str]) -> Regex:
    flags = "".join(letter for letter in "aims" if pattern.flags & getattr(re, letter.upper()))
    return compile_regex(f"(?{flags})" * bool(flags) + pattern.pattern)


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
