"""A stored trial's verdicts under today's checks and labels.

A stored trace has lost its secrets. Where that could matter, a check that has not changed keeps the verdict that it
gave on the real values, and any other is `unknown`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from towtank.analysis.review import OVERRULED, REVIEW, ReviewItem, reply_item, trial_items
from towtank.checks.judged import Judge
from towtank.core.check_lists import is_judged, walk
from towtank.core.result import TrialResult
from towtank.core.sentences import lines, msg
from towtank.core.shape import written
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, show
from towtank.core.verdict import Verdict
from towtank.engine.costs import with_costs
from towtank.engine.judging import conclude, evaluate_all, evaluate_check, note_definitions
from towtank.engine.preparation import PreparedCase
from towtank.redaction import Redactor
from towtank.redaction.marks import has_mark, marked_steps, with_marks_unread
from towtank.redaction.traces import redact, redact_result
from towtank.store.fingerprints import check_digest
from towtank.store.labels import Label

_MIND_REDACTION = {"judge", "manual", "snapshot"}
"""These deal with a redacted trace themselves."""
_READ_NO_TEXT = {"budget", "stops_within", "agent_order"}
_OF_CALLS = {"called", "not_called", "calls"}
_READ_OTHER_FILES = {"manual", "snapshot"}
_ASK_MODELS = {"similar", "no_false_success", "tool_lint"}


class TrialRecheck:
    """One stored trial, checked again."""

    def __init__(
        self, prepared: PreparedCase, stored: Sequence[TrialResult], trace: Trace, mode: str, has_same_files: bool
    ) -> None:
        """`stored` is the trial, and if that is from a recheck, also as it first ran. `mode` is that of its run."""
        self._prepared, self._mode, self._has_same_files = prepared, mode, has_same_files
        self._stored, self._versions = stored[0], stored
        self._trace = with_costs(trace, prepared.suite.prices)
        self._earlier = [_before_review(verdict) for trial in stored for verdict in trial.checks]
        self._marked = marked_steps(trace)

    async def result(self, labels: Mapping[str, Label]) -> TrialResult:
        prepared, stored, trace = self._prepared, self._stored, self._trace
        # Whether an exception is a crash is for today's checks to say.
        problems = [problem for problem in stored.problems if problem.check not in ("crash", "recheck", REVIEW)]
        verdicts = await evaluate_all(prepared, stored.number, trace, problems, evaluate=self._evaluate)
        result = self._concluded(verdicts, problems)
        # Labels are keyed by what `review` saw, so the verdicts must be as they are stored.
        redact_result(result, Redactor(prepared.loaded.secrets, prepared.suite.recording.secrets))
        verdicts, places = list(result.checks), {id(verdict): place for place, verdict in enumerate(result.checks)}
        for item in trial_items(result, lambda: trace):
            if not item.is_manual and item.key in labels:
                place = places[id(item.verdict)]
                verdicts[place] = _after_review(item, labels[item.key], prepared.checks()[place][0])
        result.status, result.checks = self._concluded(verdicts, problems).status, verdicts
        if rejections := list(self._rejections(labels)):
            result.status, result.problems = "fail", [*result.problems, *rejections]
        result.duration, result.warnings, result.output = stored.duration, stored.warnings, stored.output
        result.attempt = stored.attempt
        result.earlier_attempts = [structs.replace(each, case=prepared.info) for each in stored.earlier_attempts]
        if stored.earlier_attempts:
            result.usage = stored.usage
        note_definitions(prepared, result)
        return result

    def _rejections(self, labels: Mapping[str, Label]) -> Iterator[Verdict]:
        """Of replies that a person found wrong, whatever the checks say."""
        turns = sorted({step.turn for step in self._trace.of_kind("user") if step.turn})
        for turn in (None, *turns) if labels else ():
            label = labels.get(reply_item(self._stored, self._trace, turn).key)
            if label and not label.human:
                said = msg("review_rejected", "rejected in review") + (label.note and f": {label.note}")
                yield Verdict("fail", said, check=REVIEW, turn=turn)

    def _concluded(self, verdicts: list[Verdict], problems: list[Verdict]) -> TrialResult:
        prepared, trace = self._prepared, self._trace
        result = conclude(prepared, self._stored.number, trace, verdicts, problems)
        played = {step.turn for step in trace.of_kind("user") if step.turn}
        if result.status == "pass" and len(played) < len(prepared.case.all_turns):
            why = msg("recheck_turns_unplayed", "not rechecked: the stored trial lacks some of the case's turns")
            result.status, result.problems = "unknown", [Verdict("unknown", why, check="recheck")]
        return result

    async def _evaluate(
        self, check: Check, turn: int | None, trace: Trace, context: CheckContext, seconds: float, has_unread: bool
    ) -> Verdict:
        parts = walk([check])
        keys = {part.key for part in parts if not part.inner()}
        context = structs.replace(context, earlier=self._earlier)
        if "snapshot" in keys and self._mode != "live":
            # It allows for the stand-ins that a recording has.
            context.options = replace(context.options, mode="replay")
        hidden = self._marked or self._requests_with_credentials(parts)
        asks_model = is_judged(check) or keys & _ASK_MODELS
        if (hidden or asks_model) and not keys & _READ_OTHER_FILES and (kept := self._unchanged(check, turn)):
            return kept.replace(source=str(check.source or ""), soft=check.soft)
        verdict = await evaluate_check(check, turn, trace, context, seconds, has_unread)
        reading = [part for part in parts if hidden and not part.inner() and _reads_hidden_values(part, hidden)]
        if not reading or verdict.status not in ("pass", "fail"):
            return verdict
        step = hidden[0].id
        if not any(_cannot_allow_for_gaps(part, hidden) for part in reading):
            # The engine has added to the steps, as it does for every check.
            marked = [each for each in trace.steps if each.id in {one.id for one in hidden}]
            other = await evaluate_check(check, turn, with_marks_unread(trace, marked), context, seconds, True)
            if other.status == verdict.status:
                return verdict
            step = abs(other.step or step)
        why = msg(
            "recheck_value_hidden",
            "{check} is not rechecked: a secret that could change its verdict was hidden in step {step}. "
            "Run the case again",
            check=check.key,
            step=step,
        )
        return verdict.replace(status="unknown", reason=why, step=step, data=None, excuses=None)

    def _requests_with_credentials(self, parts: list[Check]) -> list[Step]:
        """A request keeps only digests of its credentials, by a key that ended with its process."""
        wanted = (getattr(part, "wanted")() for part in parts if part.key == "requested")  # noqa: B009
        if not any(redact(pattern)[1] for pattern in wanted):
            return []
        return [step for step in self._trace.steps if step.fact("digests")]

    def _unchanged(self, check: Check, turn: int | None) -> Verdict | None:
        """The verdict that this very check gave then, if it came to one."""
        alike = (old for trial in self._versions for old in self._verdicts_of(check, turn, trial))
        return next((_before_review(old) for old in alike if _before_review(old).status in ("pass", "fail")), None)

    def _verdicts_of(self, check: Check, turn: int | None, trial: TrialResult) -> list[Verdict]:
        prepared = self._prepared
        if trial.definitions:
            digest = check_digest(check, turn, prepared.suite)
            return [old for old, its in zip(trial.checks, trial.definitions, strict=False) if its == digest]
        if trial.case.inputs:
            return []
        # An older run has no digests at all.
        if self._has_same_files and all(map(_is_built_in, walk([check]))):
            pairs = zip(trial.checks, prepared.checks(), strict=False)
            return [old for old, (own, at) in pairs if own is check and (old.check, old.turn) == (check.key, at)]
        if isinstance(check, Judge):
            return [old for old in trial.checks if old.turn == turn and _was_asked(check, old, prepared)]
        return []


def _is_built_in(check: Check) -> bool:
    """The user's own code may have changed under a suite that has not."""
    return type(check).__module__.startswith("towtank.") and check.key != "python"


def _was_asked(check: Judge, old: Verdict, prepared: PreparedCase) -> bool:
    """For an older run, whose verdict shows a short rubric in full, but no reference."""
    data, judge = old.data or {}, prepared.suite.judge
    if not (judge and check.rubric) or check.reference or old.check != check.key:
        return False
    terms = [data.get("model"), data.get("scale"), data.get("threshold"), len(data.get("votes", ()))]
    today = [judge.model, check.criteria.scale, check.criteria.threshold, check.votes or judge.votes]
    return terms == today and data.get("criteria") == show(check.rubric, len(check.rubric) * 6 + 2).strip('"')


def _reads_hidden_values(check: Check, hidden: list[Step]) -> bool:
    """Any check may, unless it is known not to."""
    if not type(check).__module__.startswith("towtank."):
        return True
    if check.key in _OF_CALLS:
        return _has_key(written(check), "args", "result")
    if check.key == "requested" and not _has_key(written(check), "query", "headers", "body"):
        return any(has_mark(step.input["url"]) for step in hidden if step.kind == "http")
    return check.key not in _MIND_REDACTION | _READ_NO_TEXT


def _cannot_allow_for_gaps(check: Check, hidden: list[Step]) -> bool:
    """Its verdict may rest on a hidden value in a way that no unread step calls into doubt."""
    if check.key == "matches" or (check.key == "raises" and _has_key(written(check), "matches")):
        # A regular expression may match any mark, and not the secret.
        return any(step.kind == "reply" for step in hidden)
    if check.key == "rule" and any(step.kind == "tool" for step in hidden):
        return _has_key(written(check), "args", "result", "$not")
    return _has_key(written(check), "$not")


def _has_key(value: Any, *keys: str) -> bool:
    return any(f'"{key}":' in as_text(value) for key in keys)


def _after_review(item: ReviewItem, label: Label, check: Check) -> Verdict:
    """A label answers the judge's question, so under `not` an acceptance is a failure."""
    verdict = item.verdict
    if label.human == item.judge:
        return verdict
    if item.judge is not None:
        status = verdict.negated().status
    elif not check.inner():
        status = "pass" if label.human else "fail"
    else:
        return verdict
    if status == "fail" and sum(part.judged for part in walk([check])) > 1:
        # The other options were never put to the judge.
        status = "unknown"
    said = msg("label_rejects", "rejected in review, which overrules the judge")
    if label.human:
        said = msg("label_accepts", "accepted in review, which overrules the judge")
    judged = msg("overruled_verdict", "{verdict}", verdict=verdict.sentence)
    data = (verdict.data or {}) | {OVERRULED: {"status": verdict.status, "judge": item.judge}}
    return verdict.replace(status=status, reason=lines(said + (label.note and f": {label.note}"), judged), data=data)


def _before_review(verdict: Verdict) -> Verdict:
    """As the judge gave it, since the label may have changed."""
    data = dict(verdict.data or {})
    overruled, judged = data.pop(OVERRULED, None), verdict.sentence.find("overruled_verdict")
    if not overruled:
        return verdict
    reason = judged.values["verdict"] if judged else verdict.sentence
    return verdict.replace(status=overruled["status"], reason=reason, data=data)
