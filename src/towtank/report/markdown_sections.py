"""The blocks of the Markdown summary, most important first. Each is complete, so the summary can end after any."""

from collections.abc import Callable, Iterator, Sequence

from towtank.core.result import CaseInfo, CaseResult
from towtank.core.values import clip, count
from towtank.report.explanation import case_reason, explain, telling_trial
from towtank.report.markdown_text import code, fenced, table
from towtank.report.summary import summary_lines
from towtank.runs import Run, check_gates, run_passed
from towtank.runs.records import Record

ROWS = 30
EXPLAINED = 5
LONGEST_EXPLANATION = 2500


def of_run(run: Run, baseline: Run | None, again: Callable[[CaseInfo], str]) -> Iterator[str]:
    yield _verdict("towtank", run_passed(run))
    yield summary_lines(run)[-1]
    yield from _gates(run)
    yield from _failures(run, again)
    commit = run.provenance.get("git_commit")
    yield f"Run {code(run.id)}" + (f" at commit {code(str(commit)[:12])}." if commit else ".")


def of_findings(record: Record) -> Iterator[str]:
    new = [finding for finding in record["findings"] if not finding["accepted"]]
    yield _verdict(f"towtank {code(record['command'])}", record["passed"])
    accepted = len(record["findings"]) - len(new)
    yield f"{int(record['tried'])} tried: {count(len(new), 'finding')}" + (
        f", {accepted} accepted." if accepted else "."
    )
    if record["interrupted"]:
        yield "Interrupted. This is what was found so far."
    yield from _rows(["Error of the test"], [[code(error, 400)] for error in record["errors"]])
    yield from _rows(["Finding", "Why"], [[code(each["id"]), code(each["reason"].partition("\n")[0])] for each in new])
    for finding in new[:EXPLAINED]:
        yield fenced(clip("\n".join([finding["id"], finding["reason"], *finding["how"]]), LONGEST_EXPLANATION))
    yield from _rows(["Note"], [[code(note, 400)] for note in record["notes"]])


def _verdict(what: str, passed: bool) -> str:
    return f"## {'✅' if passed else '❌'} {what}: {'passed' if passed else 'failed'}"


def _gates(run: Run) -> Iterator[str]:
    results = check_gates(run)
    if any(result.gate for result in results):
        rows = [
            ["✅ met" if result.met else "❌ **not met**", code(result.suite), code(result.reason, 300)]
            for result in sorted(results, key=lambda result: result.met)
            if result.gate or not result.met
        ]
        yield from _rows(["Gate", "Of", "Why"], rows)


def _failures(run: Run, again: Callable[[CaseInfo], str]) -> Iterator[str]:
    cases = sorted((case for case in run.cases if case.status != "pass"), key=lambda case: -case.info.weight)
    if not cases:
        return
    yield f"### {count(len(cases), 'case')} did not pass"
    yield from _rows(["Status", "Case", "Why"], [_case_row(case) for case in cases[:ROWS]], len(cases))
    for case in cases[:EXPLAINED]:
        if trial := telling_trial(case):
            text = f"{clip(explain(trial), LONGEST_EXPLANATION)}\n  again:   {again(case.info)}"
            yield fenced(text)


def _case_row(case: CaseResult) -> list[str]:
    planned = case.info.planned_trials
    status = case.status + (f" ({case.passes} of {planned} passed)" if planned > 1 else "")
    return [status, code(case.info.id, 100), code(case_reason(case), 160)]


def _rows(head: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> Iterator[str]:
    if rows:
        yield table(head, rows[:ROWS])
    if (hidden := max(total, len(rows)) - ROWS) > 0:
        yield f"And {hidden:,} more."
