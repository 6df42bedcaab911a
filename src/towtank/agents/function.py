"""An agent that is a function: the user's text goes in, and a reply comes out."""

import inspect
from collections.abc import Iterator
from typing import Any

from towtank.agents.adapter import Adapter
from towtank.agents.answers import read_answer, text_of
from towtank.agents.history import History
from towtank.core.agent import Answer, Opening, Session
from towtank.core.errors import CannotTest
from towtank.core.shape import per_type
from towtank.core.threads import SessionThread


class FunctionAdapter(Adapter):
    def accepts(self, agent: Any) -> bool:
        if not callable(agent) or inspect.isclass(agent):
            return False
        _require_signature(agent)
        return True

    async def open(self, agent: Any, opening: Opening, thread: SessionThread) -> Session:
        return FunctionSession(agent, opening, thread)


class FunctionSession(Session):
    def __init__(self, function: Any, opening: Opening, thread: SessionThread) -> None:
        self._function = function
        self._thread = thread
        self._arguments = accepted_arguments(function, history=None, **ids_of(opening))
        self._arguments |= variant_arguments(function, opening)
        self._history = History(opening)
        if opening.history and "history" not in self._arguments:
            raise CannotTest('the case has a history, but the agent has no "history" parameter to receive it')

    async def say(self, text: str) -> Answer:
        arguments = self._arguments
        if "history" in arguments:
            arguments = arguments | {"history": self._history.before(text)}
        if _is_async(self._function):
            result = self._function(text, **arguments)
        else:
            result = await self._thread.run(self._call, text, arguments)
        if inspect.isawaitable(result):
            result = await result
        if hasattr(type(result), "__aiter__"):
            result = "".join([text_of(piece) async for piece in result])
        answer = read_answer(result)
        self._history.add(text, answer.reply)
        return answer

    def _call(self, text: str, arguments: dict[str, Any]) -> Any:
        result = self._function(text, **arguments)
        return "".join(map(text_of, result)) if isinstance(result, Iterator) else result


def ids_of(opening: Opening) -> dict[str, str]:
    return {"session_id": opening.session_id, "user_id": opening.user_id}


def accepted_arguments(function: Any, **offered: Any) -> dict[str, Any]:
    """Those that the function names."""
    named = signature.parameters if (signature := _signature(function)) else ()
    return {name: value for name, value in offered.items() if name in named}


def variant_arguments(function: Any, opening: Opening) -> dict[str, Any]:
    try:
        if opening.arguments and (signature := _signature(function)):
            signature.bind_partial(**opening.arguments)
    except TypeError as error:
        raise CannotTest(f'the agent cannot take this variant\'s "args": it {error}') from None
    return dict(opening.arguments)


def _is_async(function: Any) -> bool:
    if inspect.iscoroutinefunction(function):
        return True
    forms = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)


def _signature(function: Any) -> inspect.Signature | None:
    # A module's own function is asked about on every trial. Anything made for one session must not be kept alive.
    if inspect.isfunction(function) and "<locals>" not in function.__qualname__:
        return _lasting_signature(function)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


_lasting_signature = per_type(inspect.signature)


def _require_signature(function: Any) -> None:
    try:
        if signature := _signature(function):
            signature.bind("text", **accepted_arguments(function, history=None, session_id=None, user_id=None))
    except TypeError as error:
        raise CannotTest(
            f"the agent {getattr(function, '__name__', type(function).__name__)}{signature} cannot be called with the "
            f"user's text: {error}. It takes the text first, and may name history, session_id and user_id. "
            "If it makes the agent, write {factory: ...}."
        ) from None


ADAPTER = FunctionAdapter()
