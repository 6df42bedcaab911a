"""Traces from the model traffic in a VCR cassette."""

from typing import Any

from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace, Unread
from towtank.importers.traces import OBSERVED, StepBuilder
from towtank.protocols.apis import codec_of
from towtank.protocols.codec import ModelReply, ModelRequest
from towtank.protocols.effects import generates, is_billed
from towtank.protocols.vcr import exchanges_in


def read(document: Any) -> Trace | None:
    """A cassette is the record of one test, so it is one trace, however many agents spoke in it."""
    if not (isinstance(document, dict) and isinstance(document.get("interactions"), list)):
        return None
    builder, memory = _Builder(), dict[str, Any]()
    for sent, response in exchanges_in(document, ""):
        if codec := codec_of(sent):
            request, reply = codec.read_request(sent, memory), codec.read_reply(response)
            if not reply.error:
                codec.remember(request, reply, memory)
            builder.read(request, reply, response.status)
        elif is_billed(sent) and generates(sent) and response.status < 400:
            builder.add_unread(
                Unread(
                    msg(
                        "exchange_of_unknown_api",
                        "an exchange with {host}{path}, whose API is not known",
                        host=sent.host,
                        path=sent.path,
                    )
                )
            )
    if not any(step.kind == "model" for step in builder.steps):
        raise ValueError(msg("cassette_no_model", "the cassette holds no request to a model API that towtank reads"))
    builder.end_turn()
    return Trace(tuple(builder.steps), OBSERVED)


class _Builder(StepBuilder):
    """Builds the steps exchange by exchange, and tells where a turn starts from the questions asked."""

    def __init__(self) -> None:
        super().__init__()
        self._asked: set[tuple[int, str]] = set()
        self._last: Step | None = None

    def read(self, request: ModelRequest, reply: ModelReply, status: int) -> None:
        messages = request.messages
        answered = max((index for index, m in enumerate(messages) if m["role"] == "assistant"), default=-1)
        results = [message for message in messages[answered + 1 :] if message["role"] == "tool"]
        for result in results:
            self.answer(result)
        said = [message["content"] for message in messages if message["role"] == "user"]
        question = (len(said), said[-1] if said else "")
        # A retry, or a return to an outer agent, repeats its question. What follows a tool result is the harness's.
        replied = self._last is not None and not self._last.error and not self._last.output["tool_calls"]
        if not self.turn or (not results and (replied or question not in self._asked)):
            self.end_turn()
            self.turn += 1
            self.add("user", input=question[1])
        self._asked.add(question)
        facts = {"usage": reply.usage, "error": reply.error, "meta": {"status": status} if status >= 400 else None}
        self._last = self.add("model", request.model, input=request.as_input(), output=reply.as_output(), **facts)
        self.add_hosted(self._last, reply.reading)
        self.add_calls(self._last, reply.tool_calls, inferred=True)
        # Each request repeats the conversation.
        noted = [step.output for step in self.steps if step.kind == "unread"]
        self.add_unread(*(each for each in request.unread if each.value not in noted), *reply.reading.unread)

    def end_turn(self) -> None:
        last = self._last
        if last and (last.error or not last.output["tool_calls"]):
            self.add("reply", output=None if last.error else last.output["text"], error=last.error)
