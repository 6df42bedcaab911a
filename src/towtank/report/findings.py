"""What `audit`, `sweep` and `race` show on the terminal, from their records."""

import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from towtank.analysis.statistics import grouped
from towtank.core.errors import Source
from towtank.core.finding import DEFAULTS, Finding
from towtank.core.sentences import Text, msg
from towtank.core.values import clip, count
from towtank.report.screen import Screen
from towtank.report.text import inert, labelled, one_line
from towtank.runtime.imports import short_path
from towtank.store.records import Record
from towtank.store.run import read_finding

REASON_LINES = 6
HOW_LINES = 16
WIDEST = 300
_STYLES = {"pass": "green", "FAIL": "bold red", "ERROR": "bold magenta", "?": "bold yellow"}
_STYLES |= {"known": "yellow", "usual": "yellow"}
DEFAULTS_HEADING = f"Defaults that do no harm here (--accept {DEFAULTS} passes them, -v explains them):"
_NO_SETTING = "no setting: handle it in your own code"
_NOT_ALL_TRIED = msg("not_all_tried", "Not all was tried: --full does the rest too.")
_LABELS = {"pass": "pass", "fail": "FAIL", "error": "ERROR", "unknown": "?"}
_CELL = 14
_MOST_PROBES_NAMED = 7
_MOST_TOOLS_NAMED = 8


def finding_lines(finding: Finding) -> list[str]:
    """All but the first are indented, so that an agent's text cannot pass for a line of the report."""
    reason = _first(inert(finding.reason).splitlines(), REASON_LINES)
    how = _first([one_line(str(line)) for line in finding.how], HOW_LINES)
    body = [*reason, *labelled("when:", how, 6), *cause_lines(finding, 6)]
    return [f"FOUND {one_line(finding.id)}", *(f"  {line}" for line in body)]


def cause_lines(finding: Finding, width: int = 6) -> Iterator[str]:
    """Where the cause is, what changes it, and what else it brought about."""
    place = "" if finding.place in "\n".join(finding.reason.splitlines()[:3]) else finding.place
    facts = {"at:": place, "fix:": finding.setting, "also:": ", ".join(other.id for other in finding.also)}
    yield from (f"{label:{width}}{one_line(text)}" for label, text in facts.items() if text)
    if finding.matters_if:
        yield str(finding.matters_if)


def default_cells(finding: Finding) -> tuple[str, str]:
    """Its ids, and the setting that changes it."""
    return ", ".join(each.id for each in (finding, *finding.also)), finding.setting or _NO_SETTING


def open_findings(record: Record) -> list[Finding]:
    """Those that are not accepted."""
    return [read_finding(each) for each in record["findings"] if not each["accepted"]]


def in_full(findings: Sequence[Finding], verbose: bool) -> list[Finding]:
    """Those to explain. Defaults are explained only on request, and then one by one."""
    defaults = [each for finding in findings if finding.is_default for each in (finding, *finding.also)]
    shown = [finding for finding in findings if not finding.is_default]
    return [*shown, *(replace(each, also=[]) for each in defaults)] if verbose else shown


def show_defaults(screen: Screen, findings: Sequence[Finding], verbose: bool) -> None:
    defaults = [finding for finding in findings if finding.is_default]
    if defaults and not verbose:
        screen.write()
        screen.write(DEFAULTS_HEADING, "yellow")
        for finding in defaults:
            ids, setting = default_cells(finding)
            screen.write(f"  {one_line(ids)}: {one_line(setting)}")
            if finding.matters_if:
                screen.write(f"    {finding.matters_if}", "dim")


def show_finding(screen: Screen, finding: Finding) -> None:
    screen.write("\n".join(finding_lines(finding)), "bold red", len("FOUND"))


def findings_total(record: Record) -> str:
    accepted = sum(bool(finding["accepted"]) for finding in record["findings"])
    defaults = _open_defaults(record)
    parts = [f"{int(record['tried'])} tried", count(len(record["findings"]) - accepted - defaults, "finding")]
    parts += [count(defaults, "default")] if defaults else []
    parts += [f"{accepted} accepted"] if accepted else []
    parts += [count(len(record["errors"]), "error")] if record["errors"] else []
    parts += [str(msg("search_cut_short", "not all was tried"))] if record.get("cut_short") else []
    return ", ".join([*parts, "interrupted"] if record["interrupted"] else parts)


def _open_defaults(record: Record) -> int:
    return sum(bool(finding.get("default")) and not finding["accepted"] for finding in record["findings"])


def show_findings(screen: Screen, record: Record, verbose: bool = False) -> None:
    findings = open_findings(record)
    for finding in in_full(findings, verbose):
        screen.write()
        show_finding(screen, finding)
    show_defaults(screen, findings, verbose)
    screen.write()
    show_remarks(screen, record, {})
    line = one_line(f"{record['command']} {record['suite']}: {findings_total(record)}")
    screen.write(line, "bold green" if record["passed"] else "bold red")


def _first(lines: list[str], limit: int) -> list[str]:
    shown = [clip(line, WIDEST) for line in lines]
    return shown if len(shown) <= limit else [*shown[: limit - 1], f"… and {len(shown) - limit + 1} more lines"]


def show_audit(screen: Screen, record: Record, accepted: Container[str], verbose: bool) -> None:
    """A table of the probes, and what is wrong under it."""
    if "offered" not in record:
        return
    offered, modes = record["offered"], record["modes"]
    names = ", ".join([*offered[:_MOST_TOOLS_NAMED], "…"] if len(offered) > _MOST_TOOLS_NAMED else offered)
    screen.write(one_line(f"The agent offers {count(len(offered), 'tool')}" + (f": {names}" if names else "")))
    rows = {row["id"]: row for row in record["probes"] if row["left_out"] is None}
    width = max(map(len, rows), default=0) + 2
    if rows:
        screen.write()
        screen.write(f"{'':7}{'probe':{width}}{''.join(mode.ljust(_CELL) for mode in modes)}".rstrip(), "dim")
    findings = open_findings(record)
    labels = {name: "usual" if each.is_default and not verbose else "FAIL" for each in findings for name in each.ids}
    for name, row in rows.items():
        label = _LABELS[row["status"]]
        if row["status"] == "fail" or (name in accepted and row["status"] != "pass"):
            label = labels.get(name, "known")
        cells = "".join(row["modes"].get(mode, {}).get("seen", "not played").ljust(_CELL) for mode in modes)
        screen.write(f"{label:7}{name:{width}}{cells}".rstrip(), _STYLES[label], len(label))
    others = [row for row in record["probes"] if row["id"] not in rows]
    left_out = grouped((("?" if row["applies"] else "n/a", row["left_out"]), row["id"]) for row in others)
    for (label, why), ids in left_out.items():
        screen.write(f"{label:7}{named_probes(ids)}: {why}", _STYLES.get(label, "dim"))
    for finding in in_full(findings, verbose):
        screen.write()
        screen.write(f"FAIL {finding.id}: {finding.how[0]}", "bold red", len("FAIL"))
        for number, line in enumerate([line for line in finding.reason.splitlines() if line.strip()][:3]):
            screen.write(f"  {'' if number else 'wrong:':7}{clip(one_line(line), WIDEST)}")
        screen.write(f"  right: {rows[finding.kind]['right']}")
        for line in cause_lines(finding, 7):
            screen.write(f"  {line}")


def named_probes(ids: Sequence[str]) -> Text:
    return ", ".join(ids) if len(ids) <= _MOST_PROBES_NAMED else msg("many_probes", "{count} probes", count=len(ids))


def show_sweep_finding(screen: Screen, finding: Finding, other_cases: int) -> None:
    spread = f", and {count(other_cases, 'other case')}" if other_cases else ""
    more = [f"  case: {one_line(finding.case)}{spread}", f"  again: {one_line(finding.again)}"]
    screen.write("\n".join([*finding_lines(finding), *more]), "bold red", len("FOUND"))


def show_remarks(screen: Screen, record: Record, accepted_at: Mapping[str, Source | None]) -> None:
    for finding in record["findings"]:
        if finding["accepted"]:
            screen.note(", ".join(each["id"] for each in (finding, *finding.get("also", ()))), "accepted")
    for name in record["stale_accepted"] if accepted_at else ():
        screen.note(f'"{name}" is accepted, but was not found. Remove it from {accepted_at[name] or "--accept"}.')
    for note in record["notes"]:
        screen.note(note)
    for error in record["errors"]:
        screen.note(error, "error")


def show_totals(screen: Screen, record: Record, unit: str) -> None:
    """`unit` is what `tried` counts, such as "order"."""
    known = sum(finding["accepted"] for finding in record["findings"])
    defaults = _open_defaults(record)
    new, noun = len(record["findings"]) - known - defaults, "new finding" if known else "finding"
    totals = f"{count(record['tried'], unit)} tried: " + (count(new, noun) if new else f"no {noun}")
    if defaults:
        totals += f", {count(defaults, 'default')} not accepted"
    if known:
        totals += f", {known} accepted"
    if record["errors"]:
        totals += f", {count(len(record['errors']), 'error')}"
    if record["cut_short"]:
        totals += f". {_NOT_ALL_TRIED}"
    if not record["tried"]:
        totals = f"No {unit} was tried, so nothing is known."
    if record["interrupted"]:
        screen.write("Interrupted. This is what was found so far.", "bold yellow")
    screen.write(totals, "bold green" if record["passed"] else "bold red")


def emitted_line(path: Path, cases: int, why_none: str) -> str:
    name = short_path(path)
    if cases:
        return f"wrote {count(cases, 'case')}. Run: towtank run {shlex.quote(name)}"
    return f"{why_none}, so {name} is {'left as it was' if path.exists() else 'not written'}."
