"""The check that calls a function of the user's."""

import asyncio
import dis
import functools
import inspect
import traceback
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from towtank.checks.base import status_of, wrong_form
from towtank.checks.layout import explain
from towtank.checks.unread import calls_unseen
from towtank.core.errors import InputError, describe_exception
from towtank.core.matching.patterns import as_words
from towtank.core.sentences import Sentence, msg
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Trace
from towtank.core.values import plain, show
from towtank.core.verdict import STATUSES, Verdict
from towtank.runtime.imports import failure_place, resolve
from towtank.runtime.threads import in_thread


@dataclass
class Python(Check):
    """A function takes the trace, and returns a bool, a bool with a reason, or a Verdict; or it asserts."""

    key: ClassVar[str] = "python"
    shorthand: ClassVar[str] = "function"

    function: Any
    """`module:function`, or in Python the function itself."""
    _: KW_ONLY
    args: dict[str, Any] = field(default_factory=dict)
    """Passed by keyword, after the trace."""
    tools: tuple[str, ...] = ()
    """The tools that the function asks about. They are watched, and if they cannot be the verdict is `unknown`."""
    loaded: Any = field(default=None, init=False, compare=False, repr=False)
    """The function, once the check is prepared."""

    def __post_init__(self) -> None:
        if not callable(self.function) and not isinstance(self.function, str):
            raise BadKey("function", wrong_form(self.key, "module:function", self.function))
        self.tools = tuple(as_words(self.tools))

    @property
    def name(self) -> str:
        if isinstance(self.function, str):
            return self.function
        return getattr(self.function, "__name__", type(self.function).__name__)

    def tool_names(self) -> Iterable[str]:
        return self.tools

    def prepare(self, folder: Path) -> None:
        if self.loaded is None:
            found = resolve(self.function, folder, self.source) if isinstance(self.function, str) else self.function
            try:
                inspect.signature(found).bind(None, **self.args)
            except (TypeError, ValueError) as error:
                said = msg("check_not_callable", '"{name}" cannot be called: {error}.', name=self.name, error=error)
                said += msg("write_check_as", " Write it as def check({args}).", args=", ".join(["trace", *self.args]))
                raise InputError(said, self.source) from None
            self.loaded = found

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        self.prepare(context.suite.folder)
        wanted = msg("wants_python", "python {name}", name=self.name)
        if unseen := [name for name in self.tools if not trace.sees_tool(name)]:
            return Verdict("unknown", explain(wanted, calls_unseen(", ".join(unseen))))
        try:
            call = functools.partial(self.loaded, trace, **self.args)
            result = call() if inspect.iscoroutinefunction(self.loaded) else await in_thread(call)
            if inspect.isawaitable(result):
                result = await result
        except AssertionError as error:
            text = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
            said = msg("assertion_failed", "assertion failed{place}: {text}", place=failure_place(error), text=text)
            return Verdict("fail", explain(wanted, said))
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # sys.exit() and pytest.fail() must not end the whole run.
            text, place = describe_exception(error), failure_place(error)
            said = msg("python_check_raised", "the check raised{place}: {error}", place=place, error=text)
            return Verdict("error", explain(wanted, said))
        return _verdict(result, self.loaded, wanted)


def _verdict(result: Any, function: Callable[..., Any], wanted: Sentence) -> Verdict:
    if isinstance(result, Verdict) and result.status in STATUSES:
        return result.replace(reason=result.sentence or wanted, data=plain(result.data))
    match plain(result):
        case bool(holds):
            return Verdict(status_of(holds), wanted + msg("python_returned", " returned {value}", value=holds))
        case [bool(holds), str(reason)]:
            return Verdict(status_of(holds), explain(wanted, reason))
        case None if _asserts(function):
            return Verdict("pass", wanted)
        case None:
            said = msg("python_returned_none", "it returned None and has no assert. Return True or False.")
            return Verdict("unknown", explain(wanted, said))
    said = msg("python_returned_other", "it returned {value}.", value=show(result, 80))
    said += msg("return_verdict", " Return a bool, (bool, reason) or a Verdict.")
    return Verdict("error", explain(wanted, said))


def _asserts(function: Any) -> bool:
    """Read from the bytecode, where `python -O` has removed the asserts that would not run."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    # The instruction is spelt differently by Python 3.14, and by pytest's rewriting.
    return code is not None and any(
        step.opname == "LOAD_ASSERTION_ERROR" or (step.opname != "LOAD_CONST" and "AssertionError" in step.argrepr)
        for step in dis.get_instructions(code)
    )
