"""A comparison of two runs for the terminal, in full and in short."""

from collections.abc import Sequence

from towtank.analysis.comparison import Comparison, compare_runs
from towtank.analysis.statistics import percent
from towtank.core.errors import InputError
from towtank.core.sentences import Sentence, Text, as_sentence, joined, msg
from towtank.core.values import clip
from towtank.core.words import COMMA, Glossary, aside, connected, count, word
from towtank.report.expectation import with_labels
from towtank.report.explanation import command_line
from towtank.report.marks import KNOWN_FAILURE, SKIPPED, count_skipped
from towtank.report.prompts import diff_rows
from towtank.report.screen import Screen
from towtank.report.text import aligned, inert, labelled, listed, one_line
from towtank.store.records import Record, read_reason
from towtank.store.run import Run

_MOST_CASES, _MOST_CHANGES, _MOST_LINES, _MOST_GROUPS = 10, 8, 30, 5
_MOST_REASON = 3
_PARTS_AT = msg("label_parting", "parts:")
_TESTS = {
    "mcnemar": msg("method_exact_mcnemar", "exact McNemar"),
    "permutation": msg("method_exact_permutation", "exact paired permutation test"),
    "permutation_approximate": msg("method_approximate_permutation", "paired permutation test, approximated"),
}
_MEASURES = {
    "seconds": msg("mean_time", "mean time"),
    "input_tokens": msg("mean_input_tokens", "mean tokens in"),
    "output_tokens": msg("mean_output_tokens", "mean tokens out"),
    "cost": msg("mean_cost", "mean cost"),
}
_WORDS = Glossary(
    msg("change_regressed", "regressed"),
    msg("change_fixed", "fixed"),
    msg("change_shifted", "shifted"),
    msg("change_unfinished", "unfinished"),
    msg("change_new", "new"),
    msg("change_gone", "gone"),
    msg("change_worse", "worse"),
    msg("change_better", "better"),
    msg("change_tag", "tag"),
    msg("change_tool", "tool"),
)
_SUSPECT_VERDICTS = {
    "regressed": msg("suspect_regressed", "regressed"),
    "flaky": msg("suspect_flaky", "flaky"),
    "undecided": msg("suspect_undecided", "undecided"),
}


def show_comparison(record: Record, screen: Screen, verbose: bool = False) -> None:
    """The details first and the verdict last, where a terminal leaves it in view."""
    verdicts = {(suspect["suite"], suspect["id"]): suspect["verdict"] for suspect in record["suspects"]}
    flipped = [case for case in record["cases"] if case["change"] == "regressed"]
    cases = [
        case | {"verdict": verdict}
        for verdict in ("regressed", "undecided")
        for case in flipped
        if verdicts.get((case["suite"], case["id"]), "regressed") == verdict
    ]
    shown = cases if verbose else cases[:_MOST_CASES]
    for case in shown:
        _show_regression(screen, case, verbose)
    if rest := [case["id"] for case in cases[len(shown) :]]:
        more = msg("more_flipped", "{count} more, which -v explains: {ids}", count=len(rest), ids=_names(rest, False))
        screen.write(f"{more}\n", "red")
    _show_prompts(screen, record, verbose)
    _show_totals(screen, record, verbose)
    _show_repeats(screen, record, verbose)
    if record.get("commands"):
        _show_offer(screen, record)
    if record["verdict"] == "undecided":
        said = msg("comparison_undecided", "comparison not yet decided: {why}", why=record["reason"])
        screen.write(str(said), "bold yellow")
        return
    if record["passed"]:
        screen.write(msg("comparison_passed", "comparison passed: {reason}", reason=record["reason"]), "bold green")
    else:
        screen.write(msg("comparison_failed", "comparison failed: {reason}", reason=record["reason"]), "bold red")


def _show_repeats(screen: Screen, record: Record, verbose: bool) -> None:
    suspects = [each for verdict in _SUSPECT_VERDICTS for each in record["suspects"] if each["verdict"] == verdict]
    repeated = [suspect for suspect in suspects if suspect["trials"]]
    if not repeated:
        return
    shown = repeated if verbose else repeated[:_MOST_LINES]
    rows = [[str(msg("repeats_heading", "repeats passed")), "A", "B", ""]]
    for suspect in shown:
        shares = [f"{suspect[passes]}/{suspect['trials']}" for passes in ("a_passes", "b_passes")]
        rows.append([suspect["id"], *shares, str(_SUSPECT_VERDICTS[suspect["verdict"]])])
    screen.write("\n".join(["", *aligned(rows)]))
    screen.left_out(len(repeated) - len(shown), "case")
    meaning = msg(
        "repeats_error_rate",
        "An unchanged agent is found worse at most {rate:.0%} of the time. "
        "Flaky means that a fall of {points:.0f} points is ruled out, at the same error rate.",
        rate=record["error_rate"],
        points=100 * record["least_drop"],
    )
    screen.write(f"{meaning}\n", "dim")


def _show_offer(screen: Screen, record: Record) -> None:
    offer = msg("offer_repeats", "To tell flaky from regressed, repeat only the suspects on both sides, live:")
    if record["verdict"] == "failed":
        offer = msg("offer_repeats_no_model", "No model call was seen. If the agent is random all the same, run:")
    screen.write(f"\n{offer}")
    for command in record["commands"]:
        screen.write(f"  {one_line(command)}", "bold")
    hint = msg("offer_sides", "If A needs other code or variables than this gives it, use --a-dir or --a-env.")
    screen.write(f"{hint}\n", "dim")


def _show_regression(screen: Screen, case: Record, verbose: bool) -> None:
    label, style = msg("label_regressed", "REGRESSED"), "red"
    if case["verdict"] == "undecided":
        label, style = msg("label_suspect", "SUSPECT"), "yellow"
    screen.write(one_line(f"{label} {case['id']}  {case['suite']}  {_was(case['a'])} -> {_was(case['b'])}"), style)
    why = inert(with_labels(as_sentence(read_reason(case["b"])))).splitlines()
    lines = labelled(msg("label_why", "why:"), why if verbose else [clip(line, 200) for line in why[:_MOST_REASON]])
    if divergence := case["parting"]:
        lines += _divergence(_PARTS_AT, divergence, case, msg("no_further_step", "no further step"))
        if divergence["calls"]:
            lines += _divergence(
                msg("label_calls", "calls:"), divergence["calls"], case, msg("no_further_call", "no further call")
            )
    else:
        lines += labelled(
            _PARTS_AT,
            [
                msg(
                    "traces_do_not_part",
                    "nowhere. The steps are alike, so look at the prompt, the checks and the timing",
                )
            ],
        )
    screen.write("".join(f"  {line}\n" for line in lines))


def _was(outcome: Record) -> str:
    share = f" ({outcome['passes']}/{outcome['trials']})" if outcome["trials"] > 1 else ""
    return f"{word(outcome['status'])}{share}"


def _divergence(label: Text, divergence: Record, case: Record, at_its_end: Text) -> list[str]:
    rows = []
    for name in "ab":
        if side := divergence[name]:
            trial = (
                str(msg("comparison_trial", "trial {trial}, ", trial=side["trial"])) if case[name]["trials"] > 1 else ""
            )
            rows.append(
                [
                    name.upper(),
                    str(
                        msg(
                            "parting_place",
                            "{trial}turn {turn}, step {step}",
                            trial=trial,
                            turn=side["turn"],
                            step=side["step"],
                        )
                    ),
                    side["text"],
                ]
            )
        else:
            rows.append([name.upper(), "", at_its_end])
    return labelled(label, aligned(rows))


def _show_prompts(screen: Screen, record: Record, verbose: bool) -> None:
    changes = record["prompt_changes"]
    shown = changes if verbose else changes[:_MOST_CHANGES]
    for change in shown:
        cases = change["cases"]
        is_everywhere = 1 < len(cases) == len(record["regressed"])
        where = str(msg("all_cases_flipped", "all {count} cases that passed only in A", count=len(cases)))
        if not is_everywhere:
            where = _names(cases, verbose)
        verb = msg("label_removed", "REMOVED")
        if change["b"]:
            verb = msg("label_changed", "CHANGED") if change["a"] else msg("label_added", "ADDED")
        screen.write(
            one_line(
                msg(
                    "prompt_part_changed",
                    "{verb} {part}  in {where}",
                    verb=verb,
                    part=_part(change["part"], change["name"]),
                    where=where,
                )
            ),
            "bold",
        )
        lines = change["lines"] if verbose else change["lines"][:_MOST_LINES]
        for line in lines:
            _show_diff_line(screen, line)
        if hidden := len(change["lines"]) - len(lines):
            screen.write(msg("lines_shown_by_verbose", "  ({lines}, which -v shows)", lines=count(hidden, "more line")))
        elif not lines:
            screen.write(msg("only_white_space", "  (only in white space)"))
        screen.write()
    if len(shown) < len(changes):
        screen.write(
            msg(
                "prompt_changes_shown_by_verbose",
                "{changes} to the prompt, which -v shows\n",
                changes=count(len(changes) - len(shown), "more change"),
            )
        )


def _part(part: str, name: str) -> Text:
    return {
        "system": msg("word_system_prompt", "system prompt"),
        "model": word("model"),
        "tool": msg("part_tool", "tool {name}", name=name),
        "schema": msg("part_tool_parameters", "parameters of tool {name}", name=name),
        "parameter": msg("part_parameter", "parameter {name}", name=name),
    }[part]


def _show_diff_line(screen: Screen, line: Record) -> None:
    for row in diff_rows(line):
        screen.write(row, {"-": "red", "+": "green"}.get(line["sign"], "dim"))


def _show_totals(screen: Screen, record: Record, verbose: bool) -> None:
    shifted = [f"{c['id']} ({_shift(c)})" for c in record["cases"] if c["change"] == "shifted"]
    lists = [
        (_WORDS("fixed"), record["fixed"], "green"),
        (_WORDS("shifted"), shifted, ""),
        (str(msg("comparison_only_in_a", "only in A")), record["removed"], "yellow"),
        (str(msg("comparison_only_in_b", "only in B")), record["added"], "yellow"),
        (str(SKIPPED), record["skipped"], "yellow"),
        (str(KNOWN_FAILURE), record["known_failures"], "yellow"),
        (_WORDS("unfinished"), record["unfinished"], "yellow"),
    ]
    lines = [
        (str(joined(": ", [label + aside(str(len(ids))), _names(ids, verbose)])), style)
        for label, ids, style in lists
        if ids
    ]
    groups = record["concentrations"]
    lines += [(_group(group), "") for group in (groups if verbose else groups[:_MOST_GROUPS])]
    for line, style in lines:
        screen.write(line, style)
    gap = [""] if lines else []
    screen.write("\n".join([*gap, *aligned(_table(record)), ""]))
    p_value = f"p = {record['p_value']:.3g}" if record["p_value"] >= 0.0001 else "p < 0.0001"
    meaning = (
        msg("word_significant", "significant")
        if record["significant"]
        else msg("word_not_significant", "not significant")
    )
    test = p_value + aside(_TESTS[record["test"]]) + COMMA + meaning
    changes = _flips(len(record["regressed"]), len(record["fixed"]), record["suspects"])
    screen.write(
        msg(
            "comparison_paired",
            "{cases} paired: {changes}; {test}",
            cases=count(record["paired"], "case"),
            changes=changes,
            test=test,
        )
    )


def _flips(lost: int, won: int, suspects: Sequence[Record]) -> Sentence:
    """A case is not called regressed while chance may explain it."""
    if any(suspect["verdict"] != "regressed" for suspect in suspects):
        return msg("flips_by_side", "{lost} passed only in A, {won} only in B", lost=lost, won=won)
    return msg("flip_counts", "{lost} regressed, {won} fixed", lost=lost, won=won)


def _shift(case: Record) -> str:
    a, b = case["a"], case["b"]
    if a["status"] != b["status"]:
        return f"{_was(a)} -> {_was(b)}"
    return f"{a['passes']}/{a['trials']} -> {b['passes']}/{b['trials']}"


def _group(group: Record) -> str:
    here = str(msg("changed_in_group", "{changed} of its {size} cases", changed=group["changed"], size=group["size"]))
    elsewhere = str(
        msg(
            "changed_outside_group",
            "{changed} of the other {size}",
            changed=group["changed_elsewhere"],
            size=group["size_elsewhere"],
        )
    )
    return one_line(
        msg(
            "group_stands_out",
            "{direction} with {kind} {name}: {here}, against {elsewhere}",
            direction=_WORDS(group["direction"]),
            kind=_WORDS(group["kind"]),
            name=group["name"],
            here=here,
            elsewhere=elsewhere,
        )
    )


def _table(record: Record) -> list[list[Text]]:
    a, b = record["a"], record["b"]
    rows: list[list[Text]] = [
        ["", "A", "B", msg("word_change", "change")],
        [msg("noun_run", "run"), a["id"], b["id"], ""],
    ]
    rows.append(
        [
            msg("word_passed", "passed"),
            *(f"{side['pass']}/{record['paired']}" for side in (a, b)),
            f"{b['pass'] - a['pass']:+}",
        ]
    )
    for label, key in [
        (str(msg("word_pass_rate", "pass rate")), "pass_rate"),
        (str(msg("word_trials_passed", "trials passed")), "trial_pass_rate"),
    ]:
        if key == "pass_rate" or record["test"] != "mcnemar":
            rows.append(
                [
                    label,
                    percent(a[key]),
                    percent(b[key]),
                    str(msg("comparison_points", "{change:+.1f} points", change=(b[key] - a[key]) * 100)),
                ]
            )
    for name, measure in record["measures"].items():
        form = {"seconds": "{:.3f}s", "cost": "{:.6f}"}.get(name, "{:,.0f}")
        notes = [msg("word_estimated", "estimated")] if measure.get("estimated") else []
        notes += [count(measure["cases"], "case")] if measure["cases"] < record["paired"] else []
        is_jitter = name == "seconds" and abs(measure["b"] - measure["a"]) < 0.001
        change = "" if measure["change"] is None or is_jitter else f"{measure['change']:+.1%}"
        change += str(aside(connected(COMMA, notes))) if notes else ""
        rows.append([_MEASURES[name], form.format(measure["a"]), form.format(measure["b"]), change])
    return rows


def _names(ids: Sequence[str], verbose: bool) -> str:
    return one_line(listed(ids, None if verbose else _MOST_CASES))


def comparison_with(baseline: Run, run: Run) -> Comparison | InputError:
    """Or why there is none, which is no reason to withhold a run's own report."""
    try:
        return compare_runs(baseline, run)
    except InputError as error:
        return error


def change_line(comparison: Comparison) -> str:
    """Figures only, so it is safe in any format."""
    parts = [
        str(msg("comparison_regressed", "{count} regressed", count=len(comparison.regressed))),
        str(msg("comparison_fixed", "{count} fixed", count=len(comparison.fixed))),
    ]
    if has_chance_flips(comparison):
        parts[0] = str(comparison.suspects_sentence)
    others = {"new": len(comparison.added), "gone": len(comparison.removed), "unfinished": len(comparison.unfinished)}
    parts += [f"{number} {_WORDS(what)}" for what, number in others.items() if number]
    if comparison.skipped:
        parts.append(str(count_skipped(len(comparison.skipped))))
    direction = "worse" if comparison.difference < 0 else "better"
    meaning = (
        str(msg("comparison_significantly", "significantly {direction}", direction=_WORDS(direction)))
        if comparison.significant
        else str(msg("word_not_significant", "not significant"))
    )
    test = aside(connected(COMMA, [f"p = {comparison.p_value:.2g}", meaning]))
    return str(connected(COMMA, parts) + (test if any(pair.change for pair in comparison.pairs) else ""))


def has_chance_flips(comparison: Comparison) -> bool:
    return any(suspect.record()["verdict"] != "regressed" for suspect in comparison.suspects)


def baseline_lines(baseline: Run, run: Run) -> list[str]:
    comparison = comparison_with(baseline, run)
    if isinstance(comparison, InputError):
        return [
            one_line(msg("baseline_not_compared", "not compared with {run}: {why}", run=baseline.id, why=comparison))
        ]
    lines = [
        str(
            msg(
                "compared_with_baseline",
                "against {run}: {comparison}",
                run=one_line(baseline.id),
                comparison=change_line(comparison),
            )
        )
    ]
    lost = msg("label_flipped", "passed only before") if has_chance_flips(comparison) else _WORDS("regressed")
    for what, pairs in ((lost, comparison.regressed), (_WORDS("fixed"), comparison.fixed)):
        if pairs:
            lines.append(f"  {what}: {_names([clip(pair.id, 80) for pair in pairs], False)}")
    if comparison.verdict == "undecided":
        command = command_line(["towtank", "compare", baseline.file or baseline.id, run.file or run.id])
        lines.append(one_line(f"  {msg('offer_compare', 'to tell which: {command}', command=command)}"))
    return lines
