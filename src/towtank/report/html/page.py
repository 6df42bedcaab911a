"""Puts the page together, streaming it so that only one trace is in memory."""

import base64
import hashlib
import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path

import jinja2
from msgspec.structs import replace

from towtank.analysis.comparison import compare_runs
from towtank.analysis.failures import STAGES, classify, users_of
from towtank.analysis.gates import check_gates, gates_wait, run_passed
from towtank.analysis.replay_misses import shared_misses
from towtank.analysis.summary import routing_figures, summarize
from towtank.analysis.trend import trend
from towtank.core.errors import InputError, unknown_name
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.core.values import as_text, clip
from towtank.files.writing import atomic_write
from towtank.report.explanation import again_for, record_command
from towtank.report.searches import search_text, search_title
from towtank.report.text import printable
from towtank.store import records
from towtank.store.records import Record, pack
from towtank.store.run import Run, read_findings

_MOST_SUITES_NAMED = 3
BLOCK_BYTES = 256 * 1024
"""Large enough for prompts that repeat to compress away, and small enough to open within a frame."""
SEARCHED_CHARACTERS = 2000
_SUITES = (".yaml", ".yml", ".json")
LANGUAGES = ("en", "zh")
_SCRIPTS = "dom words store route verdict failures trend figures comparison findings list steps trial main"
_MOST_WITHOUT_SCRIPTS = 100
_STYLES = ("base", "overview", "trials")


def write_html(run: Run, path: str | Path, *, baseline: Run | None = None, language: str | None = None) -> None:
    """`baseline` adds a comparison. `language` is "en" or "zh"; without it the reader's browser decides."""
    write_page(run, path, baseline, language, read_findings(run))


def write_page(run: Run, path: str | Path, baseline: Run | None, language: str | None, findings: Record | None) -> None:
    if language not in (None, *LANGUAGES):
        raise InputError(unknown_name(msg("noun_language", "language"), str(language), LANGUAGES))
    facts = _overview(run, baseline, findings)
    trials = _Trials(run)
    style = "".join(_asset(f"{name}.css") for name in _STYLES)
    script = '"use strict";\n' + "".join(_asset(f"{name}.js") for name in _SCRIPTS.split())
    chinese = json.loads(_asset("zh.json"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["line"] = lambda text: printable(text).partition("\n")[0]
    # The index needs every trace, yet goes before them, so that the page shows while they are still being loaded.
    with atomic_write(path) as stream, tempfile.TemporaryFile("w+", encoding="ascii") as blocks:
        blocks.writelines(f"{block}\n" for block in trials.blocks())
        blocks.seek(0)
        pieces = environment.from_string(_asset("page.html")).generate(
            language=language,
            facts=facts,
            failed=[case for case in run.cases if case.status != "pass"][:_MOST_WITHOUT_SCRIPTS],
            style=style,
            script=script,
            digest=_digest,
            index=_compressed(records.dump(facts | {"rows": trials.rows, "language": language, "chinese": chinese})),
            texts=_compressed(records.dump(trials.texts)),
            blocks=blocks,
        )
        stream.writelines(piece.encode() for piece in pieces)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    """The page's policy lets only this very script and style run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _overview(run: Run, baseline: Run | None, findings: Record | None) -> Record:
    """A run of `audit`, `sweep` or `race` holds only the trials that failed, so it has no rates, gates or trend."""
    suites = list(dict.fromkeys(case.info.suite for case in run.cases))
    if len(suites) > _MOST_SUITES_NAMED:
        suites[_MOST_SUITES_NAMED:] = ["…"]
    facts = {
        "id": run.id,
        "title": ", ".join(suites),
        "duration": run.duration,
        "provenance": run.provenance,
        "stages": STAGES,
        "cases": [records.case_record(case.info) | {"flaky": case.is_flaky} for case in run.cases],
        "findings": findings and findings | {"findings": _without_sentences(findings["findings"])},
        "gates_wait": gates_wait(run),
    }
    if findings:
        title = f"{findings['command']} {findings['suite']}".strip()
        return facts | {"title": title, "passed": findings["passed"], "gates": []}
    gates = _without_sentences(result.record() for result in check_gates(run))
    return facts | {
        "passed": run_passed(run),
        "summary": summarize(run),
        "gates": [gate | {"conditions": _without_sentences(gate["conditions"])} for gate in gates],
        "searches": [
            {"title": str(search_title(search)), "passed": search.passed, "text": search_text(search)}
            for search in run.searches.values()
        ],
        "comparison": _without_sentences([compare_runs(baseline, run).record()])[0] if baseline else None,
        "trend": trend(run),
        "misses": _misses(run),
    }


def _misses(run: Run) -> list[Record]:
    return [
        {
            "reason": miss.first.reason,
            "cases": [{"id": case.id, "suite": case.suite} for case in miss.cases],
            "command": record_command(run, miss.cases),
        }
        for miss in shared_misses(run)
    ]


class _Trials:
    """A short row for each trial, and the whole of them in compressed blocks. Reading `blocks` fills the rows."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.rows: list[Record] = []
        self.texts: list[str] = []
        """What was said in each row, for the search. Kept apart, so that the page need not wait for it."""

    def blocks(self) -> Iterator[str]:
        lines: list[bytes] = []
        block = size = 0
        again_of = again_for(self.run)
        for position, case in enumerate(self.run.cases):
            if not case.trials:
                self.rows.append({"case": position, "number": 0, "status": "unknown"})
                self.texts.append("")
            for trial in case.trials:
                trace = self.run.trace_of(trial)
                self.rows.append({"case": position, "at": [block, len(lines)], **_row(trial, trace)})
                self.texts.append("\n".join(_said(trace))[:SEARCHED_CHARACTERS])
                earlier = [_attempt(each, self.run.trace_of(each)) for each in trial.earlier_attempts]
                again = again_of(case.info) if case.info.suite.endswith(_SUITES) else ""
                lines.append(records.dump({"attempts": [*earlier, _attempt(trial, trace)], "again": again}))
                size += len(lines[-1])
                if size >= BLOCK_BYTES:
                    yield _compressed(b"\n".join(lines))
                    lines, block, size = [], block + 1, 0
        if lines:
            yield _compressed(b"\n".join(lines))


def _attempt(trial: TrialResult, trace: Trace) -> Record:
    record, failure = records.trial_record(trial), classify(trial, trace)
    verdicts = {key: _without_sentences(record[key]) for key in ("checks", "problems")}
    return record | verdicts | {"trace": pack(trace), "failure": failure and failure._asdict()}


def _row(trial: TrialResult, trace: Trace) -> Record:
    failure = classify(trial, trace)
    faulted = [*trial.objections, *trial.soft_failures]
    row = {
        "number": trial.number,
        "status": trial.status,
        "seconds": round(trial.duration, 6),
        "tokens": trial.usage.get("input_tokens", 0) + trial.usage.get("output_tokens", 0),
    }
    sparse = {
        "reason": clip(trial.reason.partition("\n")[0], 200),
        "asked": clip(next(_said(trace), ""), 80),
        "tools": sorted({step.name for step in trace.tool_calls}),
        "checks": sorted({verdict.check for verdict in faulted}),
        "soft": bool(trial.soft_failures),
        "users": users_of(trace),
        "misrouted": _misrouted(trial),
        "failure": failure and failure._asdict(),
    }
    return row | {key: value for key, value in sparse.items() if value}


def _said(trace: Trace) -> Iterator[str]:
    texts = (s.input if s.kind == "user" else s.output for s in trace.steps if s.kind in ("user", "reply"))
    return (as_text(text) for text in texts if text is not None)


def _misrouted(trial: TrialResult) -> list[str]:
    """The trial's cells of the confusion matrix, apart from its diagonal."""
    if not any(verdict.check == "routed" for verdict in trial.checks):
        return []
    confusion = routing_figures([CaseResult(replace(trial.case, planned_trials=1), [trial])])["confusion"]
    return [f"{expected} → {routed}" for expected, cells in confusion.items() for routed in cells if routed != expected]


def _without_sentences(found: Iterable[Record]) -> list[Record]:
    """The page shows the text of a reason, and has no use for its template."""
    return [{key: value for key, value in each.items() if key not in ("sentence", "how_reasons")} for each in found]


def _compressed(data: bytes) -> str:
    """As Base64, in which nothing that an agent wrote can end a tag."""
    return base64.b64encode(zlib.compress(data)).decode()
