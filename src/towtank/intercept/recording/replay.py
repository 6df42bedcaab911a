"""Recording and replay: which trial gets which calls, how it is served them, and when the case's file changes."""

import asyncio
import functools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from towtank.analysis.calls import tools_around
from towtank.core.errors import OverLimit, Source, TrialOver, describe_exception
from towtank.core.matching.http import HttpPattern, covers, host_in, is_this_machine
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg, msg_count, sentence_of
from towtank.core.settings.recording import RecordingSettings
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step
from towtank.intercept import guards
from towtank.intercept.context import Passthrough, context_of
from towtank.intercept.flow import CallFlow, Forward, NetworkFailure, Outcome
from towtank.intercept.models.script import Script, id_suffix_for
from towtank.intercept.recording import exchanges, python_values
from towtank.intercept.recording.matching import CallMatcher, Masks, Miss
from towtank.intercept.recording.redaction import CallRedaction
from towtank.intercept.tools.tracker import ToolTracker
from towtank.protocols.apis import is_model_route
from towtank.protocols.codec import Codec, ModelRequest
from towtank.protocols.effects import READING_METHODS
from towtank.protocols.http import HttpResponse
from towtank.redaction import Redactor
from towtank.runtime.imports import short_path
from towtank.runtime.recorder import Recorder
from towtank.store.recordings import (
    RecordedCall,
    file_name,
    in_stable_order,
    read_recording,
    recorded_case,
    write_recording,
)

_Trials = list[list[RecordedCall]]
_Finished = dict[int, list[RecordedCall] | None]
"""The calls of each trial, by its number. None where they may not go into the file."""
_DAMAGE = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError)
_RECORD = msg("record_it", "Record it with --mode record.")
_HELD_AS_HTTP = msg(
    "model_recorded_as_http",
    "the recording holds the model's calls as plain HTTP, so they make no model steps, and a tool that it lacks runs.",
)
_NO_RECORDING = Miss(msg("recording_missing", "this case has no recording"), "no recording")
_IF_DERIVED = msg(
    "miss_may_come_from_stand_ins",
    "If your code works this text out from personal data, as an age or initials, it got stand-ins here. "
    "Then add a pattern for it to recording.masks.",
)
_RECORD_AGAIN = msg("record_it_again", "Record it again with --mode record.")


class TrialRecording(Passthrough):
    """Serves what was recorded. Anything else is a miss when offline, and is otherwise let through and noted."""

    takes_http = True

    def __init__(
        self,
        recorder: Recorder,
        settings: RecordingSettings,
        redaction: CallRedaction,
        recorded: list[RecordedCall] | None,
        file: str,
        *,
        offline: bool,
    ) -> None:
        """`recorded` is None where there is no recording."""
        super().__init__(redaction.redactor)
        self.redaction = redaction
        self.is_offline = offline
        self.settings = settings
        self.recorded = recorded
        self._recorder = recorder
        self._source = Source(file)
        masks = Masks(settings)
        self._matcher = CallMatcher([], masks, recorder.steps, redaction)
        try:
            self._matcher = CallMatcher(recorded or [], masks, recorder.steps, redaction)
            self.plain_apis = exchanges.plain_apis(recorded or ())
        except OverLimit as error:
            recorder.stop("error", "limit", sentence_of(error))
        except RecursionError:
            too_deep = msg("recording_too_deep", "the recording is damaged (a request nests too deeply)")
            self._stop(None, too_deep, _RECORD_AGAIN)
        if text := redaction.hidden_from_checks():
            hidden = msg(
                "check_newer_than_stand_ins",
                'the check on "{text}" is newer than the recording, whose stand-ins for personal data may hide that',
                text=text,
            )
            self._stop(None, hidden, _RECORD_AGAIN)
        if self.plain_apis:
            recorder.warn(_HELD_AS_HTTP + " " + _RECORD_AGAIN)
        self._played: list[RecordedCall] = []
        self._own_replies = Script(id_suffix_for(recorder.seed))

    def played(self) -> list[RecordedCall]:
        """The calls that were answered, old and new, with those that a replayed tool once made."""
        played = in_stable_order([entry for entry in self._played if entry.outcome is not None])
        used = set(self._matcher.used)
        if new := [entry for entry in played if entry not in used]:
            replies = [step.output for step in self._recorder.steps if step.kind == "model"]
            redacted = dict(zip(new, self.redaction.entries(new, replies), strict=True))
            played = [redacted.get(entry, entry) for entry in played]
        tools = {entry.request.get("name") for entry in used if entry.kind == "tool"}
        for entry in self.recorded or ():
            if entry not in used and entry.inside in tools:
                played.append(entry)
                tools |= {entry.request.get("name")}
        return played

    def admit_tools(self, tools: ToolTracker, requested: Iterable[str] = ()) -> None:
        """In a replay every tool counts as stubbed, so the trial ends if a requested one would run for real."""
        if not self.is_offline:
            return
        # For the calls of threads that belong to no trial.
        guards.has_models = True
        guards.guard_host(_AnyService())
        guards.guard_tools(name for name in tools.hooked if not self.settings.runs_for_real(name))
        for name in sorted(tools.offered.intersection(requested)):
            if not (tools.is_hooked(name) or tools.only_steers(name) or self.settings.runs_for_real(name)):
                reason = msg(
                    "tool_not_replayable",
                    '"{tool}" would run for real in this replay, because towtank cannot find its function\n'
                    'Name it with tools: {{{tool}: {{at: "module:function"}}}} and record again, '
                    "or allow it with recording: {{real_tools: [{tool}]}}.",
                    tool=name,
                )
                raise self._recorder.stop("error", "replay", reason)

    def exchange(self, step: Step, forward: Forward, request: ModelRequest | None = None) -> Outcome:
        super().exchange(step, forward)
        sent = forward.request
        codec = request.codec if request else None
        if codec and request:
            entry = RecordedCall("model", exchanges.model_request(codec, request), inside=self._tool_around(step))
        else:
            entry = RecordedCall("http", exchanges.http_request(sent), inside=self._tool_around(step))
        # A download that was cached when the recording was made, such as a tokenizer's, is not in it.
        may_miss = sent.method in READING_METHODS and covers(context_of(self._recorder).allow_hosts, host_in(sent.url))
        if found := self._take(entry, step, may_miss=may_miss):
            served = self._served(found, step, codec, request)
            return exchanges.as_packed(served, found.outcome or {}) if isinstance(served, HttpResponse) else served
        if self.is_offline and may_miss:
            return forward
        if self.is_offline:
            stand_in = context_of(self._recorder).stand_in
            assert stand_in, "without one, a miss has ended the trial"
            if codec and request:
                reply = self._own_replies.as_reply(stand_in.own_reply(step, request), request)
                return codec.write_reply(reply, request)
            stand_in.mark(step)
            return NetworkFailure("refused")
        if entry.kind == "http":
            self._refuse_stand_ins(entry.request, step)

        def received(response: HttpResponse) -> None:
            if encoding := exchanges.unreadable_encoding(response):
                self._stop(step, _not_redactable(step, encoding))
                return
            entry.outcome = exchanges.written_response(response, codec)
            if codec and request and request.stream:
                entry.rejoined = functools.partial(exchanges.rejoined, response, codec, request)

        def failed(error: BaseException) -> None:
            entry.outcome = exchanges.written_failure(error)

        forward.on_response.append(received)
        forward.on_error.append(failed)
        return forward

    def tool(self, step: Step, run_real: CallFlow[Any]) -> CallFlow[Any]:
        if (self.recorded is not None or self.is_offline) and self.settings.runs_for_real(step.name):
            self._refuse_stand_ins(step.input, step)
            return (yield from run_real)
        request = {"name": step.name, "args": step.input}
        entry = RecordedCall("tool", request, inside=self._tool_around(step), batch=step.parent)
        if found := self._take(entry, step):
            return self._result(self.redaction.restored(found.outcome or {}), step)
        if self.is_offline:
            if stand_in := context_of(self._recorder).stand_in:
                stand_in.mark(step)
            raise RuntimeError(f"{step.name} failed: the recording has no result for this call")
        self._refuse_stand_ins(step.input, step)
        try:
            result = yield from run_real
        except (Exception, asyncio.CancelledError) as error:
            # A harness cancels a tool that is too slow, and sees that as a timeout.
            seen = error if isinstance(error, Exception) else TimeoutError()
            entry.outcome = {"raises": python_values.encode_exception(seen)}
            raise
        entry.outcome = {"returns": python_values.encode(result)}
        return result

    def _take(self, entry: RecordedCall, step: Step, *, may_miss: bool = False) -> RecordedCall | None:
        """Offline, a miss ends the trial, unless there is a stand-in to answer it."""
        with self._recorder.lock:
            self.redaction.note(entry)
            asked = entry
            found = self._matcher.take(entry) if self.recorded else None
            if found is None and self.recorded:
                asked = replace(entry, request=self.redaction.as_recorded(entry.request))
                found = self._matcher.take(asked) if asked.request != entry.request else None
            if found is None and self.is_offline:
                if may_miss:
                    return None
                again = self._matcher.take_again(entry) or self._matcher.take_again(asked)
                if self.recorded is not None and context_of(self._recorder).stand_in:
                    return again
                # A recording that was made with the agent's cache on has such a call only once.
                if again and entry.kind in self.cached_kinds:
                    return again
                raise self._miss(asked, step)
            self._played.append(found or entry)
            if found:
                entry.outcome = found.outcome
            return found

    def _miss(self, asked: RecordedCall, step: Step) -> TrialOver:
        miss = msg("replay_miss", "replay miss: {step}", step=step.description)
        why, cause = _NO_RECORDING if self.recorded is None else self._matcher.explain_miss(asked)
        remedy = msg("record_only_missing", "Record it with --mode record --only-missing.")
        if self.recorded and self.recorded[0].stand_ins:
            remedy = lines(remedy, _IF_DERIVED)
        return self._stop(step, miss, why, remedy, **({"cause": cause} if cause else {}))

    def _refuse_stand_ins(self, request: Any, step: Step) -> None:
        """A stand-in may be a stranger's number or address."""
        if stand_in := self.redaction.stand_in_within(request):
            reason = msg(
                "real_call_with_stand_in",
                "{step} would run for real with {stand_in}, the recording's stand-in for personal data\n"
                "Record the case whole with --mode record. For real_tools, also list the tool that gave the value, "
                "or set recording: {{keep_personal_data: true}}.",
                step=step.description,
                stand_in=stand_in,
            )
            raise self._stop(step, reason)

    def _served(self, found: RecordedCall, step: Step, codec: Codec | None, request: ModelRequest | None) -> Outcome:
        try:
            outcome = exchanges.read_outcome(self._restored(found, codec, request), codec)
        except _DAMAGE as error:
            raise self._damaged(error, step) from None
        if not (codec and request and isinstance(outcome, HttpResponse)):
            return outcome
        response = exchanges.as_asked(outcome, codec, request)
        if response is None:
            miss = msg(
                "replay_miss_streaming",
                "replay miss: only one of {step} and its recording streams, and the reply cannot be rewritten whole",
                step=step.description,
            )
            raise self._stop(step, miss, _RECORD)
        return response

    def _restored(self, found: RecordedCall, codec: Codec | None, request: ModelRequest | None) -> Any:
        written = found.outcome or {}
        if codec and request and found.stand_ins and written.keys() & {"events", "stream"}:
            # A stream can cut a stand-in in two.
            response = exchanges.read_outcome(written, codec)
            assert isinstance(response, HttpResponse)
            return exchanges.rejoined(response, codec, request, self.redaction.restored) or written
        return self.redaction.restored(written)

    def _result(self, outcome: dict[str, Any], step: Step) -> Any:
        try:
            if "returns" in outcome:
                return python_values.decode_result(step.name, outcome["returns"], self._recorder.warn)
            raised = python_values.decode_exception(outcome["raises"])
        except _DAMAGE as error:
            raise self._damaged(error, step) from None
        raise raised

    def _tool_around(self, step: Step) -> str:
        return next((tool.name for tool in tools_around(step, self._recorder.steps)), "")

    def _damaged(self, error: Exception, step: Step) -> TrialOver:
        call, cause = step.description, describe_exception(error)
        reason = msg("recorded_call_damaged", "the recording of {step} is damaged ({cause})", step=call, cause=cause)
        return self._stop(step, reason, _RECORD_AGAIN)

    def _stop(self, step: Step | None, *parts: Sentence, **data: str) -> TrialOver:
        reason = self.redactor.sentence(lines(*parts))
        return self._recorder.stop("error", "replay", reason, step.id if step else None, self._source, **data)


def _not_redactable(step: Step, encoding: str) -> Sentence:
    return msg(
        "response_not_redactable",
        'the response to {step} is packed as "{encoding}" and cannot be read, so its secrets would be recorded\n'
        "For br, install brotli 1.2 or newer, and for zstd, zstandard. Otherwise give this request a stub.",
        step=step.description,
        encoding=encoding,
    )


class _AnyService(HttpPattern):
    """Every URL on this machine but a model's. Models and other hosts have guards of their own."""

    def has_url(self, url: str) -> bool:
        return is_this_machine(host_in(url)) and not is_model_route("POST", urlsplit(url).path)


class CaseRecording:
    """One case's file: it gives each trial its calls, and takes the new ones back."""

    def __init__(
        self, folder: Path, case_id: str, trials: int, *, records: bool, replays: bool, prunes: bool = False
    ) -> None:
        """With both `records` and `replays`, only what is missing is recorded."""
        self.path = folder / file_name(case_id)
        self.has_written_stand_ins = False
        self._case_id = case_id
        self._planned = trials
        self._records, self._replays, self._prunes = records, replays, prunes
        self._old: _Trials | None = None
        self._finished: _Finished = {}
        self._all_passed = True
        self._known: set[str] = set()

    def require_readable(self) -> None:
        """Raises `InputError`. What was read is let go, so that a large suite is never in memory whole."""
        if self._replays:
            read_recording(self.path)

    def for_trial(
        self, number: int, recorder: Recorder, suite: Suite, case: Case, redactor: Redactor
    ) -> TrialRecording:
        if self._old is None:
            self._old = read_recording(self.path) if self._replays else []
        old = self._old
        recorded = old[number - 1] if number <= len(old) else None
        if old and recorded is None and not self._records:
            recorded = old[(number - 1) % len(old)]
            repeated = msg_count(
                "recorded_trial_repeated",
                "the recording holds {count} trial, so this one repeats an earlier one",
                "the recording holds {count} trials, so this one repeats an earlier one",
                count=len(old),
            )
            recorder.warn(repeated)
        redaction = CallRedaction(redactor, suite, case, recorded or ())
        return TrialRecording(
            recorder, suite.recording, redaction, recorded, short_path(self.path), offline=not self._records
        )

    def keep(self, trial: TrialRecording, result: TrialResult) -> None:
        """The file changes once, when the last trial has ended, so an interrupted case leaves it as it was."""
        is_sound = self._is_sound(result)
        if self._records and not is_sound:
            result.warnings.append(msg("trial_did_not_end", "this trial did not end normally, so it was not recorded"))
        self._finished[result.number] = trial.played() if is_sound else None
        self._all_passed &= result.status == "pass"
        self._known |= trial.redactor.known
        if len(self._finished) < self._planned:
            return
        old, finished, self._old, self._finished = self._old or [], self._finished, None, {}
        trials = self._merged(old, finished) if self._records else self._pruned(old, finished)
        if trials and trials != old and (any(trials) or self.path.exists()):
            write_recording(self.path, self._case_id, trials, Redactor(self._known, trial.settings.secrets))
            self.has_written_stand_ins = any(entry.stand_ins for entries in trials for entry in entries)

    def _is_sound(self, result: TrialResult) -> bool:
        """Whether the trial's calls may go into the file."""
        troubles = {problem.check for problem in result.problems}
        is_cancelled = any(verdict.check == "test" and verdict.status == "unknown" for verdict in result.checks)
        if is_cancelled or troubles & {"timeout", "cancelled"}:
            return False
        if result.status == "error":
            # A first recording is kept when only the judge broke, so that the agent need not be paid for again.
            errors = [verdict for verdict in (*result.problems, *result.checks) if verdict.status == "error"]
            only_judge_broke = bool(errors) and all((verdict.data or {}).get("judged") for verdict in errors)
            return only_judge_broke and not self.path.exists()
        # A crash is how most agents report an expired key, which must not cost a good recording.
        return "crash" not in troubles or not self.path.exists()

    def _merged(self, old: _Trials, finished: _Finished) -> _Trials:
        if all(played is None for played in finished.values()):
            return old
        if not self._replays and None in finished.values() and recorded_case(self.path) is not None:
            old = read_recording(self.path)[: self._planned]
        trials = []
        for index in range(max(self._planned, len(old))):
            before = old[index] if index < len(old) else None
            played = finished.get(index + 1)
            if played is not None and before and self._replays:
                used = set(played)
                unused = [] if self._prunes and self._all_passed else [e for e in before if e not in used]
                played = before if {*played, *unused} == set(before) else played + unused
            entries = before if played is None else played
            if entries is not None:
                trials.append(entries)
        return trials

    def _pruned(self, old: _Trials, finished: _Finished) -> _Trials:
        """A trial that did not pass may have stopped short of calls that it needs."""
        if not (self._prunes and self._all_passed):
            return old
        used = {entry for played in finished.values() for entry in played or ()}
        return [[e for e in entries if e in used or n >= self._planned] for n, entries in enumerate(old)]


def remove_orphans(folder: Path, case_ids: set[str]) -> list[Path]:
    """Deletes the recordings of cases that are not among these, and no other file."""
    names = {file_name(case_id) for case_id in case_ids}
    strangers = ((path, recorded_case(path)) for path in sorted(folder.glob("*.json")) if path.name not in names)
    orphans = [path for path, case_id in strangers if case_id is not None and path.name == file_name(case_id)]
    for path in orphans:
        path.unlink()
    return orphans
