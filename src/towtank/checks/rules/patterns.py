"""How a rule describes a step. It compiles to the same `Match` that stubs and checks use."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from msgspec.structs import replace

from towtank.checks.tool_calls.patterns import CallPattern, describe_outcome, why_unseen
from towtank.checks.unread import Undecided
from towtank.core.errors import Source
from towtank.core.matching.http import HttpPattern, http_match
from towtank.core.matching.match import Match
from towtank.core.matching.patterns import as_words, describe, is_matcher, validate
from towtank.core.sentences import Text, msg, sentence_of
from towtank.core.shape import BadKey, build, build_fields, line_of_key, source_field
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, as_text, parse_json, show
from towtank.core.words import OR, connected, word
from towtank.language.words import mentioned

ANY = "*"
DRIFT = "drift"
_OF_TEXT, _OF_CALL = ("text", "mentioned"), ("name", "args", "result", "error")
NAMES = {
    "user": _OF_TEXT,
    "reply": _OF_TEXT,
    "tool": _OF_CALL,
    "http": _OF_CALL,
    "model": ("name", "text", "calls", "error"),
    "route": ("name", "result"),
    "agent": ("name",),
    "state": ("state",),
    DRIFT: ("differences",),
}
"""Each kind of step, with the names that it gives a condition."""
_MAPPED = ("http", "state")
_GOES_WITH = {
    "negated": ("user", "reply"),
    "without": ("user", "reply"),
    "args": ("tool",),
    "result": ("tool", "http"),
    "failed": ("tool", "http", "model", "reply"),
}


@dataclass
class StepPattern:
    """A step, as a rule describes it. One of the first nine keys names the kind of step; `"*"` is any."""

    user: Any = UNSET
    """A word that the text mentions, a list of which it mentions one, or a matcher."""
    reply: Any = UNSET
    tool: Any = UNSET
    """A name, a list of names, or a matcher."""
    model: Any = UNSET
    route: Any = UNSET
    agent: Any = UNSET
    http: Any = UNSET
    state: Any = UNSET
    """Some of the state's keys."""
    drift: Any = UNSET
    """Words in the differences that a snapshot found."""
    negated: bool | None = None
    without: tuple[str, ...] = ()
    """Words that the text does not mention."""
    args: Any = UNSET
    result: Any = UNSET
    failed: bool | None = None
    where: str | None = None
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        kinds = [kind for kind in NAMES if getattr(self, kind) is not UNSET]
        if len(kinds) != 1:
            names = ", ".join(NAMES)
            said = msg("step_needs_kind", "a step needs exactly one of {kinds}, such as {{tool: search}}.", kinds=names)
            if kinds:
                a, b = kinds[:2]
                said += msg("list_steps", ' For "{a}" or "{b}", make a list with an entry for each.', a=a, b=b)
            raise ValueError(said)
        self.kind = kinds[0]
        for key, fitting in _GOES_WITH.items():
            if getattr(self, key) not in (UNSET, None, ()) and self.kind not in fitting:
                said = msg("key_of_other_step", '"{key}" goes with {kinds}', key=key, kinds=connected(OR, fitting))
                raise BadKey(key, said + msg("not_with_kind", ', not with "{kind}". Remove it.', kind=self.kind))
        self._require_subject()
        if self.without:
            validate({"$mentions": self.without})
            _refuse_joined("without", self.without)
        try:
            self.match.validate()
        except BadKey:
            raise
        except ValueError as error:
            raise BadKey(self.kind, sentence_of(error)) from None

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> Self:
        if isinstance(value, cls):
            return value
        built = build_fields(cls, value, file, line, "step")
        if file and built.where is not None:
            built.source = Source(file, line_of_key(value, "where", line))
        return built

    def _require_subject(self) -> None:
        subject = getattr(self, self.kind)
        if self._is_any or is_matcher(subject) or (subject and isinstance(subject, dict) and self.kind in _MAPPED):
            return
        words = as_words(subject)
        if self.kind == "state" or not words or not all(type(w) in (str, int, float) and str(w).strip() for w in words):
            wanted = msg("subject_of_step", "a word or name, a list of them, a matcher")
            if self.kind == "state":
                wanted = msg("subject_of_state", "some of its keys")
            values = {"kind": self.kind, "wanted": wanted, "given": show(subject, 60)}
            said = msg("bad_subject", '"{kind}" takes {wanted} or "*" for any, but is given {given}.', **values)
            raise BadKey(self.kind, said)
        if self.kind != "http":
            _refuse_joined(self.kind, words)

    @property
    def _is_any(self) -> bool:
        subject = getattr(self, self.kind)
        return subject is True or subject == ANY

    @property
    def is_any_reply(self) -> bool:
        return self.kind == "reply" and self._is_any and self.where is None

    @cached_property
    def words(self) -> list[Any]:
        subject = getattr(self, self.kind)
        if is_matcher(subject):
            return as_words(subject.get("$mentions", []))
        return [] if self._is_any else as_words(subject)

    @cached_property
    def call(self) -> CallPattern:
        return CallPattern(self._name, self.args, result=self.result, failed=self.failed)

    @property
    def _name(self) -> Any:
        subject: Any = UNSET if self._is_any else getattr(self, self.kind)
        return {"$any_of": list(subject)} if isinstance(subject, list | tuple) else subject

    @cached_property
    def _text(self) -> Any:
        subject = getattr(self, self.kind)
        pattern = dict(subject) if is_matcher(subject) else {}
        if self.words and not pattern:
            pattern["$mentions"] = self.words
        if self.negated is not None:
            pattern["$negated"] = self.negated
        if self.without:
            unwanted = {"$mentions": list(self.without)}
            pattern["$not"] = {"$any_of": [pattern["$not"], unwanted]} if "$not" in pattern else unwanted
        return pattern or UNSET

    @cached_property
    def match(self) -> Match:
        if self.kind == "tool":
            return self.call.match
        if self.kind == "user":
            return Match("user", input=self._text)
        if self.kind == "reply":
            # A crash is no reply, unless the rule asks for one.
            return Match("reply", output=self._text, failed=bool(self.failed))
        if self.kind == "http":
            wanted: Any = {} if self._is_any else build(HttpPattern, self.http, key="http").wanted()
            return http_match(wanted, self.result)._replace(failed=self.failed)
        if self.kind == DRIFT:
            return Match("state", DRIFT, output=self._text)
        if self.kind == "state":
            wanted = self.state if is_matcher(self.state) else {"$subset": self.state}
            return Match("state", {"$not": DRIFT}, output=UNSET if self._is_any else wanted)
        return Match(self.kind, self._name, failed=self.failed)  # type: ignore[arg-type]

    def accepts(self, step: Step) -> bool:
        """Leaves `where` aside. Raises Undecided where the answer turns on what the trace lacks of a call."""
        if self.kind == "tool":
            if lacking := self.call.cannot_tell(step):
                raise Undecided(msg("step_lacks_part", "the trace holds no {what} for it", what=lacking))
            return self.call.accepts(step)
        if self.without and step.fact("aside"):
            return False  # What a reply must mention is owed by the answer, and not by each remark before it.
        if self.kind == "reply" and step.kind == "reply" and not isinstance(step.output, str):
            step = replace(step, output="" if step.output is None else as_text(step.output))
        return self.match.matches(step)

    def values_of(self, step: Step) -> dict[str, Any]:
        output = UNSET if step.error or step.fact("unanswered") else step.output
        said = step.input if self.kind == "user" else output
        calls: Any = UNSET
        if self.kind == "model" and isinstance(output, dict):
            said, calls = output.get("text") or "", output.get("tool_calls") or []
        text = "" if said is None else said
        if text is not UNSET:
            text = as_text(text)
        args = UNSET if step.input is None else step.input
        values = {"name": step.name, "args": args, "error": step.error, "text": text, "calls": calls}
        values |= {"result": parse_json(output), "state": output, "differences": output}
        if "mentioned" in NAMES[self.kind]:
            values["mentioned"] = text if text is UNSET else mentioned(self.words, text)
        return {name: values[name] for name in NAMES[self.kind]}

    def why_unseen(self, trace: Trace) -> Text:
        """Why the trace may lack steps that match, or nothing if it has them all."""
        if self.kind == "tool":
            return why_unseen([self.call], trace)
        if self.kind in trace.observed:
            return ""
        return msg("kind_unseen", "{kind} steps are not visible here", kind=word(self.kind))

    def describe(self) -> Text:
        where = msg("step_where", " where {where}", where=self.where) if self.where else ""
        if self.kind == "tool":
            return self.call.describe() + where
        subject = self._text if self.kind in ("user", "reply", DRIFT) else self._name
        text = (
            msg("any_step", "any {kind}", kind=word(self.kind))
            if subject is UNSET
            else word(self.kind) + " " + describe(subject)
        )
        return text + describe_outcome(self.result, self.failed) + where


@dataclass
class NamedValue(StepPattern):
    """A value that is taken from the latest step to match."""

    value: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.value:
            said = msg(
                "value_unnamed", 'this needs "value", to say what is taken from the step, such as value: args.budget.'
            )
            raise ValueError(said)


def _refuse_joined(key: str, words: Iterable[Any]) -> None:
    """Read as one word, such a list would never be found, and the rule would never apply."""
    for name in words:
        if re.search(r"[，、]|,(?![0-9])", str(name)):
            said = msg("words_joined", "{word} is read as one word.", word=show(name, 60))
            said += msg("write_word_list", " Write a list such as [耐克, Nike], with plain commas.")
            raise BadKey(key, said + msg("use_mentions", " For this very text, use {{$mentions: ...}}."))
