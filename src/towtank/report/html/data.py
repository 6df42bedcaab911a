"""Results as the front end takes them. `frontend/base/types.d.ts` has the same shapes."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from towtank.analysis.failures import classify
from towtank.core.languages import LANGUAGES, speaking
from towtank.core.result import TrialResult
from towtank.core.sentences import Text
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict
from towtank.report.expectation import states_expectation
from towtank.store import records
from towtank.store.findings import read_finding
from towtank.store.records import Record
from towtank.store.run import Run
from towtank.store.wording import reworded

Said = str | dict[str, str]
"""A sentence by language, or one text where they agree."""


def said(text: Text) -> Said:
    return text if isinstance(text, str) else in_each_language(text.__str__)


def in_each_language(write: Callable[[], str]) -> Said:
    texts = {}
    for language in LANGUAGES:
        with speaking(language):
            texts[language] = write()
    return texts if len(set(texts.values())) > 1 else texts["en"]


def localized(value: Any) -> Any:
    """A record in which each `reason` that has its `sentence` is a `Said`. The page has no use for the templates."""
    if isinstance(value, list):
        return list(map(localized, value))
    if not isinstance(value, dict):
        return value
    if {"reason", "code", "sentence"} <= value.keys():
        rest = {key: localized(each) for key, each in value.items() if key != "sentence"}
        return rest | {"reason": said(records.read_reason(value))}
    return {key: localized(each) for key, each in value.items()}


def worded(trace: Trace) -> Trace:
    return replace(trace, steps=list(map(worded_step, trace.steps)))


def worded_step(step: Step) -> Step:
    """A step holds towtank's own words in English. The page finds them in each language in its `meta`."""
    if not step.error and step.kind != "unread":
        return step
    texts = {"shown_name": said(step.shown_name), "shown_error": said(step.shown_error)}
    translated = {key: text for key, text in texts.items() if not isinstance(text, str)}
    return replace(step, meta=(step.meta or {}) | translated) if translated else step


def attempt_data(trial: TrialResult, trace: Trace) -> Record:
    failure = classify(trial, trace)
    return records.trial_record(replace(trial, checks=[], problems=[], warnings=[])) | {
        "checks": list(map(_verdict_data, trial.checks)),
        "problems": list(map(_verdict_data, trial.problems)),
        "warnings": list(map(said, trial.warnings)),
        "trace": records.pack(worded(trace)),
        "failure": failure and failure._asdict(),
    }


def _verdict_data(verdict: Verdict) -> Record:
    facts = {"step": verdict.step, "turn": verdict.turn, "soft": verdict.soft, "source": verdict.source}
    facts |= {"expects": states_expectation(verdict)}
    data = {"status": verdict.status, "check": verdict.check, "reason": said(verdict.sentence)}
    return data | {key: value for key, value in (facts | {"data": verdict.data}).items() if value}


def findings_data(record: Record, run: Run) -> Record:
    """A search's record, in which each finding has the steps of the trial that shows it."""
    record = reworded(record, said)
    data = {key: localized(value) for key, value in record.items() if key not in ("findings", "sentences")}
    return data | {"findings": [_finding_data(finding, run, record["suite"]) for finding in record["findings"]]}


def _finding_data(record: Record, run: Run, suite: str) -> Record:
    finding = read_finding(record)
    data = {key: value for key, value in record.items() if key not in ("sentence", "how_reasons")}
    data |= {"reason": said(finding.sentence), "how": list(map(said, finding.how))}
    data["remedy"] = said(finding.remedy) if finding.remedy else None
    data["matters_if"] = said(finding.matters_if) if finding.matters_if else None
    data["also"] = [_finding_data(other, run, suite) for other in record.get("also", ())]
    case = run.find(suite, finding.id)
    if case and case.trials:
        trace = run.trace_of(case.trials[0])
        failure = classify(case.trials[0], trace) if case.trials[0].status == "fail" else None
        data["steps"] = list(map(_without_request, worded(trace).steps))
        data["step"] = failure and failure.step
    return data


def _without_request(step: Step) -> Step:
    return replace(step, input=None, sent=None) if step.kind == "model" else step
