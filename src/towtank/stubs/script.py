"""A script while it is being served."""

import itertools
from collections import deque
from collections.abc import Iterable

from towtank.core.messages import ToolCall, estimate_tokens, parse_arguments
from towtank.core.script import ScriptedReply
from towtank.core.values import as_text, plain
from towtank.wire.codec import ModelReply, ModelRequest

WHOLE_CASE = 0
_serials = itertools.count(1)


class Script:
    """The replies of a whole case, or of each of its turns."""

    def __init__(self) -> None:
        self._waiting: dict[int, deque[ScriptedReply]] = {}
        self._calls = 0
        self.served = 0

    def add(self, replies: Iterable[ScriptedReply], turn: int = WHOLE_CASE) -> None:
        self._waiting.setdefault(turn, deque()).extend(replies)

    def take(self, turn: int) -> ScriptedReply | None:
        waiting = self._waiting.get(turn) or self._waiting.get(WHOLE_CASE)
        self.served += bool(waiting)
        return waiting.popleft() if waiting else None

    def left_over(self) -> list[ScriptedReply]:
        return [reply for waiting in self._waiting.values() for reply in waiting]

    def as_reply(self, scripted: ScriptedReply, request: ModelRequest) -> ModelReply:
        calls: list[ToolCall] = []
        for call in scripted.call:
            self._calls += 1
            calls.append(
                {"name": call.tool, "args": parse_arguments(plain(call.args)), "id": call.id or f"call_{self._calls}"}
            )
        usage = {
            "input_tokens": estimate_tokens(as_text([request.messages, request.tools])),
            "output_tokens": estimate_tokens((scripted.text or "") + (as_text(calls) if calls else "")),
            "estimated": True,
        }
        # Frameworks merge messages that share an id, so each reply gets its own.
        return ModelReply(scripted.text, calls, "tool_calls" if calls else "stop", usage, id=f"towtank{next(_serials)}")
