"""Whether a stored case was given what the suite gives it today."""

from collections.abc import Iterator
from typing import Any

from towtank.checks.conversation import leaves
from towtank.core.result import CaseResult
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import Case, Suite
from towtank.core.trace import Trace
from towtank.core.turn_graph import REFERENCE
from towtank.core.values import UNSET, as_text, parse_json
from towtank.engine.preparation import PreparedCase
from towtank.redaction import Redactor
from towtank.redaction.traces import learn_trace, redacted_trace
from towtank.store.run import Run


def why_stale(prepared: PreparedCase, stored: CaseResult, run: Run, has_same_files: bool) -> Sentence | None:
    """None if its traces still speak for the case."""
    changed = msg("recheck_inputs_changed", "not rechecked: the case's inputs have changed since run {run}", run=run.id)
    if stored.info.inputs:
        return None if stored.info.inputs == prepared.info.inputs else changed
    # An older run has no digest for each case, so its traces must show that nothing changed.
    redactor = Redactor(prepared.loaded.secrets, prepared.suite.recording.secrets)
    for trial in stored.trials:
        trace = run.trace_of(trial)
        if prepared.traces:
            if not _is_same_log(prepared.traces[trial.number - 1 : trial.number], trace, redactor):
                return changed
        elif not _has_same_messages(prepared.case, trace, redactor):
            return changed
        elif not (has_same_files or _shows_setting(prepared.suite, prepared.case, trace, redactor)):
            return msg(
                "recheck_inputs_unproven",
                "not rechecked: the suite has changed, and run {run} cannot show that this case's inputs have not",
                run=run.id,
            )
    return None


def _is_same_log(logged: tuple[Trace, ...], stored: Trace, redactor: Redactor) -> bool:
    if not logged:
        return False
    learn_trace(logged[0], redactor)
    today, then = (
        [(step.kind, step.name, step.input, step.output) for step in trace.steps if step.kind != "model"]
        for trace in (redacted_trace(logged[0], redactor), stored)
    )
    return today == then


def _has_same_messages(case: Case, trace: Trace, redactor: Redactor) -> bool:
    said = {step.turn: step.input for step in trace.of_kind("user") if step.turn}
    written = {number: as_text(turn.say) for number, turn in enumerate(case.all_turns, 1)}
    for number, text in said.items():
        if number not in written:
            if not case.simulated_user:
                return False
        elif not REFERENCE.search(written[number]) and text not in (written[number], redactor.redact(written[number])):
            return False
    return True


def _shows_setting(suite: Suite, case: Case, trace: Trace, redactor: Redactor) -> bool:
    """Whether today's history, script and stubs are all to be seen in the trace. Other inputs leave no sign."""
    has_context = case.context is not UNSET or suite.context is not UNSET
    has_files = any(turn.attach for turn in case.turns)
    if has_context or has_files or case.today or suite.today or case.simulated_user or case.schedule or case.variant:
        return False
    stubs, served = (*case.stubs, *suite.stubs), {step.served_by for step in trace.steps}
    if "script" in served and not case.is_scripted:
        return False
    for step in trace.tool_calls:
        is_stubbed = any(stub.tool in (step.name, ANY_TOOL) and not stub.forward for stub in stubs)
        if is_stubbed != (step.served_by in ("stub", "fault")):
            return False
    if {step.fact("fault") for step in trace.steps} - {None} != {stub.fault for stub in stubs} - {None}:
        return False
    if bool(case.history) != any(step.kind == "user" and not step.turn for step in trace.steps):
        return False
    seen = {text for step in trace.steps for text in _texts([step.name, step.input, parse_json(step.output)])}
    return seen.issuperset(_texts(redactor.redact(list(_given(suite, case, trace)))))


def _given(suite: Suite, case: Case, trace: Trace) -> Iterator[Any]:
    yield from (message.get("content") for message in case.history if message["role"] != "system")
    for reply in case.scripted_replies():
        yield reply.text, reply.raw, [[call.tool, call.args] for call in reply.call]
    called = {step.name for step in trace.tool_calls}
    for stub in (*case.stubs, *suite.stubs):
        is_unused = stub.tool not in (None, ANY_TOOL, *called)
        if stub.returns is not UNSET and not is_unused:
            yield parse_json(stub.returns)


def _texts(value: Any) -> set[str]:
    return set(leaves(parse_json(as_text(value)), with_keys=False)) - {"", "null"}
