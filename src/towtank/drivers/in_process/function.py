"""An agent that is a function: the user's text goes in, and a reply comes out."""

import dataclasses
import inspect
from collections.abc import AsyncIterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from towtank.core.agent import Answer, Attachment, SessionOptions
from towtank.core.errors import CannotTest
from towtank.core.sentences import msg
from towtank.core.shape import per_type
from towtank.core.values import UNSET
from towtank.drivers.answers import THE_REPLY, answer_of, answer_reading, read_answer, text_of
from towtank.drivers.attachments import require_images
from towtank.drivers.history import History, history_refused
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import annotation_of, fields_of
from towtank.runtime.sizes import joined_size

_GIVEN = ("history", "session_id", "user_id", "context", "attachments")
_FOR_CONVERSATION = ("thread_id", "thread", "conversation_id")
_FOR_FILES = ("attachments", "files", "images")
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class FunctionAdapter(Adapter):
    """A session of calls of any callable that no framework claims. It may be blocking or async, and may stream."""

    @classmethod
    def accepts(cls, agent: Any) -> bool:
        if not callable(agent) or inspect.isclass(agent):
            return False
        _require_signature(agent)
        return True

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        return annotation_of(agent, "context") if "context" in _form(agent)[0] else None

    async def start(self) -> None:
        function, options = self.agent, self.options
        # A module's own function is asked about on every trial. Anything made for one session must not be kept alive.
        lasts = type(function) is FunctionType and "<locals>" not in function.__qualname__
        given, self._text_name, self._is_async = _lasting_form(function) if lasts else _form(function)
        self.needs_closing = not self._is_async
        self._arguments: dict[str, Any] = {}
        for name in given:
            self._arguments[name] = options.session_id if name in _FOR_CONVERSATION else getattr(options, name, None)
        if "attachments" in given:
            self._arguments["attachments"] = []
        if "context" in given:
            self._arguments["context"] = self.context
            if options.context is UNSET and _has_default(function, "context"):
                del self._arguments["context"]
        if options.arguments:
            self._arguments |= variant_arguments(function, options)
        self._history = History(options) if "history" in self._arguments else None
        if options.history and not self._history:
            raise history_refused(msg("no_history_parameter", 'the agent has no "history" parameter to receive it'))

    async def say_with(self, text: str, attached: Sequence[Attachment]) -> Answer:
        signature = _signature(self.agent)
        names = list(signature.parameters) if signature else []
        text_name = self._text_name or next(iter(names), None)
        name = next((name for name in _FOR_FILES if name in names and name != text_name), None)
        if name is None:
            raise attached[0].refused(msg("no_attachments_parameter", 'the agent has no "attachments" parameter.'))
        if name == "images":
            require_images(attached, '"images"')
        return await self.say(text, {name: [str(each.path) for each in attached]})

    async def say(self, text: str, files: dict[str, Any] | None = None) -> Answer:
        arguments = self._arguments | files if files else self._arguments
        if self._history:
            arguments = arguments | {"history": self._history.before(text)}
        if self._is_async:
            result = self._invoke(text, arguments)
        else:
            result = await self.thread.run(self._invoke_blocking, text, arguments)
        if inspect.isawaitable(result):
            result = await result
        # An abstract class is slow to ask.
        if type(result) not in (str, dict) and isinstance(result, AsyncIterable):
            result = await _joined_async(result)
        answer = result if type(result) is Answer else read_answer(result)
        if self._history:
            self._history.add(text, answer.reply)
        return answer

    def _invoke(self, text: str, arguments: dict[str, Any]) -> Any:
        if self._text_name:
            return self.agent(**arguments, **{self._text_name: text})
        return self.agent(text, **arguments)

    def _invoke_blocking(self, text: str, arguments: dict[str, Any]) -> Any:
        result = self._invoke(text, arguments)
        return _joined(result) if isinstance(result, Iterator) else result


def _joined(pieces: Iterator[Any]) -> Answer:
    reading, texts, size = answer_reading(), [], 0
    for piece in pieces:
        texts.append(text_of(reading, piece))
        size = joined_size(size, texts[-1], THE_REPLY)
    return answer_of(reading, "".join(texts))


async def _joined_async(pieces: Any) -> Answer:
    reading, texts, size = answer_reading(), [], 0
    async for piece in pieces:
        texts.append(text_of(reading, piece))
        size = joined_size(size, texts[-1], THE_REPLY)
    return answer_of(reading, "".join(texts))


def accepted_arguments(function: Any, **offered: Any) -> dict[str, Any]:
    """Those that the function names."""
    signature = _signature(function)
    return {name: value for name, value in offered.items() if signature and name in signature.parameters}


def settings_classes(factory: Any) -> dict[str, type]:
    """For each required parameter whose type is a record that needs no arguments, that type."""
    try:
        # A decorator may pass the arguments itself.
        parameters = inspect.signature(factory, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return {}
    owner = factory.__init__ if inspect.isclass(factory) else factory
    found = {}
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.kind in _BY_KEYWORD:
            kind = annotation_of(owner, parameter.name)
            is_record = inspect.isclass(kind) and (dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields"))
            if is_record and not any(field.is_required for field in fields_of(kind).values()):
                found[parameter.name] = kind
    return found


def variant_arguments(function: Any, options: SessionOptions) -> dict[str, Any]:
    try:
        if signature := _signature(function):
            signature.bind_partial(**options.arguments)
    except TypeError as error:
        problem = msg("variant_args_refused", 'the agent cannot take this variant\'s "args": it {error}', error=error)
        raise CannotTest(problem) from None
    return dict(options.arguments)


def conversation_parameters(function: Any) -> list[str]:
    """Those that get the session's id under another name, since all sessions would share one fixed value.

    One that defaults to None or "" keeps that, which asks a service to open a conversation of its own.
    """
    signature = _signature(function)
    parameters = signature.parameters if signature else {}
    if parameters.keys() <= {*_GIVEN, *_FOR_CONVERSATION}:
        return []
    named = [parameters[name] for name in _FOR_CONVERSATION if name in parameters]
    return [each.name for each in named if each.kind in _BY_KEYWORD and _wants_fixed_text(each)]


def _wants_fixed_text(parameter: inspect.Parameter) -> bool:
    if parameter.default is parameter.empty:
        return parameter.annotation in (str, "str", parameter.empty)
    return isinstance(parameter.default, str) and bool(parameter.default)


def _form(function: Any) -> tuple[list[str], str | None, bool]:
    """The parameters that towtank fills, the one for the text where that is not the first, and whether it is async."""
    signature = _signature(function)
    names = list(signature.parameters) if signature else []
    given = [*_GIVEN, *conversation_parameters(function)]
    others = [name for name in names if name not in given]
    comes_first = "context" in names and all(names.index("context") < names.index(name) for name in others)
    if comes_first and all(_has_default(function, name) for name in others):
        # In `answer(context, style="brief")` nothing else can be the text.
        others.insert(0, "context")
    # As in `chat(session_id, message)`.
    text_name = others[0] if others and names[0] != others[0] else None
    callables = (function, type(function).__call__)
    is_async = any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in callables)
    return [name for name in given if name in names and name not in others], text_name, is_async


_lasting_form = per_type(_form)


def _has_default(function: Any, name: str) -> bool:
    parameter = inspect.signature(function).parameters[name]
    return parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _require_signature(function: Any) -> None:
    signature = _signature(function)
    given, text_name, _ = _form(function)
    try:
        if signature and text_name:
            signature.bind(**dict.fromkeys([*given, text_name]))
        elif signature:
            signature.bind("text", **dict.fromkeys(given))
    except TypeError as error:
        facts = {"agent": f"{getattr(function, '__name__', type(function).__name__)}{signature}", "error": error}
        refusal = msg("takes_no_text", "the agent {agent} cannot be called with the user's text: {error}.", **facts)
        refusal += msg("agent_parameters", " It takes the text, and may name history, context, session_id and user_id.")
        refusal += msg("perhaps_factory", " If it makes the agent, write {{factory: ...}}, or give --factory.")
        refusal += msg("or_wrap_it", " Otherwise name a function of yours that calls it with what it needs.")
        raise CannotTest(refusal) from None
