"""The result of `towtank load`, from its JSON record."""

from typing import Any

from towtank.analysis.statistics import interval_text, percent
from towtank.core.sentences import Text, joined, msg
from towtank.core.values import clip
from towtank.core.words import count, seconds, word
from towtank.report.screen import Screen
from towtank.report.text import aligned, capitals, first_line, one_line

FAILURES_SHOWN = 3
_HEAD: list[Text] = [
    msg("word_trials", "trials"),
    msg("word_success", "success"),
    msg("word_interval", "95% interval"),
    "p50",
    "p95",
    "p99",
    msg("word_max", "max"),
    msg("column_trials_per_second", "trials/s"),
    msg("word_retries", "retries"),
    msg("word_fallbacks", "fallbacks"),
]


def show_load(screen: Screen, record: dict[str, Any]) -> None:
    write, variants = screen.write, record["variants"]
    is_named = any(figures["variant"] for figures in variants)
    rows = [[msg("noun_variant", "variant"), *_HEAD], *([figures["variant"], *_row(figures)] for figures in variants)]
    write("\n".join(["", *aligned([row if is_named else row[1:] for row in rows]), ""]))
    for figures in variants:
        for failure in figures["failures"][:FAILURES_SHOWN]:
            status = capitals(word(failure["status"]))
            label = f"{status} {one_line(failure['case'])}"
            reason = clip(first_line(str(failure["reason"])), 160)
            write(f"{label}  {count(failure['count'], 'trial')}: {reason}", "red", len(status))
        if others := figures["failures"][FAILURES_SHOWN:]:
            write(
                msg(
                    "failure_kinds_not_shown",
                    "{kinds} of failure not shown. Use --json to see all.",
                    kinds=count(len(others), "more kind"),
                ),
                "dim",
            )
        if figures["dropped"]:
            status = str(msg("label_dropped", "DROPPED"))
            label = one_line(f"{status} {figures['variant']}".strip())
            write(
                msg(
                    "arrivals_dropped",
                    "{label}  {arrivals} never started",
                    label=label,
                    arrivals=count(figures["dropped"], "arrival"),
                ),
                "red",
                len(status),
            )
    for note in record["notes"]:
        screen.note(note)
    if record["interrupted"]:
        write(
            msg(
                "load_interrupted",
                "Interrupted. The figures leave out the trials in flight, which tend to be slow ones.",
            ),
            "bold yellow",
        )
        return
    for figures in variants:
        verdict = (
            str(msg("load_missed", "missed: {misses}", misses=joined("; ", figures["misses"])))
            if figures["misses"]
            else str(msg("load_met", "met: {goal}", goal=_goal(record["goal"])))
        )
        name = f"{figures['variant']} " if is_named else str(msg("word_goal", "goal "))
        write(one_line(name + verdict), "bold green" if figures["passed"] else "bold red")


def _row(figures: dict[str, Any]) -> list[str]:
    return [
        str(figures["trials"]),
        percent(figures["success_rate"]),
        interval_text(figures["success_interval"]),
        *(_seconds(figures["latency"][key]) for key in ("p50", "p95", "p99", "max")),
        f"{figures['throughput']:.1f}",
        *("-" if figures[key] is None else str(figures[key]) for key in ("retries", "fallbacks")),
    ]


def _seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return str(seconds(value, 3 if value < 1 else 2))


def _goal(goal: dict[str, Any]) -> str:
    latency = (
        ""
        if goal["max_p95"] is None
        else str(msg("goal_max_p95", ", p95 at most {max_p95:g} s", max_p95=goal["max_p95"]))
    )
    return str(
        msg(
            "goal_min_success",
            "success at least {min_success}{latency}",
            min_success=percent(goal["min_success"], 4),
            latency=latency,
        )
    )
