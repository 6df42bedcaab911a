"""What can go wrong, sorted by whose fault it is."""

import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from towtank.core.languages import speaking
from towtank.core.sentences import Sentence, Text, as_sentence, msg

_NOTICES_SHOWN: dict[Any, Any] = {}


class Source(NamedTuple):
    """Where something was written. Line 0 stands for the whole file."""

    file: str
    line: int = 0

    def as_text(self) -> str:
        file, line = self
        return f"{file}:{line}" if line else file

    def __str__(self) -> str:
        return self.as_text()


class InputError(Exception):
    """Bad usage or input. Shown as one message without a traceback; the exit status is 2."""

    def __init__(self, message: Text, source: Source | None = None) -> None:
        super().__init__(message, source)
        self.sentence = as_sentence(message)
        self.source = source

    @property
    def code(self) -> str:
        return self.sentence.code

    @property
    def message(self) -> str:
        return str(self.sentence)

    @property
    def located(self) -> Sentence:
        """The sentence after its file and line."""
        return f"{self.source}: " + self.sentence if self.source and self.source.file else self.sentence

    def __str__(self) -> str:
        return str(self.located)


class Notice(UserWarning):
    """Input was accepted, but perhaps not read as its author meant."""


def notify(sentence: Sentence, source: Source | None = None) -> None:
    """Issues a `Notice`, as a warning that holds the sentence. It names no line of towtank's for Python to quote."""
    notice = Notice(f"{source}: " + sentence if source else sentence)
    warnings.warn_explicit(notice, Notice, "towtank", 0, module="towtank", registry=_NOTICES_SHOWN)


class _SeenByAgent(BaseException):
    """An agent may pass its text on to a model, so that is always English. `sentence_of` gives it for a person."""

    def __str__(self) -> str:
        with speaking("en"):
            return super().__str__()


class CannotTest(_SeenByAgent, Exception):
    """The test could not be carried out, through no fault of the agent. The status is `error`."""


class OverLimit(CannotTest):
    """Something that came up while testing is past a limit."""


class NetworkRefused(CannotTest, OSError):
    """A connection that a script or replay does not allow. To a library it looks like having no network."""

    @classmethod
    def behind(cls, error: BaseException | None) -> "NetworkRefused | None":
        """The refusal that led to this error, which a client may have wrapped in its own."""
        seen = set()
        while error is not None and id(error) not in seen:
            if isinstance(error, cls):
                return error
            seen.add(id(error))
            error = error.__cause__ or error.__context__
        return None


class AgentFailure(_SeenByAgent, Exception):
    """The agent failed without raising, such as by returning an error status. The status is `fail`."""


class TrialOver(_SeenByAgent):
    """Raised inside an agent whose trial has ended. Not an Exception, so that retry loops let it through."""


def nearest(name: object, valid: Iterable[str]) -> str | None:
    import difflib

    by_folded = {choice.casefold(): choice for choice in valid}
    close = difflib.get_close_matches(unicodedata.normalize("NFKC", str(name)).strip().casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def did_you_mean(name: object, valid: Iterable[str]) -> Sentence | None:
    close = nearest(name, valid)
    return msg("did_you_mean", 'Did you mean "{name}"?', name=close) if close else None


def unknown_name(what: Text, name: object, valid: Iterable[str]) -> Sentence:
    """A refusal that offers the nearest valid name, or all of them when none is near."""
    choices = sorted(valid)
    unknown = msg("unknown_name", 'unknown {what} "{name}".', what=what, name=name)
    if not choices:
        return unknown
    listed = msg("choose_from", "Choose from: {names}.", names=", ".join(choices))
    return unknown + " " + (did_you_mean(name, choices) or listed)


def missing_extra(feature: Text, extra: str) -> InputError:
    needs = msg("missing_extra", "{feature} needs the `{extra}` extra.", feature=feature, extra=extra)
    return InputError(needs + msg("install_extra", " Install it with: pip install 'towtank[{extra}]'", extra=extra))


def describe_exception(error: BaseException) -> str:
    """As a trace holds it, in English."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        with speaking("en"):
            text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
