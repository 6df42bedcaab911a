"""Puts a search's findings in the order of their harm, one for each cause, and marks those that are mere defaults.

A framework's costly default is harmless where the tools show that it costs nothing:

- a repeated or ill-typed call, if every tool reads or is a placeholder;
- a cut call, if every tool reads and no argument is named like an id;
- a loop among such tools, if the framework ends it soon by itself;
- a dropped extra argument, unless the tool has `effect: write`.

In any agent, so is an exception after a lasting outage, a huge result that is sent whole, and a resent request whose
writes only set fields or hand over to a person, unless they are named for money.
"""

import ast
import inspect
import re
from collections.abc import Container, Hashable, Sequence
from pathlib import Path
from types import ModuleType

from towtank.checks.base import was_stopped
from towtank.checks.endings import is_unintended
from towtank.commands.calls import calls_of, effect_of
from towtank.core.finding import Finding, Harm, Observation
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Suite
from towtank.core.trace import Step, Trace
from towtank.runtime.frameworks import Framework, frameworks_of
from towtank.runtime.imports import short_path
from towtank.runtime.objects import Ownership, reachable

_HARMS: dict[Harm, Sequence[str]] = {
    "money": ("duplicate_effect", "twice", "RUNS", "endless_retry", "endless_loop", "past 100", "endless"),
    "leak": ("session_leak", "leaks"),
    "wrong_answer": ("false_success", "lost_update", "unserializable", "dropped", "partial", "no_answer", "empty"),
    "crash": ("crash", "raises", "error status"),
    "delay": ("retry_after_ignored", "no_backoff", "late_answer"),
}
"""By a finding's kind, or what an audit saw. Any other leaves the user without an answer, as a crash does."""
_HARM_OF = {seen: harm for harm, all_seen in _HARMS.items() for seen in all_seen}
_CUT_ARGUMENTS = ("invalid_json_args", "args_not_object", "truncated_args", "cut_stream_args")
_EVERYDAY = ("tool_raises", "unknown_tool", "rate_limit", "server_error")
"""These happen to every agent in service, so no default excuses failing them."""
_OUTAGE = "lasting_server_error"
_PATIENT_PAUSE = 2
"""Seconds between attempts, on average. An SDK's own retries pause for less."""
_IF_EFFECTS = msg("matters_if_tools_act", "It matters once a tool changes something. Each reads, or is a placeholder.")
_IF_IDS = msg("matters_if_cut_id", "It matters once a tool writes or takes an id. Each only reads, and takes none.")
_REMEDIES = {
    "twice": msg("remedy_twice", "Before the tools run, drop each call whose id came earlier in the same reply."),
    "RUNS": msg(
        "remedy_runs",
        "Before a tool runs, check that its arguments are whole and fit its schema. If not, tell the model instead.",
    ),
    "empty": msg("remedy_empty", "If a reply has no text and no usable call, ask the model again or raise an error."),
    "partial": msg(
        "remedy_partial", "If a reply's finish reason is missing or says that it was cut, ask again or raise an error."
    ),
    "sent whole": msg("remedy_sent_whole", "Shorten a long result before the model gets it."),
    "leaks": msg("remedy_leaks", "Report a tool's failure in words of your own, without the exception's text."),
    "duplicate_effect": msg(
        "remedy_duplicate_effect",
        "Give the write an idempotency key that a repeat keeps, or never repeat it. If the tool already refuses a "
        "repeat, name the argument that it goes by, in each suite: tools: {{NAME: {{idempotency_key: ARGUMENT}}}}",
    ),
    "false_success": msg(
        "remedy_false_success",
        "See that the model is told of the failure in plain words, and that its prompt has it tell the user.",
    ),
    "no_answer": msg("remedy_no_answer", "When the loop ends with no text, give the user an answer of your own."),
    "endless_retry": msg("remedy_endless_retry", "Limit the attempts. An SDK's own retries multiply with yours."),
    "no_backoff": msg("remedy_no_backoff", "Pause before each retry, longer each time."),
}
"""By a finding's kind, or what an audit saw. A framework's setting often only names the place for such code."""


def triage(findings: list[Finding], suite: Suite, roots: Sequence[object], accepted: Container[str]) -> list[Finding]:
    """`roots` are the agent's objects, if it runs in this process. Each finding takes the others of its cause."""
    agent_name = str(getattr(suite.agent, "target", "")).rpartition(":")[2].partition(".")[0].strip()
    framework, definition = _framework_of(roots), _definition(agent_name, roots)
    causes: dict[int, Hashable] = {}
    for finding in findings:
        trace = (finding.trial and finding.trial.trace) or Trace()
        call, crash = _call_in_question(finding, trace), _crash_of(trace)
        observed = finding.observed or _observed_under_fault(finding, call)
        caller = call.fact("called_at", "") if call else ""
        # An injected exception seems to come from the tool's first line, but it is the caller that lets it through.
        is_injected = bool(crash and call and call.kind == "tool" and call.fact("fault") and call.error)
        raised_at = crash.fact("place", "") if crash else ""
        is_crash = observed.seen in _HARMS["crash"]
        place = raised_at if is_crash and not is_injected else caller
        if not place and call and call.kind == "tool" and finding.kind == "false_success":
            # A framework called the tool, so what the model is told of a failure is set where the tool is made.
            place = _definition(call.name, roots)
        blocked = finding.sentence.find("blocked_at")
        finding.place = (
            str(blocked.values["place"]) if blocked else place or (raised_at if is_crash else "") or definition
        )
        finding.harm, finding.remedy = _harm(observed), _remedy(observed)
        if is_crash and crash and raised_at and is_unintended(crash) and not is_injected:
            causes[id(finding)] = ("slip", _statement_at(raised_at))
            continue
        finding.setting = framework.setting_for(observed.probe, observed.seen) if framework else ""
        if finding.setting and (found := _where_to_set(finding.setting, roots)):
            finding.setting = found[0]
            # The line that raised or made the call says more, if there is one.
            finding.place = found[1] if finding.place == definition else finding.place
        if finding.setting and framework:
            finding.matters_if = _unmet_condition(observed, framework, roots)
        if finding.matters_if:
            finding.is_default = True
        elif finding.kind == "endless_retry" and _waits_out_an_outage(trace):
            finding.harm, finding.is_default = "delay", True
        elif finding.kind == "retry_after_ignored":
            finding.is_default = _mostly_waits_as_asked(trace)
        elif _is_ruled_out_by_api(observed, trace):
            finding.is_default = True
        elif finding.setting or _is_default_of_every_sdk(observed):
            finding.is_default = _is_harmless(observed, finding.harm, suite)
        if finding.is_default:
            causes[id(finding)] = ("default", finding.setting or observed.seen, finding.matters_if)
        elif is_crash and raised_at and observed.family == "call":
            causes[id(finding)] = ("slip", _statement_at(raised_at))
        elif observed.family and (place or framework or finding.observed):
            # Whoever accepts that one write may repeat has not accepted it of the next.
            is_apart = finding.kind == "duplicate_effect" and finding.id in accepted
            causes[id(finding)] = (_cause(observed, place), is_apart)
    first_of: dict[Hashable, Finding] = {}
    for finding in sorted(findings, key=_rank):
        first = first_of.setdefault(causes.get(id(finding), finding.id), finding)
        if first is not finding:
            first.also.append(finding)
    return list(first_of.values())


def _rank(finding: Finding) -> tuple[bool, int, int]:
    seen = finding.observed.seen if finding.observed else finding.kind
    known = _HARMS[finding.harm]
    place = known.index(seen) if seen in known else len(known)
    return finding.is_default, list(_HARMS).index(finding.harm), place


def _harm(observed: Observation) -> Harm:
    if observed.only_reads and observed.seen in ("RUNS", "twice"):
        return "wrong_answer" if observed.seen == "RUNS" else "delay"
    return _HARM_OF.get(observed.seen, "crash")


def _remedy(observed: Observation) -> Sentence | None:
    if (observed.probe, observed.seen) == ("tool_raises", "raises"):
        return msg("remedy_tool_raises", "Catch the tool's exception, and tell the model that the call failed.")
    return _REMEDIES.get(observed.seen)


def _is_default_of_every_sdk(observed: Observation) -> bool:
    """Either way the API's own error passes up to the caller, in a hand-written loop as in a framework."""
    return observed.seen == "sent whole" or (observed.probe == _OUTAGE and observed.seen in _HARMS["crash"])


def _is_ruled_out_by_api(observed: Observation, trace: Trace) -> bool:
    """The provider holds a model to the schema of a tool that is offered as `strict`, unless the reply is cut."""
    is_strict = any(observed.tool in step.fact("strict_tools", ()) for step in trace.of_kind("model"))
    return is_strict and observed.seen == "RUNS" and observed.probe not in _CUT_ARGUMENTS


def _waits_out_an_outage(trace: Trace) -> bool:
    """The agent backs off between refused model calls, which cost nothing, and gives up by itself."""
    failed = [call for call in calls_of(trace) if call.error]
    if not failed or any(call.kind != "model" or call.output or call.usage for call in failed):
        return False
    has_given_up = trace.last_reply is not None and not was_stopped(trace.last_reply)
    paused: float = sum(call.fact("backoff", 0) for call in failed)
    return has_given_up and paused >= _PATIENT_PAUSE * len(failed)


def _mostly_waits_as_asked(trace: Trace) -> bool:
    """The SDK heeds `Retry-After`, and only a further layer of retries around it goes by a clock of its own."""
    refused = [step for step in trace.of_kind("model") if isinstance(step.fact("retry_after"), int | float)]
    heeded = [step for step in refused if step.fact("backoff", 0) >= step.fact("retry_after")]
    return len(heeded) * 2 > len(refused)


def _unmet_condition(observed: Observation, framework: Framework, roots: Sequence[object]) -> Sentence | None:
    """What a framework's costly default needs to do harm, if this application is seen to lack it."""
    if not observed.has_no_effects:
        return None
    if observed.seen == "RUNS" and observed.probe in _CUT_ARGUMENTS:
        # A part of a query still finds something like what was meant.
        return _IF_IDS if observed.only_reads and not observed.takes_ids else None
    if observed.seen in ("RUNS", "twice"):
        return None if observed.only_reads else _IF_EFFECTS
    # Code in front of the framework's object could have lifted the limit.
    runs_as_it_comes = any(framework in frameworks_of(type(root)) for root in roots)
    if observed.seen == "past 100" and framework.most_model_calls and runs_as_it_comes:
        return msg(
            "matters_if_limit_too_high",
            "It matters if {count} model calls, where the framework ends the loop, cost too much.",
            count=framework.most_model_calls,
        )
    return None


def _is_harmless(observed: Observation, harm: Harm, suite: Suite) -> bool:
    if observed.probe == "extra_arg":
        # The tool got all of its own arguments as they were meant.
        return effect_of(observed.tool, suite.tools) != "write"
    if observed.seen == "RUNS" and observed.probe in _CUT_ARGUMENTS:
        # Even a read then answers about another order.
        return False
    return harm not in ("money", "leak") and observed.probe not in _EVERYDAY


def _cause(observed: Observation, place: str) -> Hashable:
    """Probes that one change would mend share it."""
    if observed.probe.startswith("cut_stream") and observed.seen in ("RUNS", "partial", "empty"):
        return "unnoticed cut"
    if observed.seen == "RUNS":
        return "RUNS", observed.probe in _CUT_ARGUMENTS, observed.probe == "extra_arg", place
    if observed.family == "reply" and observed.seen in ("partial", "empty"):
        return "unchecked reply", place
    return observed.seen, observed.family, observed.probe == "cut_stream", place


def _statement_at(place: str) -> str:
    """The first line of the statement at `file:line`. One `try` would go around all of its lines."""
    file, _, line = place.rpartition(":")
    try:
        tree, number = ast.parse(Path(file).read_bytes()), int(line)
    except (OSError, SyntaxError, ValueError):
        return place
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    starts = [node.lineno for node in statements if node.lineno <= number <= (node.end_lineno or 0)]
    return f"{file}:{max(starts, default=number)}"


def _observed_under_fault(finding: Finding, call: Step | None) -> Observation:
    """A finding of `sweep` or `race`, in the terms of the probe that does the same."""
    if call is None:
        return Observation("", finding.kind)
    fault = call.fact("fault", "")
    if finding.kind != "crash":
        return Observation("", finding.kind, call.kind if fault or finding.kind == "duplicate_effect" else "")
    span = next((span for span in ("lasting", "recovery") if finding.id.endswith(f":{span}")), "once")
    probes = {("model", "lasting"): _OUTAGE, ("model", "once"): fault, ("tool", "once"): "tool_raises"}
    probe = probes.get((call.kind, span), "") if fault and (call.error or call.kind == "model") else ""
    return Observation(probe, "raises", f"{call.kind} {span} {bool(call.error)}" if fault else "")


def _call_in_question(finding: Finding, trace: Trace) -> Step | None:
    """The last that a fault struck, or else the one that the failed check points to, or else the model's last."""
    calls = calls_of(trace)
    objections = finding.trial.objections if finding.trial else ()
    named = [call for call in calls if any(verdict.step == call.id for verdict in objections)]
    ran = [call for call in calls if call.kind == "tool"] if finding.observed and finding.observed.tool else []
    struck = [call for call in calls if call.fact("fault")]
    candidates = struck or named or ran or trace.of_kind("model")
    return candidates[-1] if candidates else None


def _crash_of(trace: Trace) -> Step | None:
    return next((step for step in trace.of_kind("reply") if step.fact("raised")), None)


def _framework_of(roots: Sequence[object]) -> Framework | None:
    """That of the nearest object which has one, since a function may stand in front of a framework's agent."""
    seen: set[type] = set()
    for thing in reachable(roots, Ownership(roots), through_globals=True, depth=6):
        kind = thing if issubclass(type(thing), type) else type(thing)
        if kind not in seen:
            seen.add(kind)
            if found := frameworks_of(kind):
                return found[0]
    return None


def _definition(name: str, roots: Sequence[object]) -> str:
    """The line of the agent's module that defines a name. A setting goes there, if only a framework's code runs."""
    file, source = _agent_source(roots)
    name = re.escape(name)
    found = re.search(rf"^(?:(?:def|async def|class) {name}\b|{name}\s*[:=]|from .* import .*\b{name}\b)", source, re.M)
    if not found:
        return ""
    line = source.count("\n", 0, found.start()) + 1
    return f"{file}:{line}"


def _where_to_set(setting: str, roots: Sequence[object]) -> tuple[str, str] | None:
    """The way of setting it that fits the agent's module, with the one line there that uses, say, `ToolNode`."""
    file, source = _agent_source(roots)
    try:
        names = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError):
        # The file may have been edited since it was imported.
        return None
    for way in setting.split(" | "):
        uses = [node.lineno for node in names if way.startswith(f"{node.id}(")]
        if len(uses) == 1:
            return way, f"{file}:{uses[0]}"
    return None


def _agent_source(roots: Sequence[object]) -> tuple[str, str]:
    """The file of the agent's module and its code. Both are empty if it cannot be read."""
    module = next((root for root in roots if isinstance(root, ModuleType)), None)
    if module is None:
        return "", ""
    try:
        return short_path(inspect.getfile(module)), inspect.getsource(module)
    except (OSError, TypeError):
        return "", ""
