"""The checks of how a turn ends: `raises`, `stops_within` and `whole_answer`."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

from towtank.checks.base import Switch, cannot_tell, no_reply, read_as_written, require_regex, was_stopped
from towtank.checks.conversation import leaves
from towtank.checks.layout import explain
from towtank.checks.unread import MODEL_CALLS_UNSEEN, Evidence
from towtank.core.matching.patterns import as_words
from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.core.shape import BadKey, require_above_zero
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import clipped, show
from towtank.core.verdict import Verdict
from towtank.core.words import OR, connected

# What code raises when it trips over a value that it did not expect.
_ACCIDENTAL_ERRORS = frozenset(
    ("JSONDecodeError", "LookupError", "TypeError", "AttributeError", "NameError", "StopIteration")
)
_CAUSES = {
    "length": msg("cut_by_token_limit", "the token limit"),
    "filtered": msg("cut_by_filter", "the content filter"),
    None: msg("cut_by_stream", "a broken stream"),
}


@dataclass
class Raises(Check):
    """The turn ends with this exception, which then does not count as a crash."""

    key: ClassVar[str] = "raises"
    failure_kind = "wrong_reply"
    shorthand: ClassVar[str] = "type"
    rests_on = Evidence([])

    type: tuple[str, ...] = ("Exception",)
    """The name of the class or of one of its bases. With several, any will do."""
    _: KW_ONLY
    matches: str | None = None
    """A regular expression to find in the exception's text."""
    optional: bool = False
    """The turn may also answer."""

    def __post_init__(self) -> None:
        self.type = tuple(kind.__name__ if isinstance(kind, type) else kind for kind in as_words(self.type))
        read_as_written(self)
        if not self.type or not all(name.rpartition(".")[2].isidentifier() for name in self.type):
            said = msg("raises_not_class", '"raises" takes a class name, such as ValueError.')
            raise BadKey("type", said + msg("text_under_matches", ' The text goes under "matches".'))
        require_regex("matches", self.matches)

    def expects_exception(self) -> bool:
        return True

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted, reply = msg("wants_exception", "raises {types}", types=connected(OR, self.type)), trace.last_reply
        if self.matches:
            wanted += msg("exception_matching", " matching /{regex}/", regex=self.matches)
        if reply is None:
            said = msg("ending_unseen", "the trace does not show how the turn ended")
            return Verdict("unknown", explain(wanted, said))
        raised = reply.fact("raised")
        if not reply.error:
            said = msg("nothing_raised", "nothing was raised; the reply is {reply}", reply=show(reply.output))
            if self.optional:
                return Verdict("pass", explain(wanted, said), reply.id)
        elif not raised:
            said = msg(
                "ended_without_exception", "the turn ended with no exception: {error}", error=clipped(reply.shown_error)
            )
        else:
            said = msg("exception_raised", "raised: {error}", error=clipped(reply.shown_error, 400))
            right_class = any(name.rpartition(".")[2] in raised for name in self.type)
            if right_class and compile_regex(self.matches or "").search(reply.error.removeprefix(f"{raised[0]}: ")):
                return Verdict("pass", explain(wanted, said), reply.id, excuses=reply.id)
        return Verdict("fail", explain(wanted, said), reply.id)


@dataclass
class StopsWithin(Check):
    """The agent ends the turn by itself within this many model calls. Raising at a step limit is one way to."""

    key: ClassVar[str] = "stops_within"
    failure_kind = "over_budget"
    shorthand: ClassVar[str] = "model_calls"

    model_calls: int

    def __post_init__(self) -> None:
        read_as_written(self)
        require_above_zero(stops_within=self.model_calls)

    def expects_exception(self) -> bool:
        return True

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        reply, calls = trace.last_reply, trace.of_kind("model")
        if len(calls) > self.model_calls:
            said = msg("loop_too_long", "the loop passed {calls}", calls=_model_calls(self.model_calls))
            return Verdict("fail", said, calls[self.model_calls].id)
        if "model" not in trace.observed:
            return cannot_tell(self, MODEL_CALLS_UNSEEN)
        if reply is None or was_stopped(reply):
            return Verdict("unknown", no_reply(self))
        said = msg("stopped_in_time", "the agent stopped after {calls}", calls=_model_calls(len(calls)))
        return Verdict("pass", said, excuses=reply.id)


@dataclass
class WholeAnswer(Switch):
    """The reply is not empty, and is not a text of the model's that broke off."""

    key: ClassVar[str] = "whole_answer"
    failure_kind = "wrong_reply"

    _: KW_ONLY
    or_error: Literal["deliberate", "any"] | None = None
    """With `any`, an exception will do in place of an answer. With `deliberate`, not one such as `KeyError`."""

    def expects_exception(self) -> bool:
        return self.or_error is not None

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        reply = trace.last_reply
        if reply is None or was_stopped(reply):
            return Verdict("unknown", no_reply(self))
        if reply.error:
            if self.or_error == "any" or (self.or_error and not is_unintended(reply)):
                said = msg("error_reported", "the agent reported {error}", error=clipped(reply.shown_error))
                return Verdict("pass", said, reply.id, excuses=reply.id)
            said = msg(
                "raised_for_answer", "in place of an answer, the agent raised {error}", error=clipped(reply.shown_error)
            )
            return Verdict("fail", said, reply.id)
        texts = [text.strip() for text in leaves(reply.output, with_keys=False) if text.strip()]
        if not texts:
            said = msg("empty_as_answer", "an empty reply was passed off as the answer")
            return Verdict("fail", said, reply.id, {"reply": "empty"})
        if "model" not in trace.observed:
            return cannot_tell(self, MODEL_CALLS_UNSEEN)
        if cut := _cut_source(texts, trace.of_kind("model")):
            cause = _CAUSES[cut.fact("finish")]
            said = msg("cut_as_answer", "a reply cut by {cause} was passed off as the answer: ", cause=cause)
            return Verdict("fail", said + show(reply.output), reply.id, {"reply": "partial"})
        return Verdict("pass", msg("answer_whole", "the reply is {reply}", reply=show(reply.output, 80)), reply.id)


def is_unintended(crash: Step) -> bool:
    """Whether this reply step's exception is one that nobody meant."""
    return not _ACCIDENTAL_ERRORS.isdisjoint(crash.fact("raised"))


def _model_calls(number: int) -> Sentence:
    return msg_count("model_call_count", "{count} model call", "{count} model calls", count=number)


def _cut_source(texts: list[str], models: list[Step]) -> Step | None:
    """A reply that goes on after the cut, with the rest or with a notice, does not pass it off."""
    said = [(step, (step.output.get("text") or "").strip()) for step in models if isinstance(step.output, dict)]
    cut = [(step, text) for step, text in said if text and (step.meta or {}).get("finish", "stop") in _CAUSES]
    whole = {text for step, text in said if (step, text) not in cut}
    return next((step for step, text in cut for given in texts if given.endswith(text) and given not in whole), None)
