"""The answers to towtank's own model calls, such as the judge's: one file for each case, beside the agent's."""

import functools
import hashlib
import json
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towtank.core.errors import InputError
from towtank.core.matching.regexes import Regex, compile_regex
from towtank.core.sentences import Sentence, msg
from towtank.core.settings.recording import RecordingSettings
from towtank.model_client.answers import noun_for
from towtank.redaction import REDACTED, REDACTED_NUMBER, Redactor
from towtank.runtime.imports import short_path
from towtank.store import formats
from towtank.store.recordings import file_name, read_document, write_document

if TYPE_CHECKING:
    from towtank.intercept.recording.redaction import CallRedaction

FOLDER = "own-calls"
CACHE = Path(".towtank", "cache")
_Key = tuple[str, int]
"""A request's digest, and the trial that made it."""


class OwnCalls:
    """The model client's `AnswerStore`.

    Requests are kept as digests. Dates are not masked in them: a verdict on one date is none on another.
    """

    def __init__(self, folder: Path, settings: RecordingSettings, known: frozenset[str]) -> None:
        self.folder = folder / FOLDER
        self._settings, self._known = settings, known
        self._calls: dict[str, dict[_Key, dict[str, Any]]] = {}
        self._used: dict[str, set[_Key]] = {}
        self._outcomes: dict[str, dict[int, bool]] = {}
        self._lock = threading.RLock()
        self.repeats_trials = True
        """Whether a trial that was not recorded may take another's answer to the same request."""
        self.redactions: weakref.WeakValueDictionary[tuple[str, int], CallRedaction] = weakref.WeakValueDictionary()
        """Of the trials under way, by case and number. A judge must be shown what their recordings will show."""

    @functools.cached_property
    def _masks(self) -> list[Regex]:
        """Every run has a store, and few ask it anything."""
        from towtank.intercept.recording.matching import RANDOM_ID

        own = list(map(compile_regex, self._settings.masks))
        return [*own, compile_regex(RANDOM_ID)] if self._settings.default_masks else own

    def replay(self, case_id: str, trial: int, request: dict[str, Any]) -> Any:
        digest, redaction = self._digest(case_id, trial, request), self.redactions.get((case_id, trial))
        with self._lock:
            calls = self._of(case_id)
            if all(key[0] != digest for key in calls):
                # An earlier recording took its digests with people's names in them.
                digest = self._digest(case_id, trial, request, hides_people=False)
            if all(key[0] != digest for key in calls):
                digest = self._earlier_digest(request)
            others = [key for key in calls if key[0] == digest] if self.repeats_trials else []
            key = digest, trial
            if key not in calls:
                if not others:
                    return None
                key = others[(trial - 1) % len(others)]
            self._used.setdefault(case_id, set()).add(key)
            return redaction.restored(calls[key]["answer"]) if redaction else calls[key]["answer"]

    def record(self, case_id: str, trial: int, request: dict[str, Any], answer: Any) -> None:
        key = self._digest(case_id, trial, request), trial
        if redaction := self.redactions.get((case_id, trial)):
            answer = redaction.answer(answer)
        else:
            answer = self._redacted([request, answer])[1]
        call = {"purpose": request["purpose"], "model": request["model"], "trial": trial, "request": key[0]}
        with self._lock:
            self._of(case_id, replacing=True)[key] = call | {"answer": answer}
            self._used.setdefault(case_id, set()).add(key)
            self._write(case_id)

    def explain_miss(self, case_id: str, request: dict[str, Any]) -> Sentence:
        purpose, model = request["purpose"], request["model"]
        models = {call["model"] for call in self._of(case_id).values() if call["purpose"] == purpose}
        cause = msg("own_call_changed", "what it is asked has changed since it was recorded")
        if not models:
            cause = msg("own_call_never_recorded", "none was recorded")
        elif model not in models:
            names = ", ".join(sorted(models))
            cause = msg("own_call_other_model", "it was recorded with {names}, not {model}", names=names, model=model)
        return msg(
            "own_call_not_recorded",
            "{file} has no answer from the {who}: {cause}. Add it with --mode record --only-missing.",
            file=short_path(self._path(case_id)),
            who=noun_for(purpose),
            cause=cause,
        )

    def drop_unused(self, case_id: str, trial: int, planned: int, *, is_sound: bool) -> None:
        """Waits for the case's last trial. One that stopped short may need calls that it did not reach."""
        with self._lock:
            outcomes = self._outcomes.setdefault(case_id, {})
            outcomes[trial] = is_sound
            if len(outcomes) < planned or not all(outcomes.values()):
                return
            calls, used = self._of(case_id, replacing=True), self._used.pop(case_id, set())
            if unused := [key for key in calls if key not in used and key[1] <= planned]:
                for key in unused:
                    del calls[key]
                self._write(case_id)
            del self._calls[case_id], self._outcomes[case_id]

    def cached(self, key: str) -> Any:
        try:
            answer = read_document(CACHE / f"{key}.json", formats.CACHE).get("answer")
        except InputError:
            return None
        return answer if _is_answer(answer) else None

    def cache(self, key: str, answer: Any) -> None:
        redacted = Redactor(self._known, self._settings.secrets).redact(answer)
        write_document(CACHE / f"{key}.json", {"answer": redacted}, formats.CACHE)

    def _of(self, case_id: str, *, replacing: bool = False) -> dict[_Key, dict[str, Any]]:
        """Recording again is the remedy for a damaged file, so it does not stop at one."""
        if case_id not in self._calls:
            try:
                self._calls[case_id] = _read(self._path(case_id))
            except InputError:
                if not replacing:
                    raise
                self._calls[case_id] = {}
        return self._calls[case_id]

    def _write(self, case_id: str) -> None:
        if calls := sorted(self._calls[case_id].values(), key=lambda call: (call["trial"], call["request"])):
            write_document(self._path(case_id), {"case": case_id, "calls": calls})
        else:
            self._path(case_id).unlink(missing_ok=True)

    def _path(self, case_id: str) -> Path:
        return self.folder / file_name(case_id)

    def _redacted(self, value: Any, *, hides_people: bool = True) -> Any:
        """For a case that is a trace from a log, and so has no calls of its own."""
        from towtank.redaction.stand_ins import MaskedStandIns

        stand_ins = MaskedStandIns(numbered=False)
        redactor = Redactor(self._known, self._settings.secrets)
        return redactor.redact(value, stand_ins if hides_people else stand_ins.except_for_people())

    def _digest(self, case_id: str, trial: int, request: dict[str, Any], *, hides_people: bool = True) -> str:
        """A replayed trace has no credentials or personal data, so they must not count here either."""
        redaction = self.redactions.get((case_id, trial))
        redact = redaction.comparable if redaction else self._redacted
        text = json.dumps(self._masked(redact(request, hides_people=hides_people)))
        return hashlib.sha256(text.replace(str(REDACTED_NUMBER), REDACTED).encode()).hexdigest()

    def _earlier_digest(self, request: dict[str, Any]) -> str:
        from towtank.redaction.version_1 import redacted_as_in_version_1

        redacted = redacted_as_in_version_1(request, self._known, self._settings.secrets)
        return hashlib.sha256(json.dumps(self._masked(redacted)).encode()).hexdigest()

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._masked(value[key]) for key in sorted(value)}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        for mask in self._masks if isinstance(value, str) else ():
            value = mask.sub("<masked>", value)
        return value


def _read(path: Path) -> dict[_Key, dict[str, Any]]:
    calls = read_document(path).get("calls") if path.exists() else []
    fields = {"purpose": str, "model": str, "trial": int, "request": str}
    if not isinstance(calls, list) or not all(
        isinstance(call, dict)
        and _is_answer(call.get("answer"))
        and all(isinstance(call.get(name), kind) for name, kind in fields.items())
        for call in calls
    ):
        raise formats.RECORDING.refusal(path, msg("own_calls_damaged", "this recording is damaged"))
    return {(call["request"], call["trial"]): call for call in calls}


def _is_answer(answer: Any) -> bool:
    usage = (answer.get("usage") or {}) if isinstance(answer, dict) else None
    if not isinstance(usage, dict):
        return False
    has_counts = all(isinstance(usage.get(name) or 0, int | float) for name in ("input_tokens", "output_tokens"))
    return has_counts and (isinstance(answer.get("text"), str) or "json" in answer)
