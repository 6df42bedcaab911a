"""JUnit XML: a test suite for each suite and a test case for each case.

Only what Jenkins' strictest schema allows is written, which rules out a test case's `file` and properties.
"""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from towtank.analysis.gates import check_gates
from towtank.analysis.statistics import grouped
from towtank.core.result import CaseResult
from towtank.core.sentences import msg
from towtank.core.values import clip
from towtank.core.words import count
from towtank.files.writing import atomic_write
from towtank.report.explanation import again_for, case_reason, explain
from towtank.report.findings import cause_lines, findings_total
from towtank.report.marks import mark_of, with_skipped
from towtank.report.searches import search_text
from towtank.report.text import first_line, inert, one_line
from towtank.store.findings import read_finding
from towtank.store.records import Record
from towtank.store.run import Run, read_findings
from towtank.store.searches import SearchResult

LONGEST_TEXT = 20_000
TEXT_IN_ALL = 5_000_000
"""Characters, shared among the test cases. GitLab refuses a file of 30 MB."""
# CI servers show a skipped test as harmless, so missing evidence is an error.
_ELEMENTS = {"fail": "failure", "gate": "failure", "error": "error", "unknown": "error", "accepted": "skipped"}
_ELEMENTS |= {"skipped": "skipped", "known_failure": "skipped"}


def write_junit(run: Run, path: str | Path) -> None:
    root = Element("testsuites", name="towtank")
    findings = read_findings(run)
    root.extend([_of_findings(findings)] if findings else list(_of_run(run)))
    for suite in root:
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
        if "started" in run.provenance:
            suite.set("timestamp", str(run.provenance["started"])[:19])
    for group in (root, *root):
        for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            group.set(total, str(len(group.findall(f".//{tag}"))))
        group.set("time", str(sum(float(test.attrib["time"]) for test in group.iter("testcase"))))
    _make_presentable(list(root.iter()))
    indent(root)
    with atomic_write(path, sync=False) as stream:
        stream.write(tostring(root, "UTF-8", xml_declaration=True) + b"\n")


def _of_run(run: Run) -> Iterator[Element]:
    again = again_for(run)
    cases = grouped((case.info.suite, case) for case in with_skipped(run))
    gates = grouped((result.suite, result) for result in check_gates(run) if result.gate)
    for name in cases | gates:
        suite, missed = Element("testsuite", name=name), Element("testsuite", name=f"{name} gates")
        properties = SubElement(suite, "properties") if name in gates else suite
        for result in gates.get(name, ()):
            met = msg("word_met", "met") if result.met else msg("word_not_met", "not met")
            gate, outcome = f"gate {result.name}".strip(), f"{met}: {result.reason}"
            SubElement(properties, "property", name=gate, value=outcome)
            # No server shows a property as a failure, and a gate can be missed while every case passes.
            if not result.met:
                _add_test(missed, gate, "gate", result.reason, outcome)
        for case in cases.get(name, ()):
            _add_case(suite, case, again(case.info))
        yield from (group for group in (missed, suite) if group.findall("testcase"))
    yield from map(_of_search, run.searches.values())


def _of_search(search: SearchResult) -> Element:
    name = " ".join(filter(None, [search.suite, search.gate, search.command]))
    if search.result and search.command != "load":
        return _of_findings(search.result, name)
    suite, text = Element("testsuite", name=name), search_text(search)
    if search.passed:
        _add_test(suite, search.command, "pass", "", "", text)
    else:
        _add_test(suite, search.command, "fail" if search.faults else "error", str(search.sentence), text)
    return suite


def _add_case(suite: Element, case: CaseResult, again: str) -> None:
    status, trials = case.status, case.trials
    failed = [explain(trial, again) for trial in trials if trial.status != "pass"]
    notes = [explain(t) for t in trials if t.status == "pass" and (t.soft_failures or t.warnings or t.earlier_attempts)]
    printed = [*(failed if status == "pass" else ()), *notes, *(trial.output for trial in trials if trial.output)]
    if case.trials_not_run:
        failed.append(
            str(msg("trials_not_run", "{trials} did not run", trials=count(case.trials_not_run, "planned trial")))
        )
    seconds = sum(trial.duration for trial in trials)
    shown, why = str(status), case_reason(case)
    if mark := mark_of(case):
        if case.now_passes:
            printed.insert(0, str(mark.sentence))
        else:
            shown, why = "known_failure" if case.is_known_failure else "skipped", str(mark.sentence)
    _add_test(suite, case.info.id, shown, why, "\n\n".join(failed), "\n".join(printed), seconds)


def _of_findings(record: Record, name: str = "") -> Element:
    """The search is a test too, so that finding nothing leaves no empty report, which servers take for a fault."""
    faults = list(record["errors"])
    if record["interrupted"]:
        faults.append(str(msg("word_interrupted", "interrupted")))
    if not record["tried"]:
        faults.append(str(msg("gate_nothing_tried", "nothing was tried")))
    suite = Element("testsuite", name=name or f"{record['suite']} {record['command']}".strip())
    status = "error" if faults else "pass"
    _add_test(suite, record["command"], status, "; ".join(faults), "\n".join(faults), findings_total(record))
    for finding in record["findings"]:
        status, found = "accepted" if finding["accepted"] else "fail", read_finding(finding)
        text = "\n".join([found.reason, *map(str, found.how), *cause_lines(found)])
        _add_test(suite, found.id, status, found.reason, text)
    return suite


def _add_test(suite: Element, name: str, status: str, why: str, text: str, out: str = "", seconds: float = 0) -> None:
    test = SubElement(suite, "testcase", name=name, classname=suite.attrib["name"], time=str(seconds))
    if status in _ELEMENTS:
        SubElement(test, _ELEMENTS[status], type=status, message=first_line(why)).text = text
    if out:
        SubElement(test, "system-out").text = out


def _make_presentable(elements: list[Element]) -> None:
    """Rounds the times, cuts each text to its share of the room, and makes all that an agent wrote harmless."""
    texts = sum(bool(element.text) for element in elements)
    room = min(max(TEXT_IN_ALL // max(texts, 1), 200), LONGEST_TEXT)
    for element in elements:
        for key, value in element.items():
            if key == "time":
                value = f"{float(value):.3f}"
            element.set(key, one_line(clip(value, min(room, 500)) if key == "message" else value))
        text, half = element.text or "", room // 2
        if len(text) > room:
            gap = msg(
                "more_characters_in_stored_run", "({count:,} more characters in the stored run)", count=len(text) - room
            )
            text = f"{text[:half]}\n{gap}\n{text[-half:]}"
        # GitLab and Jenkins would attach the file that this names.
        element.text = inert(text).replace("[[ATTACHMENT|", "[\\x5bATTACHMENT|")
