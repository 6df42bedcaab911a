"""JUnit XML: a test suite for each suite and a test case for each case."""

from collections import Counter
from collections.abc import Callable
from html import escape
from pathlib import Path

from towtank.core.result import CaseInfo, CaseResult
from towtank.core.values import clip, count
from towtank.report.explanation import again_command, explain
from towtank.report.text import first_line, inert, one_line
from towtank.runs import Run, check_gates
from towtank.runs.files import atomic_write


def write_junit(run: Run, path: str | Path, again: Callable[[CaseInfo], str] = again_command) -> None:
    by_suite: dict[str, list[CaseResult]] = {}
    for case in run.cases:
        by_suite.setdefault(case.info.suite, []).append(case)
    started = str(run.provenance.get("started", ""))[:19]
    with atomic_write(path) as stream:

        def write(line: str) -> None:
            stream.write(f"{line}\n".encode())

        write('<?xml version="1.0" encoding="UTF-8"?>')
        write(_tag("testsuites", name="towtank", **_totals(run.cases)))
        for gate in check_gates(run):
            cases = by_suite[gate.suite]
            write(_tag("testsuite", name=gate.suite, **_totals(cases), skipped=0, timestamp=started))
            if gate.gate:
                outcome = f"{'met' if gate.met else 'not met'}: {gate.reason}"
                write(f"<properties>{_tag('property', name='gate', value=outcome)}</property></properties>")
            for case in cases:
                write(_test_case(case, again))
            write("</testsuite>")
        write("</testsuites>")


def _test_case(case: CaseResult, again: Callable[[CaseInfo], str]) -> str:
    info = case.info
    parts = [_tag("testcase", name=info.id, classname=info.suite, time=_seconds([case]))]
    if (status := case.status) != "pass":
        # CI servers show a skipped test as harmless, so missing evidence is an error.
        element = "failure" if status == "fail" else "error"
        not_run = f"{count(case.trials_not_run, 'planned trial')} did not run"
        message = next((first_line(trial.reason) for trial in case.trials if trial.status == status), not_run)
        texts = [explain(trial, again(info)) for trial in case.trials if trial.status != "pass"]
        text = "\n\n".join([*texts, not_run] if case.trials_not_run else texts)
        parts += [_tag(element, type=status, message=clip(message, 500)), _text(text), f"</{element}>"]
    notes = [explain(t) for t in case.trials if t.status == "pass" and (t.soft_failures or t.warnings)]
    if printed := "\n".join([*notes, *(trial.output for trial in case.trials if trial.output)]):
        parts.append(f"<system-out>{_text(printed)}</system-out>")
    return "".join([*parts, "</testcase>"])


def _totals(cases: list[CaseResult]) -> dict[str, object]:
    statuses = Counter(case.status for case in cases)
    errors = statuses["error"] + statuses["unknown"]
    return {"tests": len(cases), "failures": statuses["fail"], "errors": errors, "time": _seconds(cases)}


def _seconds(cases: list[CaseResult]) -> str:
    return f"{sum(trial.duration for case in cases for trial in case.trials):.3f}"


def _tag(element: str, /, **attributes: object) -> str:
    written = "".join(f' {key}="{escape(one_line(str(value)))}"' for key, value in attributes.items())
    return f"<{element}{written}>"


def _text(text: str) -> str:
    return escape(inert(text), quote=False)
