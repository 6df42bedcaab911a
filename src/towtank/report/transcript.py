"""The steps of a trial, or of a log's traces, for the terminal."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from towtank.core.errors import InputError, unknown_name
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, show, show_call
from towtank.core.words import count, seconds, word
from towtank.report.expectation import expected_and_actual
from towtank.report.explanation import case_reason, headline, representative_trial
from towtank.report.screen import STATUS_STYLES, Screen
from towtank.report.text import capitals, in_brackets, one_line, printable
from towtank.store.records import Record
from towtank.store.run import Run, count_trials

LONGEST = 600
CASES_SHOWN = 10
_STYLES = {"user": "cyan", "reply": "green", "aside": "green"}
_TOOLS_NAMED = 8


def show_cases(screen: Screen, run: Run, keyword: str, number: int | None, whole: bool) -> None:
    """One trial of each case that the keyword selects: the one with this number, or else the one that tells most."""
    cases = _matching(run, keyword)
    shown = [(case, _chosen_trial(case, number)) for case in (cases if whole else cases[:CASES_SHOWN])]
    for position, (case, trial) in enumerate(shown):
        if position:
            screen.write()
        if trial is None:
            label = capitals(word("unknown"))
            screen.write(one_line(f"{label} {case.info.id}  {case_reason(case)}"), "bold yellow", len(label))
            continue
        _show_trial(screen, trial, run.trace_of(trial), whole)
        if len(case.trials) > 1:
            outcomes = ", ".join(f"{each.number} {word(each.status)}" for each in case.trials)
            screen.write(
                msg("other_trials_hint", "trials: {outcomes}. Use --trial N to see another.", outcomes=outcomes), "dim"
            )
    if hidden := len(cases) - len(shown):
        screen.write(
            msg("cases_not_shown", "\n{cases} not shown. Use -v to see all.", cases=count(hidden, "more case")), "dim"
        )


def _matching(run: Run, keyword: str) -> list[CaseResult]:
    def mentions(case: CaseResult) -> bool:
        texts = case.info.id, case.info.description, *case.info.tags
        return any(keyword.casefold() in text.casefold() for text in texts)

    if not run.cases:
        raise InputError(msg("run_has_no_case", "run {run} has no case to show.", run=run.id))
    if found := [case for case in run.cases if case.info.id == keyword] or list(filter(mentions, run.cases)):
        return found
    raise InputError(unknown_name(msg("noun_case", "case"), keyword, [case.info.id for case in run.cases]))


def _chosen_trial(case: CaseResult, number: int | None) -> TrialResult | None:
    if number is None:
        return representative_trial(case) or next(iter(case.trials), None)
    for trial in case.trials:
        if trial.number == number:
            return trial
    facts = {"case": case.info.id, "trials": count_trials(len(case.trials)), "number": number}
    raise InputError(msg("no_such_trial", 'the case "{case}" has {trials}, and none is number {number}.', **facts))


def _show_trial(screen: Screen, trial: TrialResult, trace: Trace, whole: bool) -> None:
    """`whole` clips nothing, and adds each request to the model."""
    screen.write(headline(trial), STATUS_STYLES[trial.status], len(str(word(trial.status))))
    case = trial.case
    if about := "  ".join(filter(None, [case.description, *(f"[{tag}]" for tag in case.tags)])):
        screen.write(f"  {one_line(about)}", "dim")
    blamed = {verdict.step for verdict in trial.objections}
    cited = {verdict.step for verdict in (*trial.problems, *trial.checks)}
    _show_steps(screen, trace, blamed, cited, whole)
    screen.write()
    for verdict in (*trial.problems, *trial.checks):
        first, *rest = (expected_and_actual(verdict) or verdict.check).split("\n")
        first += in_brackets(
            word("soft") if verdict.soft else "",
            msg("transcript_step", "step {step}", step=verdict.step) if verdict.step else "",
        )
        screen.labelled("  " + word(verdict.status), "\n".join([first, *rest]), STATUS_STYLES[verdict.status])
    for earlier in trial.earlier_attempts:
        screen.labelled(
            "  " + msg("word_retried", "retried"),
            msg("transcript_attempt", "attempt {attempt}: {reason}", attempt=earlier.attempt, reason=earlier.reason),
            "yellow",
        )
    for warning in trial.warnings:
        screen.labelled("  " + msg("word_warning", "warning"), warning, "yellow")
    if trial.output.strip():
        screen.labelled("  " + msg("word_printed", "printed"), trial.output.rstrip("\r\n"), "dim")


def _show_steps(
    screen: Screen,
    trace: Trace,
    blamed: Container[int | None] = (),
    cited: Container[int | None] = (),
    whole: bool = False,
) -> None:
    is_stateless = _keeps_no_state(trace)
    has_several_agents = len({step.agent for step in trace.steps if step.agent}) > 1
    for step in trace.steps:
        if is_stateless and step.kind == "state" and step.id not in cited:
            continue
        label = f"{'>' if step.id in blamed else ' '}{step.id:>3} {word(step.kind)}"
        lines = [printable(line if whole or step.kind in _STYLES else clip(line, LONGEST)) for line in _said(step)]
        first, *rest = "\n".join(lines).split("\n")
        rest += _request(step) if whole else []
        style = "bold red" if step.id in blamed else _STYLES.get(step.kind, "dim")
        if step.kind == "unread":
            style = "yellow"
        screen.labelled(label, "\n".join([first + _facts(step, has_several_agents), *rest]), style)
    if not trace.steps:
        screen.write(msg("no_step_recorded", "  no step was recorded"), "dim")


def _keeps_no_state(trace: Trace) -> bool:
    """As a graph that has only messages. A state that was emptied says something, and so does a probe's or a node's."""
    return all(step.output == {} and not (step.name or step.error) for step in trace.of_kind("state"))


def _said(step: Step) -> list[str]:
    error = [str(msg("transcript_error", "error: {error}", error=step.shown_error))] if step.error else []
    if step.kind == "user":
        return [as_text(step.input)]
    if step.kind in ("reply", "aside"):
        return error or ["" if step.output is None else as_text(step.output)]
    if step.kind == "model" and isinstance(step.output, dict):
        calls = step.output.get("tool_calls") or ()
        asked = [
            str(msg("transcript_asks_for", "asks for {call}", call=show_call(call.get("name", ""), call.get("args"))))
            for call in calls
        ]
        return [*filter(None, [step.name, as_text(step.output.get("text") or "")]), *asked, *error]
    given = "" if step.input is None or step.kind == "model" else as_text(step.input)
    result = [] if step.output is None else [f"-> {as_text(step.output)}"]
    return [f"{step.shown_name} {given}".strip(), *result, *error]


def _request(step: Step) -> list[str]:
    if step.kind != "model" or not isinstance(step.input, dict):
        return []
    return [
        str(msg("transcript_sent", "sent {message}", message=show(message, 10**9)))
        for message in step.input.get("messages") or ()
    ]


def _facts(step: Step, names_agent: bool) -> str:
    usage = step.usage if step.usage and not step.usage.get("estimated") else {}
    took = 0 if step.start is None or step.end is None else step.end - step.start
    return in_brackets(
        step.session and msg("transcript_session", "session {session}", session=step.session),
        msg("transcript_agent", "agent {agent}", agent=step.agent) if step.agent and names_agent else "",
        "" if step.served_by == "live" else word(step.served_by),
        msg("word_inferred", "inferred") if step.inferred else "",
        seconds(took) if took >= 0.005 else "",
        msg(
            "transcript_tokens",
            "{input_tokens}+{output_tokens} tokens",
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
        )
        if usage
        else "",
    )


class TraceList:
    """Shows the first traces of a log and counts all, without keeping any."""

    def __init__(self, screen: Screen, most: int | None, whole: bool) -> None:
        self._screen, self._most, self._whole = screen, most, whole
        self._traces = self._partly_unread = 0
        self._tools: Counter[str] = Counter()

    def showing(self, traces: Iterable[tuple[Record, Trace]]) -> Iterator[tuple[Record, Trace]]:
        for head, trace in traces:
            self._traces += 1
            self._partly_unread += bool(trace.unread)
            self._tools.update(step.name for step in trace.tool_calls)
            if self._most is None or self._traces <= self._most:
                self._show(head["id"], trace)
            yield head, trace

    def _show(self, name: str, trace: Trace) -> None:
        self._screen.write(name, "bold")
        _show_steps(self._screen, trace, whole=self._whole)
        if trace.blind_tools:
            unclear = ", ".join(sorted(trace.blind_tools))
            self._screen.write(
                one_line(
                    msg(
                        "logged_calls_incomplete",
                        "     the log does not show in full the calls of: {tools}",
                        tools=unclear,
                    )
                ),
                "yellow",
            )
        self._screen.write()

    def finish(self, screen: Screen) -> None:
        common = [f"{name} {times}" for name, times in self._tools.most_common(_TOOLS_NAMED)]
        if len(self._tools) > _TOOLS_NAMED:
            common.append("…")
        tools = f" ({', '.join(common)})" if common else ""
        screen.write(one_line(f"{count(self._traces, 'trace')}, {count(self._tools.total(), 'tool call')}{tools}"))
        if self._partly_unread:
            held = str(
                msg(
                    "traces_partly_unread",
                    "Something was not read in {traces}.",
                    traces=count(self._partly_unread, "trace"),
                )
            )
            screen.write(
                msg("unread_makes_checks_unknown", "{notice} Checks that it could change are unknown.", notice=held),
                "yellow",
            )
        if self._most and self._traces > self._most:
            screen.write(
                msg(
                    "only_first_traces_shown",
                    "Only the first {most} are shown. Use -k to choose, or -v to see all.",
                    most=self._most,
                ),
                "dim",
            )
