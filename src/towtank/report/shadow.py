"""A shadow on the terminal, and its comparison of a candidate with a baseline, or of one arm with another."""

from collections.abc import Sequence
from typing import Any

from towtank.analysis.statistics import percent
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.values import clip, show
from towtank.core.words import Glossary, count, seconds, word
from towtank.report.screen import Screen
from towtank.report.text import aligned, capitals, one_line

SEGMENTS_SHOWN = 5
_DIRECTIONS = {
    "worse": msg("label_worse", "WORSE"),
    "better": msg("word_better", "better"),
    "unclear": msg("no_clear_change", "no clear change"),
    None: msg("word_not_compared", "not compared"),
}
FAILURES_SHOWN = 3
TOOL_CHANGES_SHOWN = 10


_WORDS = Glossary(
    msg("shadow_baseline", "baseline"),
    msg("shadow_candidate", "candidate"),
    msg("shadow_success", "success"),
    msg("shadow_latency", "latency"),
    msg("shadow_latency_p50", "latency p50"),
    msg("shadow_latency_p95", "latency p95"),
    msg("shadow_latency_p99", "latency p99"),
    msg("shadow_tool_success", "tool success"),
    msg("shadow_fallback_rate", "fallback rate"),
    msg("shadow_feedback", "feedback"),
    msg("shadow_dropped", "dropped"),
    msg("shadow_unreadable", "unreadable"),
    msg("shadow_unfinished", "unfinished"),
    msg("shadow_not_sampled", "not sampled"),
    msg("shadow_refused", "refused"),
)


def shadow_word(key: str) -> Text:
    """A side, a measure, or what became of a request."""
    shown = _WORDS(key.replace("_", " "))
    return shown if isinstance(shown, Sentence) else word(key)


def show_arms(screen: Screen, record: dict[str, Any]) -> None:
    write, a, b = screen.write, record["baseline"], record["candidate"]
    names = [shadow_word(side["name"]) for side in (a, b)]
    sizes = f"{names[0]}: {count(a['requests'], 'request')}, {names[1]}: {count(b['requests'], 'request')}"
    paired = msg("word_paired", ", paired") if record["paired"] else ""
    write(f"\n{one_line(sizes)}{paired}\n")
    measures = record["measures"]
    rows: list[Sequence[Text]] = [
        ["", *names, msg("word_change", "change"), msg("word_interval", "95% interval"), ""],
        *(_row(*item) for item in measures.items()),
    ]
    head, *lines = aligned(rows)
    write(head)
    for line, entry in zip(lines, measures.values(), strict=True):
        write(line, "red" if entry["direction"] == "worse" else "")
    if any(map(_is_borderline, measures.values())):
        write(
            msg(
                "intervals_are_per_figure",
                "An interval is for one figure alone. The last column allows for having looked at several.",
            ),
            "dim",
        )
    write()
    for segment in record["segments"][:SEGMENTS_SHOWN]:
        label = str(_DIRECTIONS[segment["direction"]]).upper()
        write(
            msg("figure_in_segment", "{label} in {segment}", label=label, segment=_segment(segment)),
            "bold red" if segment["direction"] == "worse" else "green",
            len(label),
        )
    screen.left_out(len(record["segments"][SEGMENTS_SHOWN:]), "more segment", "--json")
    if record["segment_comparisons"] and not record["segments"]:
        write(
            one_line(
                msg(
                    "no_segment_stands_out",
                    "No segment stands out in: {segment_fields}",
                    segment_fields=", ".join(record["segment_fields"]),
                )
            ),
            "dim",
        )
    for note in record["notes"]:
        screen.note(note)
    write(*_verdict(record))


def _row(name: str, entry: dict[str, Any]) -> list[str]:
    sides = [_value(name, entry[side]) for side in ("baseline", "candidate")]
    change = interval = ""
    if entry["change"] is not None:
        change = (
            str(msg("latency_change", "{change:+.3f}s", change=entry["change"]))
            if name.startswith("latency")
            else str(msg("change_in_points", "{change:+.1f} pt", change=entry["change"] * 100))
        )
    if entry["change_interval"]:
        low, high = (f"{end * 100:+.1f}" for end in entry["change_interval"])
        interval = str(msg("interval_bounds", "{low} to {high}", low=low, high=high))
    return [_label(name), *sides, change, interval, str(_DIRECTIONS[entry["direction"]])]


def _is_borderline(entry: dict[str, Any]) -> bool:
    low, high = entry["change_interval"] or (0, 0)
    return bool(entry["direction"] == "unclear" and low * high > 0)


def _value(name: str, figure: dict[str, Any] | None) -> str:
    if figure is None:
        return str(msg("word_missing", "missing"))
    if name.startswith("latency"):
        return str(seconds(figure["value"], 3))
    return str(
        msg(
            "share_of_count",
            "{share} of {count}",
            share=percent(figure["value"], up=name == "fallback_rate"),
            count=figure["count"],
        )
    )


def _segment(segment: dict[str, Any]) -> str:
    name = segment["measure"]
    here, elsewhere = (
        f"{_value(name, part['baseline'])} -> {_value(name, part['candidate'])}"
        for part in (segment, segment["elsewhere"])
    )
    label = str(msg("word_typical_latency", "typical latency")) if name == "latency" else _label(name)
    return str(
        msg(
            "segment_against_rest",
            "{segment}\n  {label} {here}; elsewhere {elsewhere}",
            segment=_place(segment),
            label=label,
            here=here,
            elsewhere=elsewhere,
        )
    )


def _place(segment: dict[str, Any]) -> str:
    return one_line(f"{segment['field']}={segment['value']}")


def _label(name: str) -> str:
    return str(msg("word_good_feedback", "good feedback")) if name == "feedback" else str(shadow_word(name))


def _verdict(record: dict[str, Any]) -> tuple[str, str]:
    if record["verdict"] == "unknown":
        return str(
            msg("too_few_paired_requests", "unknown: too few requests show on both sides whether they succeeded")
        ), "bold yellow"
    if record["verdict"] == "no_regression":
        return str(msg("no_regression_found", "no regression found")), "bold green"
    worse = [_label(name) for name, entry in record["measures"].items() if entry["direction"] == "worse"]
    first = next((segment for segment in record["segments"] if segment["direction"] == "worse"), None)
    if first and not worse:
        return str(
            msg(
                "shadow_regressed_in",
                "regressed: {measure} in {segment}",
                measure=_label(first["measure"]),
                segment=_place(first),
            )
        ), "bold red"
    return str(msg("shadow_regressed", "regressed: {figures}", figures=", ".join(worse))), "bold red"


class ShadowView:
    """Shows the first failures and each new problem as they come, and the comparison at the end."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._failures = 0

    def ready(self, url: str) -> None:
        self._screen.write(
            msg(
                "mirror_listening",
                "Taking mirrored requests at {url}, with metrics at {url}/metrics. Ctrl-C ends it.",
                url=url,
            )
        )

    def failure(self, failure: dict[str, Any]) -> None:
        self._failures += 1
        if self._failures <= FAILURES_SHOWN:
            label = capitals(word("fail"))
            heading = f"{label} {failure['place']}  {show(failure['input'], 80)}"
            self._screen.write(one_line(heading), "bold red", len(label))
            self._indented(failure["reason"])

    def problem(self, reason: str) -> None:
        """Shown at once, since it often means that no later request can be tested either."""
        first, _, rest = reason.partition("\n")
        self._screen.note(clip(one_line(first), 400), "error")
        self._indented(rest)

    def ending(self, record: dict[str, Any]) -> None:
        write = self._screen.write
        if self._failures > FAILURES_SHOWN:
            write(
                msg(
                    "more_failed_requests",
                    "More requests failed. --json lists them, and --emit writes them as cases.",
                ),
                "dim",
            )
        if record["comparison"]:
            show_arms(self._screen, record["comparison"])
        write()
        self._tool_changes(record["tool_changes"])
        for note in record["notes"]:
            self._screen.note(note)
        requests = dict(record["requests"])
        shadowed = str(
            msg("requests_shadowed", "{requests} shadowed", requests=count(requests.pop("shadowed"), "request"))
        )
        shadowed = ": ".join(filter(None, [shadowed, _listed(record["statuses"])]))
        write("; ".join(filter(None, [shadowed, _listed(requests)])))
        if record["passed"]:
            write(
                msg("word_passed", "passed")
                if record["comparison"]
                else msg("passed_without_baseline", "passed, with no baseline to compare"),
                "bold green",
            )
        else:
            write(
                msg("shadow_not_passed", "not passed: {objections}", objections="; ".join(record["objections"])),
                "bold red",
            )

    def _tool_changes(self, changes: list[dict[str, Any]]) -> None:
        write = self._screen.write
        for change in sorted(changes, key=lambda change: not change["unchecked"])[:TOOL_CHANGES_SHOWN]:
            line = str(
                msg(
                    "tool_called_by_one_side",
                    "only the {side} called {tool}, in {requests}",
                    side=shadow_word(change["only_in"]),
                    tool=change["tool"],
                    requests=count(change["requests"], "request"),
                )
            )
            write(one_line(line), "red" if change["unchecked"] else "")
        self._screen.left_out(len(changes[TOOL_CHANGES_SHOWN:]), "more tool", "--json")
        if any(change["unchecked"] for change in changes):
            write(
                msg(
                    "allow_changed_tool_by_check",
                    "If that is meant, say when each may be called, in a check or rule that names it.",
                ),
                "dim",
            )

    def _indented(self, text: str) -> None:
        for line in text.splitlines()[:6]:
            self._screen.write(f"  {clip(line, 400)}")


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {shadow_word(name)}" for name, number in counts.items() if number)
