"""The report's trials: a short row and a line of searchable text for each, and the whole of them in blocks."""

import base64
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from towtank.analysis.failures import classify, users_of
from towtank.analysis.summary import routing_figures
from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.trace import Trace
from towtank.core.values import as_text, clip
from towtank.core.verdict import Verdict
from towtank.files.documents import DOCUMENT_SUFFIXES
from towtank.report.explanation import again_for
from towtank.report.html.data import attempt_data, said
from towtank.report.html.happened import what_happened
from towtank.store import records
from towtank.store.findings import read_finding
from towtank.store.records import Record
from towtank.store.run import Run

BLOCK_BYTES = 256 * 1024
"""Large enough for prompts that repeat to compress away, and small enough to open within a frame."""


class Trials:
    """Reading `blocks` fills `rows` and `texts`, so that each trace is read once."""

    def __init__(self, run: Run, search: Record | None) -> None:
        """`search` is the record of an `audit`, `sweep` or `race`, whose run has a trial for each finding."""
        self.run = run
        findings = map(read_finding, search["findings"] if search else ())
        self._found = {each.id: each.sentence for finding in findings for each in (finding, *finding.also)}
        self.rows: list[Record] = []
        self._texts = bytearray()
        self._compressor = zlib.compressobj()

    def blocks(self) -> Iterator[str]:
        lines: list[bytes] = []
        block = size = 0
        again_of = again_for(self.run)
        for position, case in enumerate(self.run.cases):
            if not case.trials:
                self._add({"case": position, "number": 0, "status": "unknown"}, case.info, [])
            for stored in case.trials:
                trial, trace = self._as_found(stored), self.run.trace_of(stored)
                row = {"case": position, "at": [block, len(lines)], **_row(trial, trace)}
                self._add(row, case.info, [said(trial.sentence), row.get("users"), *_searchable(trace)])
                earlier = [attempt_data(each, self.run.trace_of(each)) for each in trial.earlier_attempts]
                again = again_of(case.info) if case.info.suite.endswith(DOCUMENT_SUFFIXES) else ""
                lines.append(records.dump({"attempts": [*earlier, attempt_data(trial, trace)], "again": again}))
                size += len(lines[-1])
                if size >= BLOCK_BYTES:
                    yield compressed(b"\n".join(lines))
                    lines, block, size = [], block + 1, 0
        if lines:
            yield compressed(b"\n".join(lines))

    def texts(self) -> str:
        """A line for each row. It is kept apart, so that the page need not wait for it."""
        return base64.b64encode(self._texts + self._compressor.flush()).decode()

    def _as_found(self, trial: TrialResult) -> TrialResult:
        """A lost update shows only beside other orders, so no check of its own trial has failed."""
        if trial.case.id not in self._found or trial.status == "fail":
            return trial
        found = Verdict("fail", self._found[trial.case.id], check="finding")
        return replace(trial, status="fail", checks=[], problems=[found])

    def _add(self, row: Record, info: CaseInfo, content: list[Any]) -> None:
        self.rows.append(row)
        texts = dict.fromkeys(_texts_in([info.id, info.description, info.suite, *info.tags, *content]))
        line = unicodedata.normalize("NFKC", " ".join(texts)).lower().replace("\n", " ")
        self._texts += self._compressor.compress(f"{line}\n".encode(errors="replace"))


def compressed(data: bytes) -> str:
    """As Base64, in which nothing that an agent wrote can end a tag."""
    return base64.b64encode(zlib.compress(data)).decode()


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
        "happened": what_happened(trial, trace),
        "asked": clip(next((as_text(step.input) for step in trace.of_kind("user") if step.input is not None), ""), 80),
        "tools": sorted({step.name for step in trace.tool_calls}),
        "checks": sorted({verdict.check for verdict in faulted}),
        "soft": bool(trial.soft_failures),
        "users": users_of(trace),
        "misrouted": _misrouted(trial),
        "failure": failure and failure._asdict(),
    }
    return row | {key: value for key, value in sparse.items() if value}


def _searchable(trace: Trace) -> Iterator[Any]:
    """Requests to a model are left out: their prompts would match every trial, and the rest is in other steps."""
    for step in trace.steps:
        if step.kind != "model":
            yield from (step.name, step.input, step.output)
        elif isinstance(step.output, dict):
            yield step.output.get("text")
        yield step.error


def _texts_in(values: list[Any]) -> Iterator[str]:
    """Without the quotes and escapes of JSON, so that a text is found as it is shown."""
    waiting = values[::-1]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            waiting += value
        elif value is not None:
            yield as_text(value)


def _misrouted(trial: TrialResult) -> list[str]:
    """The trial's cells of the confusion matrix, apart from its diagonal."""
    if not any(verdict.check == "routed" for verdict in trial.checks):
        return []
    confusion = routing_figures([CaseResult(replace(trial.case, planned_trials=1), [trial])])["confusion"]
    return [f"{expected} → {routed}" for expected, cells in confusion.items() for routed in cells if routed != expected]
