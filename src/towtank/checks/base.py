"""What the built-in checks share: reading their arguments, and finding the reply to read."""

from collections.abc import Iterable
from typing import ClassVar

from towtank.checks.layout import led_by
from towtank.core.errors import InputError
from towtank.core.matching.regexes import compile_path, compile_regex
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.shape import BadKey, converter, written_fields
from towtank.core.suite import Check
from towtank.core.trace import Step, Trace
from towtank.core.values import clipped, data_class, show
from towtank.core.verdict import Status, Verdict, worst

_ENDS_WITHOUT_REPLY = msg("ends_without_reply", "the trace ends without one")


@data_class()
class Switch(Check):
    """A check that is written as `KEY: true`, or with a mapping of options."""

    shorthand: ClassVar[str] = "enabled"

    enabled: bool = True

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.enabled:
            said = msg("check_false", '"{check}: false" checks nothing.', check=self.key)
            raise BadKey("enabled", said + msg("remove_or_negate", ' Remove it, or put the check under "not".'))


def read_as_written(check: Check) -> None:
    """Gives Python arguments the reading that a suite's values get, such as one text for a list of texts."""
    if check.source:
        return
    for key, (field, hint) in written_fields(type(check)).items():
        value = getattr(check, field.name)
        if value is not field.default:
            try:
                setattr(check, field.name, converter(hint)(value, "", 0, key))
            except InputError as error:
                raise BadKey(key, f"{check.key}: " + error.sentence) from None


def refuse_empty(key: str, texts: Iterable[str]) -> None:
    if not all(texts):
        said = msg("text_empty", '"{key}" has an empty text, which is found in anything.', key=key)
        raise BadKey(key, said + msg("write_text_to_find", " Write the text to look for."))


def require_regex(key: str, regex: str | None) -> None:
    if regex is not None:
        refuse_empty(key, [regex])
        compile_regex(regex)


def path_fault(path: str) -> Text:
    """Why a JSONPath cannot be read, if it cannot."""
    import jsonpath

    try:
        compile_path(path)
    except jsonpath.JSONPathError as error:
        return str(error.args[0]) if error.args else msg("path_unreadable", "it cannot be read")
    return ""


def threshold_out_of_range(given: float | None, most: int) -> Sentence:
    return msg(
        "threshold_invalid", '"threshold" must be more than 0 and at most {most}, but is {n}.', most=most, n=given
    )


def refuse_both(check: Check, one: str, other: str) -> BadKey:
    keys = {"check": check.key, "one": one, "other": other}
    return BadKey(other, msg("check_has_both", '"{check}" cannot have both "{one}" and "{other}". Keep one.', **keys))


def asks_nothing(key: str, example: str) -> Sentence:
    return msg("asks_nothing", '"{key}" asks for nothing. Write it like: {key}: {example}', key=key, example=example)


def needs_one_of(key: str, *keys: str) -> Sentence:
    return msg("needs_one_of", '"{key}" asks for nothing. Add one of: {keys}.', key=key, keys=", ".join(keys))


def wrong_form(key: str, example: str, value: object) -> Sentence:
    values = {"key": key, "example": example, "found": show(value, 60)}
    return msg("wrong_form", '"{key}" is written like {example}, but is given {found}.', **values)


def status_of(holds: object) -> Status:
    return "pass" if holds else "fail"


def worst_verdicts(verdicts: list[Verdict]) -> list[Verdict]:
    """Those that have the worst status, in order."""
    status = worst(verdict.status for verdict in verdicts)
    return [verdict for verdict in verdicts if verdict.status == status]


def reply_to_read(check: Check, trace: Trace) -> Step | Verdict:
    """With no reply the check is `unknown`, so that its negation cannot pass either."""
    reply = trace.last_reply
    if reply is None:
        return Verdict("unknown", no_reply(check))
    for step in trace.steps:
        if step.turn > reply.turn and step.kind in ("model", "tool"):
            return Verdict("unknown", no_reply(check))
    if reply.error:
        return Verdict("unknown", no_reply(check, clipped(reply.shown_error)), reply.id)
    return reply


def no_reply(check: Check, why: Text = _ENDS_WITHOUT_REPLY) -> Sentence:
    return msg("no_reply_to_read", "{check} has no reply to read: {why}", check=check.key, why=why)


def cannot_tell(check: Check, why: Text) -> Verdict:
    return Verdict("unknown", led_by(msg("check_cannot_tell", "{check} cannot tell: ", check=check.key), why))


def was_stopped(reply: Step) -> bool:
    """Whether towtank ended the turn, as against the agent answering or raising."""
    return bool(reply.error) and not reply.fact("raised")
