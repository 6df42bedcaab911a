"""The closing lines of a run, as plain text: tables, gates, statistics and totals."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from towtank.analysis.gates import GateResult, check_gates, count_known_failures, gates_wait
from towtank.analysis.statistics import grouped, interval_text, percent
from towtank.analysis.summary import NOWHERE, UNSEEN, main_figures, summarize
from towtank.core.sentences import Text, joined, msg
from towtank.core.trace import sum_usage
from towtank.core.values import clip
from towtank.core.words import COMMA, Glossary, connected, count, seconds, word
from towtank.report.marks import count_skipped, mark_lines
from towtank.report.prompts import miss_lines, prompt_lines
from towtank.report.text import aligned, listed, one_line
from towtank.store.run import Run

GATES_WAIT = msg("gates_wait", "Gates are not checked on a shard: `towtank merge` checks them.")
_OUTCOMES = ("pass", "fail", "error", "unknown", "skipped")
_CASES_NAMED = 3
_VARIANT_CASES_SHOWN = 20
MATRIX_WIDTH = 80
CONFUSIONS = 10
Confusion = dict[str, dict[str, int]]
_HEADINGS = Glossary(
    msg("column_tag", "tag"),
    msg("column_passed", "passed"),
    msg("column_pass_rate", "pass rate"),
    msg("column_interval", "95% interval"),
    msg("column_check", "check"),
    msg("column_kind", "kind"),
    msg("column_variant", "variant"),
    msg("column_median_time", "median time"),
    msg("column_tokens", "tokens"),
    msg("column_cost", "cost"),
    msg("column_case", "case"),
    msg("column_expected", "expected"),
    msg("column_routed", "routed"),
    msg("column_times", "times"),
    msg("column_rule", "rule"),
    msg("column_triggered", "triggered"),
    msg("column_kept", "kept"),
    msg("column_broken", "broken"),
    msg("column_undecided", "undecided"),
    msg("column_deterministic", "deterministic"),
    msg("column_judged", "judged"),
    msg("column_soft", "soft"),
    msg("column_mean", "mean"),
    msg("column_max", "max"),
)
_RULE_COLUMNS = ("triggered", "kept", "broken", "undecided")


def summary_lines(run: Run, *, verbose: bool = False) -> list[str]:
    """Tables, gates and statistics, where there are any, and last the totals."""
    has_repeats = any(case.info.planned_trials > 1 for case in run.cases)
    summary = summarize(run) if verbose or has_repeats else main_figures(run)
    variants = summary.get("variants", {})
    return [
        *miss_lines(run, verbose=verbose),
        *prompt_lines(variants, verbose=verbose),
        *_variant_lines(run, variants),
        *(_routing_lines(summary["routing"], variants) if "routing" in summary else ()),
        *_rule_lines(summary.get("rules", {})),
        *(_table_lines(summary) if verbose else ()),
        *mark_lines(run, verbose=verbose),
        *gate_lines(run),
        *statistics_lines(summary, verbose=verbose),
        *_usage_lines(run, summary["usage"]),
        *([interval_line(summary)] if run.cases else ()),
        totals_line(run, summary),
    ]


def totals_line(run: Run, summary: dict[str, Any]) -> str:
    unknown = [case for case in run.cases if case.status == "unknown"] if summary["unknown"] else []
    unfinished = sum(all(trial.status != "unknown" for trial in case.trials) for case in unknown)
    soft = summary["checks"]["soft"]["verdicts"] - summary["checks"]["soft"]["pass"]
    known, mended = summary["known_failures"], summary["now_passing"]
    others: list[tuple[int, Text]] = [
        (summary["fail"] - known, str(msg("summary_failed", "{failed} failed", failed=summary["fail"] - known))),
        (summary["error"], count(summary["error"], "error")),
        (
            summary["unknown"] - unfinished,
            str(msg("summary_unknown", "{unknown} unknown", unknown=summary["unknown"] - unfinished)),
        ),
        (unfinished, str(msg("summary_unfinished", "{unfinished} unfinished", unfinished=unfinished))),
        (soft, count(soft, "soft failure")),
        (known, str(count_known_failures(known))),
        (mended, str(msg("n_now_passing", "{known} now passing", known=count_known_failures(mended)))),
        (summary["skipped"], str(count_skipped(summary["skipped"]))),
    ]
    parts = [
        str(msg("summary_passed", "{passed} passed", passed=summary["pass"])),
        *(text for number, text in others if number),
    ]
    took = "" if run.duration is None else msg("run_took", " in {duration:.2f}s", duration=run.duration)
    rate = msg("total_pass_rate", "pass rate {pass_rate}", pass_rate=percent(summary["pass_rate"]))
    if len({case.info.weight for case in run.cases}) > 1:
        rate = msg("weighted_pass_rate", "weighted pass rate {pass_rate}", pass_rate=percent(summary["pass_rate"]))
    return str(msg("run_totals", "{counts}{took} ({rate})", counts=joined(", ", parts), took=took, rate=rate))


def interval_line(summary: dict[str, Any]) -> str:
    worth = math.floor(summary["effective_cases"] + 0.5)
    line = str(
        msg(
            "pass_rate_interval_line",
            "95% interval of the pass rate: {interval}",
            interval=interval_text(summary["pass_rate_interval"]),
        )
    )
    if worth < 0.9 * summary["cases"]:
        return str(
            msg(
                "effective_case_count",
                "{line} ({cases} cases count as {worth} independent, equal ones)",
                line=line,
                cases=summary["cases"],
                worth=worth,
            )
        )
    return line


def _usage_lines(run: Run, usage: dict[str, Any]) -> list[str]:
    """A script's counts are estimates that nobody pays for, so its trials are left out."""
    has_scripts = usage.get("estimated")
    if has_scripts:
        usages = (trial.usage for case in run.cases for trial in case.trials)
        usage = sum_usage(each for each in usages if not each.get("estimated"))
    if "input_tokens" not in usage:
        return []
    line = str(
        msg(
            "token_totals",
            "{input_tokens:,} tokens in, {output_tokens:,} out",
            input_tokens=usage["input_tokens"],
            output_tokens=usage.get("output_tokens", 0),
        )
    )
    if "cost" in usage:
        line += str(msg("summary_cost", ", cost {cost:.4f}", cost=usage["cost"]))
    if "unreported_calls" in usage:
        line += str(
            msg(
                "without_token_counts",
                ", and {calls} without token counts",
                calls=count(usage["unreported_calls"], "call"),
            )
        )
    if has_scripts:
        line += str(msg("scripted_cases_not_counted", " (scripted cases are not counted)"))
    return [line]


def shown_gate_results(run: Run) -> list[GateResult]:
    """Each gate, and the failures that no gate allows. Without any gate, the totals say it all."""
    results = check_gates(run)
    if not (any(result.gate for result in results) or gates_wait(run)):
        return []
    return [result for result in results if result.gate or not result.met]


def gate_lines(run: Run) -> Iterator[str]:
    for result in shown_gate_results(run):
        name = f' "{result.name}"' if result.name else ""
        outcome = msg("word_not_passed", "not passed")
        if result.gate:
            outcome = (
                msg("gate_met", "gate{name} met", name=name)
                if result.met
                else msg("gate_not_met", "gate{name} not met", name=name)
            )
        yield one_line(
            msg("gate_line", "{outcome}: {suite}: {why}", outcome=outcome, suite=result.suite, why=result.reason)
        )
    if gates_wait(run):
        yield str(GATES_WAIT)


def statistics_lines(summary: dict[str, Any], *, verbose: bool = False) -> Iterator[str]:
    saved = summary["trials_saved"]
    if "trial_pass_rate" in summary:
        every, some = summary["pass_hat_k"], summary["pass_at_k"]
        figures = [f"pass^{k} {percent(every[str(k)])}" for k in sorted({1, len(every)})]
        figures += [f"pass@{len(some)} {percent(some[str(len(some))])}"] if len(some) > 1 else []
        remark = (
            str(msg("trials_saved_by_early_stop", " ({saved} saved by stopping early)", saved=saved)) if saved else ""
        )
        yield f"{count(summary['trials'], 'trial')}{remark}: {', '.join(figures)}"
    if flaky := summary.get("flaky"):
        width = 200 if verbose else 40
        names = [f"{one_line(clip(each['id'], width))} {each['passes']}/{each['trials']}" for each in flaky]
        number = count(len(names), "flaky case")
        head = str(msg("at_least_flaky", "at least {number}:", number=number)) if saved else f"{number}:"
        yield from [head, *(f"  {name}" for name in names)] if verbose else [f"{head} {listed(names, _CASES_NAMED)}"]
    rates = {group: summary["checks"][group]["pass_rate"] for group in ("deterministic", "judged")}
    shares = [f"{_HEADINGS(group)} {percent(rate)}" for group, rate in rates.items() if rate is not None]
    if shares and summary["checks"]["judged"]["verdicts"] and not verbose:
        yield str(msg("checks_passed", "checks passed: {shares}", shares=connected(COMMA, shares)))
    if verbose and summary["latency"]["mean"] is not None:
        times = (
            f"{_HEADINGS(name)} {seconds(took, 3)}" for name, took in summary["latency"].items() if took is not None
        )
        yield str(msg("trial_times", "time for a trial: {times}", times=connected(COMMA, list(times))))


def rate_cells(figures: dict[str, Any], *, in_words: bool = False) -> list[str]:
    """Of a tag or a variant: the cases that passed, their rate, and its interval."""
    part, whole = figures["pass"], figures["cases"]
    passed = _part_of(part, whole) if in_words else f"{part}/{whole}"
    return [passed, percent(figures["pass_rate"]), interval_text(figures["pass_rate_interval"])]


def _table_lines(summary: dict[str, Any]) -> Iterator[str]:
    """By tag, by check and by k."""
    tags = [[tag, *rate_cells(figures)] for tag, figures in summary["tags"].items()]
    yield from _table(_headings("tag", "passed", "pass rate", "95% interval"), tags)
    checks = [
        [check, _HEADINGS(group), *(str(each[outcome]) for outcome in _OUTCOMES), _share(each["pass_rate"])]
        for group, figures in summary["checks"].items()
        for check, each in figures["by_check"].items()
    ]
    yield from _table([*_headings("check", "kind"), *map(word, _OUTCOMES), _HEADINGS("pass rate")], checks)
    every, some = summary["pass_hat_k"], summary["pass_at_k"]
    if len(every | some) > 1:
        by_k = [[k, _share(every.get(k)), _share(some.get(k))] for k in every | some]
        yield from _table(["k", "pass^k", "pass@k"], by_k)
    if summary["trials_saved"] and checks:
        yield from [
            str(
                msg(
                    "check_rates_explained",
                    "Checks are counted over all trials, and rated over those that no early stop could leave out.",
                )
            ),
            "",
        ]


def _headings(*names: str) -> list[Text]:
    return list(map(_HEADINGS, names))


def _table(head: Sequence[Text], rows: Sequence[Sequence[Text]], remark: str = "") -> list[str]:
    """With an empty line below it. Nothing without rows."""
    return [*aligned([head, *rows]), *filter(None, [remark]), ""] if rows else []


def _part_of(part: int, whole: int) -> str:
    return str(msg("part_of_whole", "{part} of {whole}", part=part, whole=whole))


def _share(rate: float | None) -> str:
    return "-" if rate is None else percent(rate)


def _variant_lines(run: Run, variants: dict[str, dict[str, Any]]) -> Iterator[str]:
    """A table of totals, then the cases on which the variants disagree."""
    head = _headings("variant", "passed", "pass rate", "95% interval", "median time", "tokens", "cost")
    yield from _table(head, [_variant_row(name, figures) for name, figures in variants.items()])
    differing = []
    by_case = grouped(((case.info.suite, case.info.written_id), case) for case in run.cases if case.info.variant)
    for (_, id), cases in by_case.items():
        statuses = {case.info.variant: case.status for case in cases}
        if len(set(statuses.values())) > 1:
            differing.append([id, *(word(statuses.get(name, "-")) for name in variants)])
    shown, hidden = differing[:_VARIANT_CASES_SHOWN], differing[_VARIANT_CASES_SHOWN:]
    remark = str(
        msg(
            "more_variant_disagreements",
            "and {cases} on which the variants disagree; --json has them all",
            cases=count(len(hidden), "more case"),
        )
    )
    yield from _table([_HEADINGS("case"), *variants], shown, remark if hidden else "")


def _variant_row(name: str, figures: dict[str, Any]) -> list[str]:
    usage, median = figures["usage"], figures["median_seconds"]
    tokens = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
    about = "~" if usage.get("estimated") else ""
    return [
        name,
        *rate_cells(figures),
        "-" if median is None else str(seconds(median)),
        f"{about}{tokens:,}" if "input_tokens" in usage else "-",
        f"{usage['cost']:.4f}" if "cost" in usage else "-",
    ]


def _routing_lines(figures: dict[str, Any], variants: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield str(msg("summary_routing", "routing: {figures}", figures=_accuracy(figures)))
    for name, variant in variants.items():
        if "routing" in variant:
            yield f"  {one_line(name)}: {_accuracy(variant['routing'])}"
    if figures["exact"] + figures["unseen"] < figures["decisions"]:
        yield from (f"  {line}" for line in _matrix(figures["confusion"]) or _commonest(figures["confusion"]))
        yield ""


def _accuracy(figures: dict[str, Any]) -> str:
    parts = [
        str(
            msg(
                "routing_exact",
                "exact {accuracy} ({exact} of {decisions})",
                accuracy=percent(figures["accuracy"]),
                exact=figures["exact"],
                decisions=figures["decisions"],
            )
        )
    ]
    parts += [
        str(msg("routing_top_k", "top-{k} {share}", k=k, share=percent(share)))
        for k, share in figures["top_k_accuracy"].items()
        if k != "1"
    ]
    if figures["unseen"]:
        parts.append(str(msg("routes_unseen", "{unseen} not seen and counted as wrong", unseen=figures["unseen"])))
    return ", ".join(parts)


def _matrix(confusion: Confusion) -> list[str]:
    """Nothing if it would be too wide."""
    from rich.cells import cell_len

    names = {*confusion, *(name for row in confusion.values() for name in row)}
    columns = sorted(names, key=lambda name: (name in (NOWHERE, UNSEEN), name))
    if len(columns) > MATRIX_WIDTH // 3:
        return []
    rows = [[name, *(str(confusion[name].get(to, ".")) for to in columns)] for name in columns if name in confusion]
    lines = aligned([[msg("confusion_corner", "expected \\ routed"), *columns], *rows])
    return lines if max(map(cell_len, lines)) + 2 <= MATRIX_WIDTH else []


def _commonest(confusion: Confusion) -> list[str]:
    cells = [(times, name, to) for name, row in confusion.items() for to, times in row.items() if to != name]
    cells.sort(key=lambda cell: -cell[0])
    rows = [
        [clip(name, 40), clip(to, 40), _part_of(times, sum(confusion[name].values()))]
        for times, name, to in cells[:CONFUSIONS]
    ]
    lines = aligned([_headings("expected", "routed", "times"), *rows])
    if len(cells) > CONFUSIONS:
        lines.append(
            str(
                msg(
                    "more_confusions",
                    "and {confusions}; --json has the whole matrix",
                    confusions=count(len(cells) - CONFUSIONS, "other confusion"),
                )
            )
        )
    return lines


def _rule_lines(rules: dict[str, Any]) -> list[str]:
    rows = [[name, *(str(rule[key]) for key in _RULE_COLUMNS), _rule_note(rule)] for name, rule in rules.items()]
    return _table(_headings("rule", *_RULE_COLUMNS, ""), rows)


def _rule_note(figures: dict[str, Any]) -> str:
    if cases := figures["broken_in"]:
        return str(
            msg("rule_broken_in", "broken in {cases}", cases=listed([clip(case, 30) for case in cases], _CASES_NAMED))
        )
    unsettled = ", ".join(
        str(msg("status_in_trials", "{status} in {trials}", status=word(key), trials=count(figures[key], "trial")))
        for key in ("error", "unknown")
        if figures[key]
    )
    if figures["never_triggered"]:
        why = unsettled or msg("rule_untested", "no case tests this rule")
        return str(msg("rule_never_triggered", "NEVER TRIGGERED: {why}", why=why))
    return unsettled
