"""What `audit`, `sweep` and `race` show on the terminal, from their records."""

import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from towtank.analysis.statistics import grouped
from towtank.core.errors import Source
from towtank.core.finding import DEFAULTS, Finding
from towtank.core.sentences import Text, joined, msg
from towtank.core.values import clip
from towtank.core.words import COMMA, Glossary, count
from towtank.report.screen import Screen
from towtank.report.text import first_line, inert, labelled, one_line, pad
from towtank.runtime.imports import short_path
from towtank.store.findings import read_finding
from towtank.store.records import Record

REASON_LINES = 6
HOW_LINES = 16
WIDEST = 300
_STYLES = {"pass": "green", "FAIL": "bold red", "ERROR": "bold magenta", "?": "bold yellow"}
_STYLES |= {"known": "yellow", "usual": "yellow"}
DEFAULTS_HEADING = msg(
    "defaults_heading",
    "Common defaults that do little harm here (--accept {defaults} passes them, -v explains them):",
    defaults=DEFAULTS,
)
_NO_SETTING = msg("no_setting", "no setting: handle it in your own code")
_FOUND = msg("label_found", "FOUND")
_ROW_LABELS = Glossary(
    msg("probe_row_pass", "pass"),
    msg("probe_row_fail", "FAIL"),
    msg("probe_row_error", "ERROR"),
    msg("probe_row_known", "known"),
    msg("probe_row_usual", "usual"),
    msg("probe_row_not_applicable", "n/a"),
)
_AUDIT_WORDS = Glossary(
    msg("audit_seen_plain", "plain"),
    msg("audit_seen_streamed", "streamed"),
    msg("audit_seen_not_played", "not played"),
    msg("audit_seen_not_applicable", "n/a"),
    msg("audit_seen_runs", "RUNS"),
    msg("audit_seen_twice", "twice"),
    msg("audit_seen_once", "once"),
    msg("audit_seen_leaks", "leaks"),
    msg("audit_seen_raises", "raises"),
    msg("audit_seen_error_status", "error status"),
    msg("audit_seen_sent_whole", "sent whole"),
    msg("audit_seen_hangs", "hangs"),
    msg("audit_seen_endless", "endless"),
    msg("audit_seen_dropped", "dropped"),
    msg("audit_seen_wrong", "wrong"),
    msg("audit_seen_partial", "partial"),
    msg("audit_seen_empty", "empty"),
    msg("audit_seen_answers", "answers"),
    msg("audit_seen_recovers", "recovers"),
    msg("audit_seen_fed", "fed"),
    msg("audit_seen_retries", "retries"),
    msg("audit_seen_tells_user", "tells user"),
    msg("audit_seen_error", "error"),
    msg("audit_seen_unknown", "unknown"),
)
_UNITS = {"fault": msg("noun_fault", "fault"), "order": msg("noun_order", "order"), "probe": msg("noun_probe", "probe")}
_NOT_ALL_TRIED = msg("not_all_tried", "Not all was tried: --full does the rest too.")
_LABELS = {"pass": "pass", "fail": "FAIL", "error": "ERROR", "unknown": "?"}
_CELL = 14
_BRIEF = 80
_MOST_PROBES_NAMED = 7
_MOST_TOOLS_NAMED = 8


def finding_lines(finding: Finding) -> list[str]:
    """All but the first are indented, so that an agent's text cannot pass for a line of the report."""
    reason = _first(inert(finding.reason).splitlines(), REASON_LINES)
    how = _first([one_line(str(line)) for line in finding.how], HOW_LINES)
    body = [*reason, *labelled(msg("label_when", "when:"), how, 6), *cause_lines(finding, 6)]
    return [f"{_FOUND} {one_line(finding.id)}", *(f"  {line}" for line in body)]


def cause_lines(finding: Finding, width: int = 6) -> Iterator[str]:
    """Where the cause is, what changes it, and what else it brought about."""
    place = "" if finding.place in "\n".join(finding.reason.splitlines()[:3]) else finding.place
    facts = {
        msg("label_at", "at:"): [place],
        msg("label_fix", "fix:"): [finding.setting, str(finding.remedy or "")],
        msg("label_also", "also:"): [", ".join(other.id for other in finding.also)],
    }
    for label, texts in facts.items():
        yield from labelled(label, [one_line(text) for text in texts if text], width)
    if finding.matters_if:
        yield str(finding.matters_if)


def default_cells(finding: Finding) -> tuple[str, str]:
    """Its ids, and the setting that changes it."""
    return ", ".join(each.id for each in (finding, *finding.also)), finding.setting or str(_NO_SETTING)


def _in_brief(finding: Finding) -> str:
    """What happens and when, for a finding that is not explained in full. Its id alone tells a newcomer little."""
    return one_line(joined(": ", [*finding.how[:1], clip(first_line(finding.reason), _BRIEF)]))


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
            screen.write(f"    {_in_brief(finding)}", "dim")
            if finding.matters_if:
                screen.write(f"    {finding.matters_if}", "dim")


def show_finding(screen: Screen, finding: Finding) -> None:
    screen.write("\n".join(finding_lines(finding)), "bold red", len(str(_FOUND)))


def findings_total(record: Record) -> str:
    accepted = sum(bool(finding["accepted"]) for finding in record["findings"])
    defaults = _open_defaults(record)
    parts = [
        msg("n_tried", "{tried} tried", tried=int(record["tried"])),
        count(len(record["findings"]) - accepted - defaults, "finding"),
    ]
    parts += [count(defaults, "default")] if defaults else []
    parts += [msg("n_accepted", "{accepted} accepted", accepted=accepted)] if accepted else []
    parts += [count(len(record["errors"]), "error")] if record["errors"] else []
    parts += [msg("search_cut_short", "not all was tried")] if record.get("cut_short") else []
    return str(joined(", ", [*parts, msg("word_interrupted", "interrupted") if record["interrupted"] else ""]))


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
    return (
        shown
        if len(shown) <= limit
        else [*shown[: limit - 1], str(msg("and_more_lines", "… and {count} more lines", count=len(shown) - limit + 1))]
    )


def show_audit(screen: Screen, record: Record, accepted: Container[str], verbose: bool) -> None:
    """A table of the probes, and what is wrong under it."""
    if "offered" not in record:
        return
    offered, modes = record["offered"], record["modes"]
    names = ", ".join([*offered[:_MOST_TOOLS_NAMED], "…"] if len(offered) > _MOST_TOOLS_NAMED else offered)
    offers = msg("agent_offers", "The agent offers {tools}", tools=count(len(offered), "tool"))
    screen.write(one_line(joined(": ", [offers, names])))
    rows = {row["id"]: row for row in record["probes"] if row["left_out"] is None}
    width = max(map(len, rows), default=0) + 2
    if rows:
        screen.write()
        cells = "".join(pad(audit_word(mode), _CELL) for mode in modes)
        screen.write(f"{'':7}{pad(_UNITS['probe'], width)}{cells}".rstrip(), "dim")
    findings = open_findings(record)
    labels = {name: "usual" if each.is_default and not verbose else "FAIL" for each in findings for name in each.ids}
    for name, row in rows.items():
        label = _LABELS[row["status"]]
        if row["status"] == "fail" or (name in accepted and row["status"] != "pass"):
            label = labels.get(name, "known")
        cells = "".join(pad(audit_word(row["modes"].get(mode, {}).get("seen", "not played")), _CELL) for mode in modes)
        shown = str(_ROW_LABELS(label))
        screen.write(f"{pad(shown, 7)}{name:{width}}{cells}".rstrip(), _STYLES[label], len(shown))
    others = [row for row in record["probes"] if row["id"] not in rows]
    left_out = grouped((("?" if row["applies"] else "n/a", row["left_out"]), row["id"]) for row in others)
    for (label, why), ids in left_out.items():
        screen.write(f"{pad(_ROW_LABELS(label), 7)}{named_probes(ids)}: {why}", _STYLES.get(label, "dim"))
    for finding in in_full(findings, verbose):
        screen.write()
        shown = str(_ROW_LABELS("FAIL"))
        screen.write(f"{shown} {finding.id}: {finding.how[0]}", "bold red", len(shown))
        for number, line in enumerate([line for line in finding.reason.splitlines() if line.strip()][:3]):
            screen.write("  " + pad("" if number else msg("label_wrong", "wrong:"), 7) + clip(one_line(line), WIDEST))
        screen.write("  " + pad(msg("label_right", "right:"), 7) + rows[finding.kind]["right"])
        for line in cause_lines(finding, 7):
            screen.write(f"  {line}")


def audit_word(name: str) -> Text:
    """A mode, or what an agent was seen to do."""
    match name.split():
        case ["stops", "at", calls]:
            return msg("audit_seen_stops", "stops at {calls}", calls=calls)
        case ["past", calls]:
            return msg("audit_seen_past", "past {calls}", calls=calls)
    return _AUDIT_WORDS(name)


def named_probes(ids: Sequence[str]) -> Text:
    return ", ".join(ids) if len(ids) <= _MOST_PROBES_NAMED else msg("many_probes", "{count} probes", count=len(ids))


def show_sweep_finding(screen: Screen, finding: Finding, other_cases: int) -> None:
    spread = (
        str(msg("and_further_cases", ", and {cases}", cases=count(other_cases, "other case"))) if other_cases else ""
    )
    more = [
        str(msg("finding_case_line", "  case: {case}{spread}", case=one_line(finding.case), spread=spread)),
        str(msg("finding_again_line", "  again: {command}", command=one_line(finding.again))),
    ]
    screen.write("\n".join([*finding_lines(finding), *more]), "bold red", len(str(_FOUND)))


def show_remarks(screen: Screen, record: Record, accepted_at: Mapping[str, Source | None]) -> None:
    for finding in (read_finding(each) for each in record["findings"] if each["accepted"]):
        screen.note(", ".join(each.id for each in (finding, *finding.also)), "accepted")
        screen.write(f"  {_in_brief(finding)}", "dim")
    for name in record["stale_accepted"] if accepted_at else ():
        screen.note(
            msg(
                "accepted_but_not_found",
                '"{name}" is accepted, but was not found. Remove it from {accepted_at}.',
                name=name,
                accepted_at=accepted_at[name] or "--accept",
            )
        )
    for note in record["notes"]:
        screen.note(note)
    for error in record["errors"]:
        screen.note(error, "error")


def show_totals(screen: Screen, record: Record, unit: str) -> None:
    """`unit` is what `tried` counts, such as "order"."""
    known = sum(finding["accepted"] for finding in record["findings"])
    defaults = _open_defaults(record)
    new = len(record["findings"]) - known - defaults
    found = count(new, "new finding" if known else "finding")
    if not new:
        found = msg("no_new_finding", "no new finding") if known else msg("no_finding", "no finding")
    tried = count(record["tried"], unit)
    totals = msg("search_totals", "{tried} tried: {found}", tried=tried, found=found)
    if defaults:
        totals += str(msg("defaults_not_accepted", ", {defaults} not accepted", defaults=count(defaults, "default")))
    if known:
        totals += str(msg("findings_accepted", ", {number} accepted", number=known))
    if record["errors"]:
        totals += COMMA + count(len(record["errors"]), "error")
    if record["cut_short"]:
        totals = joined(". ", [totals, _NOT_ALL_TRIED])
    if not record["tried"]:
        totals = msg("search_tried_nothing", "No {unit} was tried, so nothing is known.", unit=_UNITS[unit])
    if record["interrupted"]:
        screen.write(msg("search_interrupted", "Interrupted. This is what was found so far."), "bold yellow")
    screen.write(totals, "bold green" if record["passed"] else "bold red")


def emitted_line(path: Path, cases: int, why_none: Text) -> str:
    name = short_path(path)
    if cases:
        return str(
            msg(
                "emitted_cases_written",
                "wrote {cases}. Run: towtank run {file}",
                cases=count(cases, "case"),
                file=shlex.quote(name),
            )
        )
    if path.exists():
        return str(
            msg(
                "emit_left_unchanged",
                "{why}, so {file} is left as it was.",
                why=why_none,
                file=name,
            )
        )
    return str(msg("emit_not_written", "{why}, so {file} is not written.", why=why_none, file=name))
