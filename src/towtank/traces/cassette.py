"""Traces from the model traffic in a VCR cassette."""

from typing import Any

from towtank.core.messages import Message
from towtank.core.trace import Kind, Step, Trace
from towtank.wire.codec import ModelReply, ModelRequest
from towtank.wire.routes import codec_of
from towtank.wire.vcr import exchanges_in


def traces_from_cassette(document: Any, file: str) -> list[Trace]:
    """A cassette is the record of one test, so it is one trace, however many agents spoke in it."""
    builder, memory = _Builder(), dict[str, Any]()
    for sent, response in exchanges_in(document, file):
        if codec := codec_of(sent):
            request, reply = codec.read_request(sent, memory), codec.read_reply(response)
            if not reply.error:
                codec.remember(request, reply, memory)
            builder.read(request, reply, response.status)
    if not builder.steps:
        raise ValueError("the cassette holds no request to a model API that towtank reads")
    return [builder.finish()]


class _Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._turn = 0
        self._waiting: list[Step] = []
        self._asked: set[tuple[int, str]] = set()
        self._last: Step | None = None

    def _add(self, kind: Kind, name: str = "", **fields: Any) -> Step:
        self.steps.append(Step(len(self.steps) + 1, kind, name, turn=self._turn, **fields))
        return self.steps[-1]

    def read(self, request: ModelRequest, reply: ModelReply, status: int) -> None:
        messages = request.messages
        answered = max((index for index, m in enumerate(messages) if m["role"] == "assistant"), default=-1)
        results = [message for message in messages[answered + 1 :] if message["role"] == "tool"]
        for result in results:
            self._take(result)
        said = [message["content"] for message in messages if message["role"] == "user"]
        question = (len(said), said[-1] if said else "")
        # A retry, or a return to an outer agent, repeats its question. What follows a tool result is the harness's.
        replied = self._last is not None and not self._last.error and not self._last.output["tool_calls"]
        if not self._turn or (not results and (replied or question not in self._asked)):
            self._end_turn()
            self._turn += 1
            self._add("user", input=question[1])
        self._asked.add(question)
        facts = {"usage": reply.usage, "error": reply.error, "meta": {"status": status} if status >= 400 else None}
        model = self._last = self._add(
            "model", request.model, input=request.as_input(), output=reply.as_output(), **facts
        )
        for call in reply.tool_calls:
            meta = {"call_id": call.get("id"), "unanswered": True}
            step = self._add("tool", call["name"], input=call["args"], parent=model.id, inferred=True, meta=meta)
            self._waiting.append(step)

    def _take(self, result: Message) -> None:
        """Some vendors give no ids, and then the client makes up its own."""
        same_id = [step for step in self._waiting if step.fact("call_id") == result.get("tool_call_id", "")]
        no_id = [s for s in self._waiting if not s.fact("call_id") and result.get("name", s.name) == s.name]
        if step := min(same_id or no_id, key=lambda step: (-(step.parent or 0), step.id), default=None):
            self._waiting.remove(step)
            error = (result["content"] or "error") if result.get("is_error") else None
            meta = {"call_id": step.fact("call_id")}
            self.steps[step.id - 1] = step._replace(output=result["content"], error=error, meta=meta)

    def _end_turn(self) -> None:
        if (last := self._last) and (last.error or not last.output["tool_calls"]):
            self._add("reply", output=None if last.error else last.output["text"], error=last.error)

    def finish(self) -> Trace:
        self._end_turn()
        return Trace(tuple(self.steps), frozenset({"user", "reply", "model", "tool"}))
