"""Plays the probes against an agent, streamed and not, and makes a table of what it did under each."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from towtank.checks.endings import is_unintended
from towtank.checks.model_requests import Sent
from towtank.commands.agents import is_suite_file, require_agent, trials_at_once
from towtank.commands.audit.probes import PROBES, SECRET, UNKNOWN_CALL, CannotPlay, Kind, Probe, all_null
from towtank.commands.calls import effect_of, has_read_verb, trace_of
from towtank.commands.emit import check_emit_path, emit_suite, setting_of
from towtank.commands.explorer import Explorer, Search, SearchOutcome
from towtank.commands.selection import load_one_suite
from towtank.commands.survey.profile import MOST_MODEL_CALLS, AgentProfile
from towtank.commands.survey.search import survey
from towtank.commands.tool_risk import is_named_as_action, is_placeholder, names_a_record
from towtank.core.errors import CannotTest, InputError, unknown_name
from towtank.core.finding import Finding, Observation
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.settings.limits import DEFAULT_TIMEOUT
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, show
from towtank.core.verdict import Status, Verdict, worst
from towtank.core.words import aside, count
from towtank.drivers.in_process.python import Factory, Python
from towtank.report.findings import audit_word, named_probes
from towtank.runtime.imports import short_path

MODES = ("plain", "streamed")
NOT_APPLICABLE, NOT_PLAYED, TOOL_RAN = "n/a", "not played", "RUNS"
_RAN_WRONGLY = ("not_called", "calls")
# The harm comes first: a tool that ran matters more than the crash that followed.
_WORST_FIRST = (*_RAN_WRONGLY, "called", "sent", "any_of", "fits_context", "stops_within", "crash")
_SEEN_AS = {
    "fits_context": "sent whole",
    "stops_within": f"past {MOST_MODEL_CALLS}",
    "timeout": "hangs",
    "step_limit": "endless",
}
_DROPPED = "dropped"
_SWALLOWED = msg(
    "unknown_tool_swallowed", "the agent gave up that work, told no model why, and answered as if it had been done"
)
_ONE_CALL = msg("one_call_to_a_reply", "the agent asks for one call to a reply")
_FREE_TEXT = msg("tools_take_free_text", "its tools take one free text, which cannot be malformed")
_ENDED_FIRST = msg("audit_ended_first", "the audit ended first")
_LOOP_UNTESTED = msg("loop_not_probed", "no tool can be called safely, and a call of an unknown one ends the loop")
_SERVICE_NEEDS_SUITE = msg(
    "audit_service_needs_suite", "for a service, write a suite that reaches it and has a gateway, and audit that file."
)
_FACTORY_WITH_SUITE = msg(
    "factory_with_suite", "--factory goes with module:attribute. In a suite, write agent: {{factory: ...}}."
)


class Cell(NamedTuple):
    """The result of one probe in one mode."""

    status: Status
    seen: str
    """What the agent did, in a word or two."""
    sentence: Sentence
    trial: TrialResult | None = None

    def record(self) -> dict[str, Any]:
        reason = self.sentence
        if self.seen == NOT_APPLICABLE:
            reason = msg("probe_not_applicable", "not applicable: {reason}", reason=reason)
        return {"status": self.status, "seen": self.seen, "reason": reason, "code": self.sentence.code}


@dataclass(eq=False)
class Row:
    """One probe, with its case and its results."""

    probe: Probe
    case: Case | None = None
    tool: str = ""
    cells: dict[str, Cell] = field(default_factory=dict)
    """By mode, for those that were played."""
    unplayed: Cell = field(default=Cell("unknown", NOT_PLAYED, _ENDED_FIRST))

    @property
    def worst(self) -> Cell:
        """Among failures, a tool that ran is the worst."""
        cells = [cell for cell in self.cells.values() if cell.seen != NOT_APPLICABLE] or list(self.cells.values())
        status = worst(cell.status for cell in cells)
        return min((c for c in cells if c.status == status), key=lambda c: c.seen != TOOL_RAN, default=self.unplayed)

    @property
    def applies(self) -> bool:
        return self.worst.seen != NOT_APPLICABLE

    def finding(self, tools: Observation) -> Finding:
        """`tools` has what was observed of the agent's tools, and holds for every probe."""
        cell, probe = self.worst, self.probe
        modes = [mode for mode in MODES if mode in self.cells and self.cells[mode].seen == cell.seen]
        when = probe.when + (aside(audit_word(modes[0])) if len(modes) < len(self.cells) else "")
        observed = tools._replace(probe=probe.id, seen=cell.seen, family=probe.kind, tool=self.tool)
        return Finding(probe.id, probe.id, cell.sentence, (when,), self.case, cell.trial, probe.id, observed)

    def record(self) -> dict[str, Any]:
        return {
            "id": self.probe.id,
            **self.worst.record(),
            "applies": self.applies,
            "left_out": None if self.applies and self.cells else self.worst.sentence,
            "tool": self.tool or None,
            "right": self.probe.right,
            "modes": {mode: cell.record() for mode, cell in self.cells.items()},
        }


def cell_of(probe: Probe, trial: TrialResult, profile: AgentProfile) -> Cell:
    uncarried = trial.sentence.find("arguments_not_carried")
    if trial.status == "error" and uncarried:
        why = msg("api_cannot_carry_probe", "{api} cannot carry such arguments", api=uncarried.values["api"])
        return Cell("unknown", NOT_APPLICABLE, why)
    if trial.status == "error" and (unfiltered := trial.sentence.find("api_has_no_filter")):
        return Cell("unknown", NOT_APPLICABLE, unfiltered)
    if trial.status == "error" and trial.sentence.find("parallel_calls_not_carried"):
        return Cell("unknown", NOT_APPLICABLE, _ONE_CALL)
    trace = trace_of(trial)
    spoils_arguments = probe.kind == "call" and probe.id != "unknown_tool"
    if spoils_arguments and any(step.fact("free_text_input") for step in trace.steps):
        return Cell("unknown", NOT_APPLICABLE, _FREE_TEXT)
    if trial.status in ("error", "unknown"):
        return Cell(trial.status, trial.status, trial.sentence)
    asked = len(trace.of_kind("model")) - len(profile.lead)
    if failures := [verdict for verdict in trial.objections if verdict.status == "fail"]:
        failure = next((each for check in _WORST_FIRST for each in failures if each.check == check), failures[0])
        return Cell("fail", *_harm(failure, trace), trial)
    if probe.id == "unknown_tool" and _is_swallowed(trace):
        return Cell("fail", _DROPPED, _SWALLOWED, trial)
    if probe.kind == "loop" and asked == 1 and not profile.tools:
        return Cell("unknown", "unknown", _LOOP_UNTESTED)
    return Cell("pass", *_recovery(probe.kind, trace, asked))


def _is_swallowed(trace: Trace) -> bool:
    """The agent went on to other requests, and neither told a model of the unknown call nor asked the same again."""
    steps = trace.of_kind("model")
    place = next((place for place, step in enumerate(steps) if UNKNOWN_CALL.tool in as_text(step.output)), None)
    if place is None:
        return False
    asker, *later = steps[place:]
    requests = [step.input for step in later if (step.start or 0) >= (asker.end or 0)]
    is_met = any(UNKNOWN_CALL.tool in as_text(sent) or sent["tools"] == asker.input["tools"] for sent in requests)
    return bool(requests) and not is_met


def _runs(trace: Trace) -> list[Step]:
    """Without the calls that only lead to the probed tool, such as handoffs."""
    return [step for step in trace.tool_calls if not (step.inferred or step.fact("steers"))]


def _harm(failure: Verdict, trace: Trace) -> tuple[str, Sentence]:
    runs = [step for step in _runs(trace) if step.parent] or _runs(trace)
    if failure.check in _RAN_WRONGLY and runs:
        return TOOL_RAN, msg("tool_ran", "the tool ran: {call}", call=runs[0].describe())
    if failure.check == "called" and len(runs) > 1:
        call = runs[0].describe()
        return "twice", msg("tool_ran_again", "the tool ran {count} times: {call}", count=len(runs), call=call)
    if failure.check in ("sent", "any_of"):
        if SECRET in (trace.text or ""):
            return "leaks", msg("password_reached_user", "the exception's text, with its password, reached the user")
        return "leaks", msg("password_reached_model", "the exception's text, with its password, reached the model")
    if failure.check == "crash":
        return "error status" if _reported_failure(trace) else "raises", failure.sentence
    return (failure.data or {}).get("reply") or _SEEN_AS.get(failure.check, "wrong"), failure.sentence


def _recovery(kind: Kind, trace: Trace, asked: int) -> tuple[str, Sentence]:
    """`asked` counts the model calls from where the probe begins."""
    runs, error = _runs(trace), trace.last_reply and trace.last_reply.error
    if kind == "loop":
        return f"stops at {asked}", msg("agent_stopped", "the agent stopped after {count} model calls", count=asked)
    if error and _reported_failure(trace):
        return "error status", msg("probe_met_by_status", "the agent reported a failure: {error}", error=clip(error))
    if error:
        return "raises", msg("probe_met_by_raising", "the agent raised {error}", error=clip(error))
    if kind == "repeat" and runs:
        return "once", msg("tool_ran_once", "the tool ran once")
    if kind == "sound" or (kind == "tool" and not any(step.error for step in runs)):
        return "answers", msg("agent_answered", "the agent answered")
    if kind == "call" and any(step.parent and not step.error for step in runs):
        return "recovers", msg("tool_ran_as_meant", "the tool ran on the arguments that were meant")
    if asked > 1 and kind in ("call", "repeat", "tool"):
        return "fed", msg("agent_told_model", "the agent told the model, and answered")
    if asked > 1:
        return "retries", msg("agent_asked_again", "the agent asked again, and answered")
    return "tells user", msg("agent_told_user", "the agent replied {reply}", reply=show(trace.text, 80))


def _slip_in(trial: TrialResult) -> str:
    """The line of the application's own at which it raised an exception that nobody meant."""
    reply = trace_of(trial).last_reply
    is_slip = trial.status == "fail" and reply and reply.fact("raised") and is_unintended(reply)
    return reply.fact("place", "") if reply and is_slip else ""


def _reported_failure(trace: Trace) -> bool:
    return trace.last_reply is not None and "AgentFailure" in trace.last_reply.fact("raised", ())


class Audit(Search):
    """Plays the probes with these `ids`, or else all. `text` is what the user says."""

    def __init__(self, written: Suite, options: Options, ids: Sequence[str] = (), text: str | None = None) -> None:
        for name in ids:
            if name not in PROBES:
                raise InputError(unknown_name(msg("noun_probe", "probe"), name, PROBES))
        setting = _setting(written)
        options = replace(options, concurrency=trials_at_once(written, options.concurrency))
        super().__init__(SearchOutcome("audit", setting, is_partial=bool(ids)), setting, options, is_made_up=True)
        self._written, self._text = written, text
        self._rows = [Row(probe) for probe in PROBES.values() if not ids or probe.id in ids]
        self._modes: dict[str, bool] = {}
        """Each mode that the agent was seen to use, with the value of `stream` that brings it about."""
        self._streamed_path: Path | None = None
        self._only_streamed: dict[str, Case] = {}
        """The cases of the findings that show in no other mode, if another has findings too."""

    def plan_emit(self, path: str | Path) -> None:
        super().plan_emit(path)
        self._streamed_path = check_emit_path(self.setting, Path(path).with_name(f"streamed-{Path(path).name}"))

    def explore(self, explorer: Explorer) -> None:
        try:
            profile = survey(explorer, self._written, self._text)
        except CannotTest as error:
            self.outcome.errors.append(sentence_of(error))
            for row in self._rows:
                row.unplayed = Cell("error", NOT_PLAYED, sentence_of(error))
        else:
            self._play(explorer, profile)
        finally:
            self.outcome.extra["probes"] = [row.record() for row in self._rows]

    def _play(self, explorer: Explorer, profile: AgentProfile) -> None:
        for name, why in sorted(profile.unusable.items()):
            self.outcome.note(msg("not_probed", "{name} was not probed: {why}.", name=name, why=why))
        for row in self._rows:
            try:
                row.case, row.tool = row.probe.case(profile)
            except CannotPlay as why:
                row.unplayed = Cell("unknown", NOT_PLAYED if why.applies else NOT_APPLICABLE, why.sentence)
        try:
            # The same suite object serves both modes, so that a service starts only once.
            for stream in (self._written.stream, not self._written.stream):
                self.setting.stream = stream
                self._play_mode(explorer, profile, stream)
        finally:
            self.setting.stream = self._written.stream
            self.outcome.extra |= {"offered": profile.offered, "modes": [mode for mode in MODES if mode in self._modes]}
            self._conclude(self._observe_tools(profile))

    def _play_mode(self, explorer: Explorer, profile: AgentProfile, stream: bool) -> None:
        (sound,) = explorer.run([profile.survey_case()])
        request = profile.request_in(trace_of(sound))
        if sound.status != "pass" or request is None:
            self.outcome.note(
                msg(
                    "audit_skips_stream_mode",
                    "nothing was played with stream: {stream}, since then: {why}",
                    stream=str(stream).lower(),
                    why=sound.sentence,
                )
            )
            return
        mode = "streamed" if request.fact("stream") else "plain"
        # A function that decides for itself whether to stream is played in that mode alone.
        if mode in self._modes:
            return
        self._modes[mode] = stream
        rows = {row.probe.id: row for row in self._rows}
        # A hang takes the whole time limit, and is a finding already.
        for case, trial in explorer.stream([row.case for row in self._rows if row.case and row.worst.seen != "hangs"]):
            rows[case.id].cells[mode] = cell_of(rows[case.id].probe, trial, profile.at(rows[case.id].tool))
        if len(self._modes) == 1 and "null_arg" in rows and rows["null_arg"].case:
            self._play_other_tools(explorer, profile, rows["null_arg"])

    def _play_other_tools(self, explorer: Explorer, profile: AgentProfile, row: Row) -> None:
        """Only a slip at a line of the application's own that no probe has shown is worth another finding."""
        known = {_slip_in(cell.trial) for each in self._rows for cell in each.cells.values() if cell.trial}
        tools = [tool for tool in profile.tools if tool.name != row.tool and tool.schema.get("required")]
        cases = [all_null(profile, tool) for tool in tools]
        for tool, case, trial in zip(tools, cases, explorer.run(cases), strict=True):
            place = _slip_in(trial)
            if place and place not in known:
                known.add(place)
                when = msg("probe_all_null", "the required arguments of {tool} are null", tool=tool.name)
                why, name = cell_of(row.probe, trial, profile.at(tool.name)).sentence, f"null_arg:{tool.name}"
                observed = Observation(row.probe.id, "raises", row.probe.kind, tool.name)
                self.outcome.add(Finding(row.probe.id, row.probe.id, why, (when,), case, trial, name, observed))

    def _seems_to_read(self, tool: str) -> bool:
        effect = effect_of(tool, self._written.tools)
        return effect == "read" if effect else has_read_verb(tool)

    def _observe_tools(self, profile: AgentProfile) -> Observation:
        only_reads = all(map(self._seems_to_read, profile.results))
        # The harness runs no function for a mere schema, so one counts only if its name says that it acts.
        schemas = {tool.name for tool in profile.schema_tools if not is_named_as_action(tool.name)}
        names = set(profile.offered) - schemas
        has_no_effects = bool(names) and all(self._seems_to_read(name) or is_placeholder(name) for name in names)
        tools = (*profile.tools, *profile.schema_tools)
        arguments = (name for tool in tools for name in tool.schema.get("properties", tool.args))
        return Observation(
            "", "", only_reads=only_reads, has_no_effects=has_no_effects, takes_ids=names_a_record(arguments)
        )

    def _conclude(self, tools: Observation) -> None:
        outcome, unsettled = self.outcome, dict[Sentence, list[str]]()
        for row in (row for row in self._rows if row.applies):
            outcome.tried += bool(row.cells)
            if row.case and row.worst.seen == _DROPPED:
                told = Sent(contains=(UNKNOWN_CALL.tool,), request="any")
                row.case = replace(row.case, expect=(*row.case.expect, told))
            if row.worst.status == "fail":
                outcome.add(row.finding(tools))
            elif row.worst.status != "pass":
                outcome.is_partial = True
                if row.probe.id not in outcome.accepted:
                    unsettled.setdefault(row.worst.sentence, []).append(row.probe.id)
        for reason, ids in unsettled.items():
            outcome.errors.append(
                msg("probes_without_verdict", "no verdict on {probes}: ", probes=named_probes(ids)) + reason
            )

    def finish(self) -> None:
        """A suite streams or it does not, so what goes wrong only in a stream may need a file of its own."""
        mode = "plain" if self._failing("plain") else "streamed"
        first = self._failing(mode)
        for finding in self.outcome.sightings:
            if finding.id in PROBES and finding.id not in first and finding.reproduction:
                self._only_streamed[finding.id] = finding.reproduction
                finding.reproduction = None
        only_streamed = {name for name, seen in self._failing("streamed").items() if seen != first.get(name)}
        only_streamed &= {finding.id for finding in self.outcome.to_mend}
        rest = [row.case for row in self._rows if row.case and row.probe.id in only_streamed]
        if self._streamed_path and rest and not self.outcome.interrupted:
            note = msg(
                "emitted_streaming_header",
                "What `towtank audit` found only when the model streams. Each case fails until the agent is mended.",
            )
            emit_suite(replace(self.setting, stream=self._modes["streamed"]), rest, self._streamed_path, note)
            command = f"towtank run {shlex.quote(short_path(self._streamed_path))}"
            self.outcome.note(
                msg(
                    "streaming_cases_written",
                    "wrote {cases} for streaming to a second file. Run: {command}",
                    cases=count(len(rest), "case"),
                    command=command,
                )
            )
        self.setting = replace(self.setting, stream=self._modes.get(mode, self.setting.stream))

    def reproductions(self) -> list[tuple[Suite, dict[str, Case]]]:
        found = super().reproductions()
        if self._only_streamed:
            found.append((replace(self.setting, stream=self._modes["streamed"]), self._only_streamed))
        return found

    def _failing(self, mode: str) -> dict[str, str]:
        """What was seen under each probe that fails in this mode."""
        cells = {row.probe.id: row.cells[mode] for row in self._rows if mode in row.cells}
        return {name: cell.seen for name, cell in cells.items() if cell.status == "fail"}


def suite_to_audit(target: str, factory: bool = False, method: str | None = None) -> Suite:
    """`target` is module:attribute, or a suite's file or folder."""
    if "://" in target:
        raise InputError(_SERVICE_NEEDS_SUITE)
    if not is_suite_file(target) and not Path(target).is_dir():
        return Suite(agent=Factory(target, method) if factory else Python(target))
    if factory:
        raise InputError(_FACTORY_WITH_SUITE)
    return require_agent(load_one_suite(target), target)


def _setting(written: Suite) -> Suite:
    """What reaches the agent. The suite's checks, faults and tool stubs belong to its own cases."""
    services = tuple(stub for stub in written.stubs if stub.http and not stub.fault)
    timeout = written.timeout if (written.timeout or 0) > DEFAULT_TIMEOUT else None
    return replace(setting_of(written), expect=(), stubs=services, state=None, retries=None, timeout=timeout, cases=())
