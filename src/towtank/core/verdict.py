"""The outcome of one check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from towtank.core.sentences import Sentence, Text, as_sentence

Status = Literal["pass", "fail", "error", "unknown"]
STATUSES: tuple[Status, ...] = ("pass", "fail", "error", "unknown")
_WORST_FIRST: tuple[Status, ...] = ("fail", "error", "unknown", "pass")


@dataclass(slots=True, init=False)
class Verdict:
    """A status, and why: a sentence with a code and values, or plain text from a user's own check."""

    status: Status
    sentence: Sentence
    """The first line says what was expected; further lines may show the nearest step or a diff."""
    step: int | None
    """The step that the verdict is about."""
    data: dict[str, Any] | None
    """JSON facts for reports, such as a score."""
    excuses: int | None
    """A reply step whose exception was expected, so that it is no crash."""
    check: str
    """The check's key. This and the fields below are filled in by the engine."""
    soft: bool
    turn: int | None
    source: str

    def __init__(
        self,
        status: Status,
        reason: Text = "",
        step: int | None = None,
        data: dict[str, Any] | None = None,
        excuses: int | None = None,
        check: str = "",
        soft: bool = False,
        turn: int | None = None,
        source: str = "",
    ) -> None:
        self.status = status
        self.sentence = reason if type(reason) is Sentence else as_sentence(reason)
        self.step = step
        self.data = data
        self.excuses = excuses
        self.check = check
        self.soft = soft
        self.turn = turn
        self.source = source

    @property
    def code(self) -> str:
        return self.sentence.code

    @property
    def reason(self) -> str:
        """The sentence in the reader's language. It is for showing: logic reads `code` and `data`."""
        return str(self.sentence)

    def replace(self, **changes: Any) -> "Verdict":
        """A copy with other arguments."""
        arguments = {name: getattr(self, name) for name in self.__slots__}
        arguments["reason"] = arguments.pop("sentence")
        return Verdict(**arguments | changes)

    def negated(self) -> "Verdict":
        """Only pass and fail flip: missing evidence stays missing."""
        flipped: dict[Status, Status] = {"pass": "fail", "fail": "pass"}
        return self.replace(status=flipped.get(self.status, self.status), excuses=None)


def worst(statuses: Iterable[Status]) -> Status:
    """Nothing at all is `unknown`, never a pass."""
    found = set(statuses)
    for status in _WORST_FIRST:
        if status in found:
            return status
    return "unknown"
