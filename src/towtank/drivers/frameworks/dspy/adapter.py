"""DSPy: `ReAct`, `Predict` and any other module."""

import inspect
from collections.abc import Mapping
from typing import Any, get_args

import dspy

from towtank.core.agent import Answer
from towtank.core.errors import CannotTest
from towtank.core.sentences import msg
from towtank.core.values import as_text, plain
from towtank.drivers.answers import read_answer
from towtank.drivers.history import history_refused, preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Field, Keys

_WORKINGS = ("reasoning", "trajectory", "history", "termination_reason")
"""The fields of a prediction that say how it came about."""
_USUAL_TEXTS = ("question", "query", "user_request", "request", "user_message", "message", "user_input", "input")


class DSPyAdapter(Adapter):
    """A session in which the user's text is one input of a module. It has a memory if another takes a `History`."""

    agent_types = dspy.Module

    @classmethod
    def accepts(cls, agent: Any) -> bool:
        if isinstance(agent, dspy.Module) and _text_input(_inputs(agent)) is None:
            problem = msg("module_takes_no_text", "the module has no input that takes the user's text.")
            raise CannotTest(problem + msg("name_calling_function", " Name a function of yours that calls it."))
        return isinstance(agent, dspy.Module)

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The module's other inputs."""
        inputs = _inputs(agent)
        given = (_text_input(inputs), _history_input(inputs))
        return Keys({name: field for name, field in inputs.items() if name not in given}, takes_others=False)

    async def start(self) -> None:
        inputs = _inputs(self.agent)
        self._text, self._history = _text_input(inputs) or "", _history_input(inputs)
        if self.options.history and not self._history:
            raise history_refused(msg("no_history_input", "the module has no dspy.History input to receive it"))
        for role, text in preset_texts(self.options, system_refused_by="DSPy"):
            if role == "user" or not self.messages:
                self.messages.append({})
            self.messages[-1] |= {self._text: text} if role == "user" else self._as_outputs(text)

    async def say(self, text: str) -> Answer:
        before, kept = self.messages, self.history_before(text)
        inputs = {**(self.context or {}), self._text: text}
        if self._history:
            inputs[self._history] = dspy.History(messages=list(kept))
        result = await self._run(inputs)
        fields = dict(result.items()) if isinstance(result, dspy.Prediction) else {"answer": result}
        outputs = {name: value for name, value in fields.items() if name not in _WORKINGS} or fields
        if isinstance(fields.get("history"), dspy.History):
            whole = fields["history"].messages
        else:
            whole = [*kept, {self._text: text, **outputs}]
        if self._history:
            self.remember(before, whole, whole[len(kept) :])
        return read_answer(*outputs.values()) if len(outputs) == 1 else Answer(plain(outputs))

    async def _run(self, inputs: dict[str, Any]) -> Any:
        is_async = not hasattr(type(self.agent), "forward")
        if self.options.stream:
            items = [item async for item in dspy.streamify(self.agent, is_async_program=is_async)(**inputs)]
            return items[-1]
        return await (self.agent.acall(**inputs) if is_async else self.thread.run(self.agent, **inputs))

    def _as_outputs(self, reply: str) -> dict[str, Any]:
        """An earlier reply as the module would have given it."""
        signatures = (_signature(each) for each in (self.agent, *reversed(self.agent.predictors())))
        names = (name for signature in signatures if signature for name in reversed(signature.output_fields))
        outputs = {next(names, "answer"): reply}
        if not _submits(self.agent):
            return outputs
        from dspy.adapters.types.tool import ToolCallResults

        call = dspy.ToolCalls.ToolCall(id=f"history_{len(self.messages)}", name="submit", args=outputs)
        results = ToolCallResults.from_tool_calls_and_values([call], [outputs], [False])
        return {"tool_calls": dspy.ToolCalls(tool_calls=[call], tool_call_results=results)}

    def role_and_text(self, message: Any) -> tuple[str, str]:
        return "user" if self._text in message else "assistant", as_text(plain(list(message.values())))


def _submits(agent: Any) -> bool:
    """Whether it is a ReAct loop that ends with a call of `submit`. That takes a history beside its signature."""
    return isinstance(agent, dspy.ReAct) and "submit" in agent.tools and "history" in agent.react.signature.input_fields


def _signature(module: Any) -> Any:
    return getattr(module, "signature", None) or getattr(getattr(module, "predict", None), "signature", None)


def _inputs(agent: Any) -> dict[str, Field]:
    """Those that `forward` names. DSPy's own modules name none, and take their signature's."""
    forward = getattr(type(agent), "forward", None) or getattr(type(agent), "aforward", None)
    parameters = list(inspect.signature(forward).parameters.values())[1:] if forward else []
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    if named:
        return {
            each.name: Field(
                str if each.annotation in (each.empty, "str") else each.annotation, each.default is each.empty
            )
            for each in named
        }
    signature = next(filter(None, map(_signature, (agent, *agent.predictors()))), None)
    fields = signature.input_fields if signature else {}
    inputs = {name: Field(field.annotation, field.is_required()) for name, field in fields.items()}
    return inputs | {"history": Field(dspy.History)} if _submits(agent) else inputs


def _history_input(inputs: Mapping[str, Field]) -> str | None:
    typed = (name for name, field in inputs.items() if dspy.History in (field.hint, *get_args(field.hint)))
    return next(typed, "history" if "history" in inputs else None)


def _text_input(inputs: Mapping[str, Field]) -> str | None:
    """Of several, one with a usual name, or else the first: a signature often has `context` before `question`."""
    history = _history_input(inputs)
    texts = [name for name, field in inputs.items() if str in (field.hint, *get_args(field.hint)) and name != history]
    return next((name for name in _USUAL_TEXTS if name in texts), next(iter(texts), None))
