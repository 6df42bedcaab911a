"""Puts the report together, streaming it so that only one trace is in memory."""

import secrets
import tempfile
from pathlib import Path

import jinja2

from towtank.analysis.comparison import Comparison, compare_runs
from towtank.analysis.failures import STAGES
from towtank.analysis.gates import check_gates, gates_wait, run_passed
from towtank.analysis.replay_misses import shared_misses
from towtank.analysis.summary import summarize
from towtank.analysis.trend import trend
from towtank.core.errors import InputError, unknown_name
from towtank.core.languages import LANGUAGES
from towtank.core.sentences import msg
from towtank.core.verdict import Status
from towtank.files.writing import atomic_write
from towtank.report.explanation import record_command
from towtank.report.html import assets
from towtank.report.html.data import Said, findings_data, in_each_language, localized, said
from towtank.report.html.rows import Trials, compressed
from towtank.report.html.set_aside import set_aside_data
from towtank.report.searches import search_text, search_title
from towtank.report.text import printable
from towtank.store import records
from towtank.store.records import Record
from towtank.store.run import Run, read_findings
from towtank.store.searches import SearchResult

_MOST_SUITES_NAMED = 3
_MOST_WITHOUT_SCRIPTS = 100
_STATUSES: dict[str, Status] = {"passed": "pass", "failed": "fail", "undecided": "unknown"}


def write_html(
    run: Run, path: str | Path, *, baseline: Run | Comparison | None = None, language: str | None = None
) -> None:
    """`baseline` adds a comparison. One that is already a `Comparison` also has a say in the page's verdict.

    `language` is "en" or "zh"; without it the reader's browser decides.
    """
    write_page(run, path, baseline, language, read_findings(run))


def write_page(
    run: Run, path: str | Path, baseline: Run | Comparison | None, language: str | None, findings: Record | None
) -> None:
    if language not in (None, *LANGUAGES):
        raise InputError(unknown_name(msg("noun_language", "language"), str(language), LANGUAGES))
    facts = _basics(run, findings) | (_of_search(run, findings) if findings else _of_run(run, baseline))
    trials = Trials(run, findings)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["line"] = lambda text: printable(text).partition("\n")[0]
    environment.filters["in_language"] = lambda text: text if isinstance(text, str) else text[language or "en"]
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    # The index needs every trace, yet goes before them, so that the page shows while they are still being loaded.
    with atomic_write(path, sync=False) as stream, tempfile.TemporaryFile("w+", encoding="ascii") as blocks:
        blocks.writelines(f"{block}\n" for block in trials.blocks())
        blocks.seek(0)
        index = facts | {"rows": trials.rows, "language": language, "phrases": assets.phrases("report")}
        pieces = template.generate(
            language=language,
            facts=facts,
            failed=[case for case in run.cases if case.status != "pass"][:_MOST_WITHOUT_SCRIPTS],
            # A module inherits the nonce of the script that imports it, so the policy need not allow `data:`.
            nonce=secrets.token_urlsafe(),
            style=assets.stylesheet("report"),
            modules=assets.import_map("report"),
            index=compressed(records.dump(index)),
            texts=trials.texts(),
            blocks=blocks,
        )
        stream.writelines(piece.encode() for piece in pieces)


def _basics(run: Run, findings: Record | None) -> Record:
    cases = [
        records.case_record(case.info) | {"flaky": case.is_flaky, "status": "fail" if findings else case.status}
        for case in run.cases
    ]
    return {
        "id": run.id,
        "duration": run.duration,
        "provenance": run.provenance,
        "stages": STAGES,
        "cases": cases,
        "gates_wait": gates_wait(run),
    }


def _of_search(run: Run, findings: Record) -> Record:
    """A run of `audit`, `sweep` or `race` holds only the trials that failed, so it has no rates, gates or trend."""
    return {
        "title": f"{findings['command']} {findings['suite']}".strip(),
        "status": "pass" if findings["passed"] else "fail",
        "findings": findings_data(findings, run),
        "gates": [],
    }


def _of_run(run: Run, baseline: Run | Comparison | None) -> Record:
    comparison = compare_runs(baseline, run) if isinstance(baseline, Run) else baseline
    suites = list(dict.fromkeys(case.info.suite for case in run.cases))
    if len(suites) > _MOST_SUITES_NAMED:
        suites[_MOST_SUITES_NAMED:] = ["…"]
    return {
        "title": ", ".join(suites),
        "status": _status(run, comparison, decides=comparison is baseline),
        "summary": summarize(run),
        "gates": _gates(run),
        "searches": [
            {"title": said(search_title(search)), "passed": search.passed, "text": _search_text(search)}
            for search in run.searches.values()
        ],
        "comparison": comparison and localized(comparison.record()),
        "trend": trend(run),
        "misses": _misses(run),
        "set_aside": set_aside_data(run),
    }


def _status(run: Run, comparison: Comparison | None, decides: bool) -> Status:
    """Beside a mere baseline the gates decide, unless the run is significantly worse: that is never green."""
    if not run_passed(run):
        return "fail"
    if comparison and (decides or (comparison.significant and comparison.difference < 0)):
        return _STATUSES[comparison.verdict]
    return "pass"


def _search_text(search: SearchResult) -> Said:
    return in_each_language(lambda: search_text(search))


def _gates(run: Run) -> list[Record]:
    """Each has the positions of its cases."""
    positions = {case.info.key: position for position, case in enumerate(run.cases)}
    return [
        localized(gate.record()) | {"members": [positions[gate.suite, name] for name in gate.case_ids]}
        for gate in check_gates(run)
    ]


def _misses(run: Run) -> list[Record]:
    return [
        {
            "reason": said(miss.first.sentence),
            "cases": [{"id": case.id, "suite": case.suite} for case in miss.cases],
            "command": record_command(run, miss.cases),
        }
        for miss in shared_misses(run)
    ]
