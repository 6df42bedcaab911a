"""A trace from a list of chat messages."""

from typing import Any

from towtank.core.messages import Message
from towtank.core.trace import Kind, Step, Trace
from towtank.core.values import plain, show
from towtank.traces.message_logs import read_any_messages

_OBSERVED = frozenset({"user", "reply", "model", "tool"})


def trace_from_messages(written: list[Any]) -> Trace:
    """Raises ValueError for messages of the wrong shape."""
    messages = read_any_messages(plain(written))
    builder = _Builder()
    for index, message in enumerate(messages):
        builder.read(index, message)
    if not builder.steps:
        raise ValueError("it has no user or assistant message, so there is nothing to check")
    if model := builder.last_model:
        # Every request is a prefix of the last. Keeping each would take quadratic space.
        request = {"messages": messages[: model.fact("messages_sent")], "tools": [], "params": {}}
        builder.steps[model.id - 1] = model._replace(input=request)
    return Trace(tuple(builder.steps), _OBSERVED)


class _Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.last_model: Step | None = None
        self._turn = 0
        self._waiting: dict[str | None, list[Step]] = {}
        """Calls with no result yet, by id. Real logs reuse ids, across replies and within one."""

    def read(self, index: int, message: Message) -> None:
        if message["role"] == "user":
            self._turn += 1
            self._add("user", input=message["content"])
        elif message["role"] == "assistant":
            self._read_assistant(index, message)
        elif message["role"] == "tool":
            self._read_result(index, message)
        elif message["role"] != "system":
            raise ValueError(f"message {index + 1} has the role {show(message['role'])}, which is not a chat role")

    def _add(self, kind: Kind, name: str = "", **fields: Any) -> Step:
        self.steps.append(Step(len(self.steps) + 1, kind, name, turn=self._turn, **fields))
        return self.steps[-1]

    def _read_assistant(self, index: int, message: Message) -> None:
        calls = message.get("tool_calls") or []
        output = {"text": message["content"], "tool_calls": calls}
        model = self.last_model = self._add("model", output=output, meta={"messages_sent": index})
        for call in calls:
            meta = {"call_id": call.get("id"), "unanswered": True}
            step = self._add("tool", call["name"], input=call["args"], parent=model.id, meta=meta)
            self._waiting.setdefault(call.get("id") or None, []).append(step)
        if not calls:
            self._add("reply", output=message["content"])

    def _read_result(self, index: int, message: Message) -> None:
        call_id = message.get("tool_call_id") or None
        if call_id in self._waiting:
            candidates = self._waiting[call_id]
        else:
            # One side has no id, so the name or the order decides.
            candidates = self._waiting.get(None, []) if call_id else [s for w in self._waiting.values() for s in w]
        if not candidates:
            # Dropping the result would hide a call from `not_called`.
            raise ValueError(f"message {index + 1} is a tool result, but no earlier call is waiting for it")
        named = [step for step in candidates if step.name == message.get("name")] or candidates
        step = min(named, key=lambda step: (-(step.parent or 0), step.id))
        key = step.fact("call_id") or None
        self._waiting[key].remove(step)
        if not self._waiting[key]:
            del self._waiting[key]
        self.steps[step.id - 1] = step._replace(**_outcome(message), meta={"call_id": key})


def _outcome(message: Message) -> dict[str, Any]:
    return {"output": message["content"], "error": (message["content"] or "error") if message.get("is_error") else None}
