"""The redaction of one trial's calls: on their way into a recording, and back out of one."""

import functools
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from towtank.core.suite import Case, Suite
from towtank.redaction import Redactor, pseudonyms
from towtank.redaction.stand_ins import MaskedStandIns, Said
from towtank.store.recordings import RecordedCall


class CallRedaction:
    """Redacts one trial's calls. It learns from them only when it must, since most replays match as they are."""

    def __init__(self, redactor: Redactor, suite: Suite, case: Case, recorded: Sequence[RecordedCall]) -> None:
        self.redactor = redactor
        self._suite, self._case = suite, case
        self._recorded = recorded[0].stand_ins if recorded else ()
        self._not_hidden = recorded[0].not_hidden if recorded else ()
        self.has_pseudonyms = any(entry.startswith(pseudonyms.KINDS) for entry in self._recorded)
        """Whether the recording has stand-ins for names, addresses or birth dates."""
        self._unread: list[RecordedCall] = []
        self._people_unread: list[Any] = []
        self._lock = threading.RLock()

    def note(self, call: RecordedCall) -> None:
        """A call as the agent made it. Its outcome may come later."""
        with self._lock:
            self._unread.append(call)

    def as_recorded(self, request: dict[str, Any]) -> Any:
        """What a replay looks for, once the request as it is has not been found."""
        with self._lock:
            self._learn()
            stand_ins = self._masked.except_for(self._masked.is_unmet) if self._recorded else None
            return self.redactor.replace(request, stand_ins)

    def hidden_from_checks(self) -> str | None:
        """A text that came into the checks after the recording was made, and that a stand-in there may be hiding."""
        if not self._recorded:
            return None
        ruled_out = [text for text in self._masked.lookalikes() if _digest(text) not in self._not_hidden]
        return next(iter([*ruled_out, *self._masked.guessed_from_checks()]), None)

    def has_pseudonym(self, text: str) -> bool:
        with self._lock:
            return self.has_pseudonyms and self._masked.has_pseudonym(text)

    def stands_for(self, redacted: str, text: str) -> bool:
        with self._lock:
            return self.has_pseudonyms and self._masked.stands_for(redacted, text)

    def meet(self, recorded: str, asked: str) -> None:
        with self._lock:
            self._masked.meet(recorded, asked)

    def restored(self, value: Any) -> Any:
        """With the originals of the stand-ins that the case or the agent has shown."""
        if not self._recorded:
            return value
        with self._lock:
            if not self._masked.may_restore:
                return value
            self._learn()
            return self._masked.restore(value)

    def stand_in_within(self, request: Any) -> str | None:
        with self._lock:
            return self._masked.first_in(request) if self._recorded else None

    def answer(self, value: Any) -> Any:
        """What a replay will hand back. A credential that the case says stays, since its checks may need it."""
        with self._lock:
            self._learn_with_people()
            return self.redactor.redact(value, self._stand_ins, self._said.has_credential)

    def comparable(self, request: Any, *, hides_people: bool = True) -> Any:
        """The same for a text about the recorded trial as for one about its replay."""
        with self._lock:
            self._learn_with_people()
            self.redactor.learn(request)
            stand_ins = MaskedStandIns(numbered=False)
            stand_ins.learn_from(self._masked)
            return self.redactor.redact(request, stand_ins if hides_people else stand_ins.except_for_people())

    def entries(self, calls: list[RecordedCall], replies: list[Any]) -> list[RecordedCall]:
        """New calls as they are written. `replies` is all that the model said in the trial."""
        with self._lock:
            self._learn_with_people()
            if self._stand_ins:
                self._stand_ins.leave_what_is_shown(replies)
            requests = self.redactor.replace([call.request for call in calls], self._stand_ins)
            outcomes = list(map(self._outcome, calls))
            given = tuple(sorted(self._masked.given))
            not_hidden = tuple(map(_digest, self._masked.lookalikes()))
            return [
                replace(call, request=request, outcome=outcome, rejoined=None, stand_ins=given, not_hidden=not_hidden)
                for call, request, outcome in zip(calls, requests, outcomes, strict=True)
            ]

    def _outcome(self, call: RecordedCall) -> Any:
        if call.rejoined and (outcome := call.rejoined(self.answer)):
            return self.redactor.without_known(outcome)
        outcome = dict(call.outcome or {})
        headers = dict(outcome.get("headers", {}))
        # Its values are gone already, and a replay needs its names.
        cookies = {"set-cookie": headers["set-cookie"]} if "set-cookie" in headers else {}
        outcome = self.redactor.replace(outcome, self._stand_ins, self._said.has_credential)
        if cookies:
            outcome["headers"] |= cookies
        return outcome

    def _learn(self) -> None:
        calls, self._unread = self._unread, [call for call in self._unread if call.outcome is None]
        parts: list[Any] = []

        def note(said: Any) -> Any:
            parts.append(said)
            return said

        for call in calls:
            parts += call.request, call.outcome
            if call.rejoined:
                call.rejoined(note)
            if call.outcome and isinstance(call.outcome.get("returns"), str):
                self.redactor.learn_result(call.request["name"], call.outcome["returns"])
        if parts:
            self.redactor.learn(parts, self._stand_ins)
            self._people_unread += parts

    def _learn_with_people(self) -> None:
        """Serving a call needs no names but the recording's, so they are looked for only when something is written."""
        self._learn()
        parts, self._people_unread = self._people_unread, []
        if parts and self._stand_ins:
            self._stand_ins.learn_people(parts)

    @property
    def _stand_ins(self) -> MaskedStandIns | None:
        is_wanted = self._recorded or not self._suite.recording.keep_personal_data
        return self._masked if is_wanted else None

    @functools.cached_property
    def _masked(self) -> MaskedStandIns:
        return MaskedStandIns(self._said, self._recorded)

    @functools.cached_property
    def _said(self) -> Said:
        return Said.by_case(self._suite, self._case)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
