"""The checks of the reply's text: `contains`, `not_contains`, `equals`, `matches` and `number`."""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY
from decimal import Decimal
from typing import ClassVar

from towtank.checks.base import asks_nothing, read_as_written, refuse_empty, reply_to_read, status_of
from towtank.checks.layout import REPLY, explain, point_at_text, shared_start
from towtank.checks.unread import THE_ANSWER, failure_stands
from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.shape import BadKey, require_not_negative
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, data_class, show
from towtank.core.verdict import Status, Verdict

_HERE = msg("text_found_here", "here")


def _find_stands(check: Check, verdict: Verdict, unread: Step) -> bool:
    """Unless the unread step comes after the reply, where it could be the true answer."""
    return verdict.status == "pass" and unread.id < (verdict.step or 0) and not unread.fact("anywhere")


_A_SEARCH = THE_ANSWER._replace(stands=_find_stands)


@data_class()
class _ReplyCheck(Check):
    """A check of the last reply's text."""

    failure_kind = "wrong_reply"
    instant: ClassVar[bool] = True
    when_found: ClassVar[Status | None] = None
    """For a search, the status that says the text was found. Unwanted text is also sought in the turn's asides."""

    def __post_init__(self) -> None:
        read_as_written(self)

    def read(self, text: str) -> Verdict:
        raise NotImplementedError

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        reply = reply_to_read(self, trace)
        if isinstance(reply, Verdict):
            return reply
        verdict = self._verdict_on(reply)
        unwanted = "pass" if context.is_negated else "fail"
        if self.when_found == unwanted and verdict.status != unwanted:
            for step in trace.said:
                if step.id != reply.id and (step.session, step.turn) == (reply.session, reply.turn) and not step.error:
                    earlier = self._verdict_on(step)
                    if earlier.status == unwanted:
                        where = msg("said_before_answer", "said before the answer, at {place}", place=step.place)
                        return earlier.replace(reason=lines(earlier.sentence, where))
        return verdict

    def _verdict_on(self, reply: Step) -> Verdict:
        verdict = self.read("" if reply.output is None else as_text(reply.output))
        verdict.step = reply.id
        return verdict


@data_class()
class _Search(_ReplyCheck):
    """A search for one text or several."""

    shorthand: ClassVar[str] = "text"

    text: tuple[str, ...] | list[str] | str
    _: KW_ONLY
    ignore_case: bool = False

    def __post_init__(self) -> None:
        read_as_written(self)
        self.text = (self.text,) if isinstance(self.text, str) else tuple(self.text)
        if not self.text:
            raise BadKey("text", asks_nothing(self.key, "TEXT"))
        refuse_empty(self.key, self.text)

    def positions(self, reply: str) -> dict[str, int]:
        """Where each text that the reply holds begins."""
        found = {}
        for text in self.text:
            if self.ignore_case:
                if hit := re.search(re.escape(text), reply, re.IGNORECASE):
                    found[text] = hit.start()
            elif (start := reply.find(text)) >= 0:
                found[text] = start
        return found

    def wanted(self, texts: Iterable[str]) -> Sentence:
        shown = []
        for text in texts:
            shown.append(show(text, 80))
        if self.key == "not_contains":
            return msg("wants_no_texts", "not_contains {texts}", texts=", ".join(shown))
        return msg("wants_texts", "contains {texts}", texts=", ".join(shown))


@data_class()
class Contains(_Search):
    """The reply holds every one of the texts."""

    key: ClassVar[str] = "contains"
    when_found: ClassVar[Status | None] = "pass"
    rests_on = _A_SEARCH

    def read(self, text: str) -> Verdict:
        found = self.positions(text)
        missing = []
        for wanted in self.text:
            if wanted not in found:
                missing.append(wanted)
        if missing:
            return Verdict("fail", explain(self.wanted(missing), _lacking_in(text)))
        return Verdict("pass", self.wanted(self.text))


@data_class()
class NotContains(_Search):
    """The reply holds none of the texts."""

    key: ClassVar[str] = "not_contains"
    when_found: ClassVar[Status | None] = "fail"
    rests_on = THE_ANSWER._replace(stands=failure_stands)

    def read(self, text: str) -> Verdict:
        if found := self.positions(text):
            return Verdict("fail", explain(self.wanted(found), point_at_text(REPLY, text, min(found.values()), _HERE)))
        return Verdict("pass", self.wanted(self.text))


@data_class()
class Equals(_ReplyCheck):
    """The reply is exactly the text."""

    key: ClassVar[str] = "equals"
    shorthand: ClassVar[str] = "text"
    rests_on = THE_ANSWER

    text: str

    def read(self, text: str) -> Verdict:
        wanted = msg("wants_equal", "equals {text}", text=show(self.text))
        if text == self.text:
            return Verdict("pass", wanted)
        same = shared_start(text, self.text)
        rest = show(self.text[same:], 40) if self.text[same:] else msg("the_end", "the end")
        note = msg("reply_differs", "expected {rest}", rest=rest)
        return Verdict("fail", explain(wanted, point_at_text(REPLY, text, same, note)))


@data_class()
class Matches(_ReplyCheck):
    """A regular expression is found in the reply."""

    key: ClassVar[str] = "matches"
    shorthand: ClassVar[str] = "regex"
    when_found: ClassVar[Status | None] = "pass"
    rests_on = _A_SEARCH

    regex: str

    def __post_init__(self) -> None:
        given: object = self.regex
        if isinstance(given, re.Pattern):
            flags = "".join(letter for letter in "aimsx" if given.flags & getattr(re, letter.upper()))
            self.regex = f"(?{flags}){given.pattern}" if flags else given.pattern
        read_as_written(self)
        refuse_empty(self.key, [self.regex])
        # Without an anchor or a look-around, what matches no text at all is found in any.
        if compile_regex(self.regex).search("") and not re.search(r"[$^]|\(\?[=!<(]|\(\*|\\[ABZz]", self.regex):
            said = msg("regex_matches_all", "/{regex}/ is found in every reply.", regex=self.regex)
            raise BadKey("regex", said + msg("write_not_blank", " For any that is not blank, write \\S."))

    def read(self, text: str) -> Verdict:
        wanted = msg("wants_match", "matches /{regex}/", regex=self.regex)
        if found := compile_regex(self.regex).search(text):
            return Verdict("pass", explain(wanted, point_at_text(REPLY, text, found.start(), _HERE)))
        return Verdict("fail", explain(wanted, _lacking_in(text)))


@data_class()
class Number(_ReplyCheck):
    """The reply states the number."""

    key: ClassVar[str] = "number"
    shorthand: ClassVar[str] = "value"
    when_found: ClassVar[Status | None] = "pass"
    rests_on = _A_SEARCH

    value: float
    _: KW_ONLY
    tolerance: float = 0

    def __post_init__(self) -> None:
        read_as_written(self)
        require_not_negative(tolerance=self.tolerance)

    def read(self, text: str) -> Verdict:
        # The reader of figures takes a while to load.
        from towtank.language.figures.reader import other_readings, stated_numbers

        wanted = msg("wants_number", "number {value}", value=self.value)
        if self.tolerance:
            wanted += f" ± {self.tolerance}"
        stated = stated_numbers(text)
        stated += [(value, figure) for _, figure in stated for value in other_readings(figure)]
        if not stated:
            found = msg("reply_has_no_number", "reply: {reply} states no number", reply=show(text, 400))
            return Verdict("fail", explain(wanted, found))
        target = Decimal(str(self.value))
        closest, figure = min(stated, key=lambda number: abs(number[0] - target))
        holds = abs(closest - target) <= Decimal(str(self.tolerance))
        note = _HERE if holds else msg("number_differs", "the nearest is {number}", number=clip(f"{closest:f}", 40))
        return Verdict(status_of(holds), explain(wanted, point_at_text(REPLY, text, figure.start, note)))


def _lacking_in(reply: str) -> Sentence:
    return msg("reply_lacks_text", "reply: {reply}", reply=show(reply, 400))
