"""The summary for a pull request or GitHub's step summary: verdict and gates first, then what to mend.

Outside text is always set as code. Backslashes would not do: GitHub finds @mentions and #references once rendered.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from towtank.analysis.gates import gates_wait, run_passed
from towtank.analysis.replay_misses import shared_misses
from towtank.analysis.summary import summarize
from towtank.core.errors import InputError
from towtank.core.result import CaseResult
from towtank.core.sentences import Text, msg
from towtank.core.values import clip
from towtank.core.words import FULL_STOP, count, word
from towtank.files.writing import atomic_write, explaining_failure
from towtank.report.comparison import change_line, comparison_with, has_chance_flips
from towtank.report.explanation import again_for, again_line, case_reason, explain, representative_trial
from towtank.report.findings import DEFAULTS_HEADING, cause_lines, default_cells, findings_total, in_full, open_findings
from towtank.report.marks import marks_of
from towtank.report.prompts import miss_lines, prompt_lines
from towtank.report.searches import search_text, search_title
from towtank.report.summary import (
    GATES_WAIT,
    interval_line,
    rate_cells,
    shown_gate_results,
    statistics_lines,
    totals_line,
)
from towtank.report.text import inert, listed, one_line
from towtank.store.records import Record
from towtank.store.run import Run, read_findings, shard_of

LARGEST = 60_000
"""In bytes. A comment on GitHub holds 65,536 characters, and a bot may add a line of its own."""
STEP_SUMMARY = 1024 * 1024
"""GitHub drops the whole summary of a step that is larger."""
CUT = msg("summary_cut", "The rest is left out to keep this short. `towtank report` shows all of it.")

# Parsers stop counting a run of backticks at some length (80 in GitHub's), and then miss the span that holds it.
_LONG_RUN = re.compile("`{16}")
ROWS = 30
EXPLAINED = 5
LONGEST_EXPLANATION = 2500


def write_markdown(run: Run, path: str | Path, *, baseline: Run | None = None) -> None:
    """The file is replaced, unless it is `$GITHUB_STEP_SUMMARY`, where other commands of the step write too."""
    findings = read_findings(run)
    blocks = _of_findings(findings) if findings else _of_run(run, baseline)
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if not step_summary or os.path.realpath(step_summary) != os.path.realpath(path):
        with atomic_write(path) as stream:
            stream.write(_within(blocks, LARGEST))
        return
    with explaining_failure(path), open(path, "ab") as summary:
        gap = b"\n\n" if summary.tell() else b""
        if text := _within(blocks, min(LARGEST, STEP_SUMMARY - summary.tell() - len(gap))):
            summary.write(gap + text)


def _within(blocks: Iterator[str], room: int) -> bytes:
    """Whole blocks only: a cut inside one could leave an agent's text outside its fence."""
    kept: list[bytes] = []
    room -= len(str(CUT).encode()) + 1
    for block in blocks:
        encoded = f"{block}\n".encode()
        room -= len(encoded) + 1
        if room < 0:
            return b"\n".join([*kept, f"{CUT}\n".encode()]) if kept else b""
        kept.append(encoded)
    return b"\n".join(kept)


def _of_run(run: Run, baseline: Run | None) -> Iterator[str]:
    """Blocks, most important first. Each is complete, so the summary can end after any."""
    shard, summary = shard_of(run), summarize(run)
    yield _verdict(
        str(msg("markdown_shard_title", "towtank shard {shard}", shard=shard)) if shard else "towtank", run_passed(run)
    )
    yield " · ".join([totals_line(run, summary), *([interval_line(summary)] if run.cases else [])])
    yield from _gates(run)
    if baseline:
        yield from _changes(run, baseline)
    yield from _failures(run)
    yield from _marks(run)
    for search in sorted(run.searches.values(), key=lambda search: search.passed):
        title = f"### {'✅' if search.passed else '❌'} {code(str(search_title(search)))}"
        yield f"{title}\n\n{_fenced(clip(search_text(search), EXPLAINED * LONGEST_EXPLANATION))}"
    yield from _figures(summary)
    commit = run.provenance.get("git_commit")
    ending = msg("markdown_at_commit", " at commit {commit}.", commit=code(str(commit)[:12])) if commit else FULL_STOP
    yield str(msg("run_title", "Run {run}", run=code(run.id)) + ending)


def _of_findings(record: Record) -> Iterator[str]:
    findings = open_findings(record)
    new = in_full(findings, verbose=False)
    yield _verdict(f"towtank {code(record['command'])}", record["passed"])
    yield findings_total(record)
    yield from _rows([msg("title_test_error", "Error of the test")], [[code(error, 400)] for error in record["errors"]])
    yield from _rows(
        [msg("title_finding", "Finding"), msg("title_why", "Why")],
        [[code(each.id), code(each.reason.partition("\n")[0])] for each in new],
    )
    for finding in new[:EXPLAINED]:
        explanation = [finding.id, finding.reason, *map(str, finding.how), *cause_lines(finding)]
        yield _fenced(clip("\n".join(explanation), LONGEST_EXPLANATION))
    if defaults := [[code(cell, 400) for cell in default_cells(each)] for each in findings if each.is_default]:
        yield str(DEFAULTS_HEADING)
        yield from _rows([msg("title_default", "Default"), msg("title_setting", "Setting")], defaults)
    yield from _rows([msg("title_note", "Note")], [[code(note, 400)] for note in record["notes"]])


def _verdict(what: str, passed: bool) -> str:
    outcome = msg("word_passed", "passed") if passed else msg("word_failed", "failed")
    return f"## {'✅' if passed else '❌'} {what}: {outcome}"


def _gates(run: Run) -> Iterator[str]:
    rows = []
    for result in sorted(shown_gate_results(run), key=lambda result: result.met):
        unnamed = str(msg("word_gate", "gate")) if result.gate else str(msg("word_other_cases", "other cases"))
        name = code(result.name, 100) if result.name else unnamed
        rows.append(
            [
                name,
                code(result.suite),
                "✅ " + str(msg("word_met", "met"))
                if result.met
                else "❌ **" + str(msg("word_not_met", "not met")) + "**",
                code(result.reason, 300),
            ]
        )
    yield from _rows(
        [
            msg("title_gate", "Gate"),
            msg("title_suite", "Suite"),
            msg("title_result", "Result"),
            msg("title_why", "Why"),
        ],
        rows,
    )
    if gates_wait(run):
        yield str(GATES_WAIT)


def _changes(run: Run, baseline: Run) -> Iterator[str]:
    yield "### " + str(msg("markdown_against", "Against {run}", run=code(baseline.id)))
    comparison = comparison_with(baseline, run)
    if isinstance(comparison, InputError):
        yield str(msg("markdown_not_compared", "Not compared: {why}", why=code(str(comparison), 400)))
        return
    yield change_line(comparison)
    rows = [
        [code(pair.id, 100), str(word(pair.b.status)), code(case_reason(pair.b), 160)] for pair in comparison.regressed
    ]
    lost = (
        msg("heading_flipped", "Passed only before")
        if has_chance_flips(comparison)
        else msg("title_regressed", "Regressed")
    )
    yield from _rows([lost, msg("title_now", "Now"), msg("title_why", "Why")], rows)
    if fixed := comparison.fixed:
        yield str(msg("markdown_fixed", "Fixed: {fixed}.", fixed=listed([code(pair.id, 100) for pair in fixed], ROWS)))


def _failures(run: Run) -> Iterator[str]:
    cases = [case for case in run.cases if case.status != "pass" and not case.is_known_failure]
    cases.sort(key=lambda case: -case.info.weight)
    if not cases:
        return
    yield "### " + str(msg("cases_not_passed", "{cases} did not pass", cases=count(len(cases), "case")))
    yield from _rows(
        [msg("title_status", "Status"), msg("title_case", "Case"), msg("title_why", "Why")],
        [_case_row(case) for case in cases],
    )
    if misses := "\n".join(miss_lines(run)).rstrip():
        yield _fenced(misses)
    alike = {info.key for miss in shared_misses(run) for info in miss.cases[1:]}
    for case in [case for case in cases if case.info.key not in alike][:EXPLAINED]:
        if trial := representative_trial(case):
            text = f"{clip(explain(trial), LONGEST_EXPLANATION)}\n{again_line(again_for(run)(case.info))}"
            yield _fenced(text)


def _marks(run: Run) -> Iterator[str]:
    if marks := marks_of(run):
        yield f"### {msg('heading_marks', 'Skipped cases and known failures')}"
        head = [msg("heading_mark", "Status"), msg("heading_marked_case", "Case"), msg("heading_mark_reason", "Why")]
        rows = [[str(mark.outcome), code(mark.case.id, 100), mark.reason and code(mark.reason)] for mark in marks]
        yield from _rows(list(map(str, head)), rows)


def _case_row(case: CaseResult) -> list[str]:
    planned = case.info.planned_trials
    status = str(word(case.status)) + (
        str(msg("markdown_trials_passed", " ({passes} of {planned} passed)", passes=case.passes, planned=planned))
        if planned > 1
        else ""
    )
    return [status, code(case.info.id, 100), code(case_reason(case), 160)]


def _figures(summary: Record) -> Iterator[str]:
    tags = sorted(summary["tags"].items(), key=lambda item: item[1]["pass_rate"])
    variants = list(summary.get("variants", {}).items())
    lines = list(statistics_lines(summary))
    if tags or variants or lines:
        yield "### " + str(msg("title_figures", "Figures"))
    for title, groups in ((msg("title_variant", "Variant"), variants), (msg("title_tag", "Tag"), tags)):
        rows = [[code(name, 100), *rate_cells(figures, in_words=True)] for name, figures in groups]
        yield from _rows(
            [
                title,
                msg("title_passed", "Passed"),
                msg("title_pass_rate", "Pass rate"),
                msg("word_interval", "95% interval"),
            ],
            rows,
        )
    if prompts := "\n".join(prompt_lines(dict(variants))).rstrip():
        yield _fenced(prompts)
    if lines:
        yield _fenced("\n".join(lines))


def _rows(head: Sequence[Text], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        # A bar ends a cell even inside a code span.
        lines = [
            list(map(str, head)),
            ["---"] * len(head),
            *([cell.replace("|", "\\|") for cell in row] for row in rows[:ROWS]),
        ]
        yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if len(rows) > ROWS:
        yield str(msg("markdown_and_more", "And {count:,} more.", count=len(rows) - ROWS))


def code(text: str, limit: int = 200) -> str:
    """A code span, on one line."""
    shown = clip(_short_runs(one_line(text)), limit).strip() or '""'
    ticks = _ticks(shown, 1)
    pad = " " if "`" in shown else ""
    return f"{ticks}{pad}{shown}{pad}{ticks}"


def _fenced(text: str) -> str:
    shown = _short_runs(inert(text))
    ticks = _ticks(shown, 3)
    return f"{ticks}text\n{shown}\n{ticks}"


def _short_runs(text: str) -> str:
    return _LONG_RUN.sub(lambda run: f"{run[0][1:]}\\x60", text)


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
