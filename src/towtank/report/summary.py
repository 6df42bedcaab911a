"""The closing lines of a run, as plain text."""

from towtank.core.values import count
from towtank.report.routing import routing_lines
from towtank.report.rules import rule_lines
from towtank.report.text import one_line
from towtank.report.variants import variant_lines
from towtank.runs import Run, check_gates, summarize
from towtank.runs.gates import percent


def summary_lines(run: Run) -> list[str]:
    """Gates and the figures for repeats, where there are any, and last the totals."""
    summary = summarize(run)
    results = check_gates(run)
    lines = [*variant_lines(run), *routing_lines(summary), *rule_lines(run)]
    if any(result.gate for result in results):
        for result in results:
            if result.gate or not result.met:
                outcome = ("gate met" if result.met else "gate not met") if result.gate else "not passed"
                lines.append(f"{outcome}: {one_line(result.suite)}: {result.reason}")
    if (k := len(summary["pass_hat_k"])) > 1:
        every, some = summary["pass_hat_k"], summary["pass_at_k"]
        figures = f"pass^1 {percent(every['1'])}, pass^{k} {percent(every[str(k)])}, pass@{k} {percent(some[str(k)])}"
        lines.append(f"{count(summary['trials'], 'trial')}: {figures}")
    if (usage := summary["usage"]) and not usage.get("estimated"):
        cost = f", cost {usage['cost']:.4f}" if "cost" in usage else ""
        lines.append(f"{usage.get('input_tokens', 0):,} tokens in, {usage.get('output_tokens', 0):,} out{cost}")
    return [*lines, _totals(run, summary)]


def _totals(run: Run, summary: dict[str, int]) -> str:
    unfinished = sum(
        case.status == "unknown" and all(trial.status == "pass" for trial in case.trials) for case in run.cases
    )
    soft = sum(len(trial.soft_failures) for case in run.cases for trial in case.trials)
    others = [
        (summary["fail"], f"{summary['fail']} failed"),
        (summary["error"], count(summary["error"], "error")),
        (summary["unknown"] - unfinished, f"{summary['unknown'] - unfinished} unknown"),
        (unfinished, f"{unfinished} unfinished"),
        (soft, count(soft, "soft failure")),
    ]
    parts = [f"{summary['pass']} passed", *(text for number, text in others if number)]
    took = "" if run.duration is None else f" in {run.duration:.2f}s"
    weighted = "weighted " if len({case.info.weight for case in run.cases}) > 1 else ""
    return f"{', '.join(parts)}{took} ({weighted}pass rate {percent(summary['pass_rate'])})"
