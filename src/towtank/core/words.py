"""The words that many sentences share: statuses, kinds of step, counted things, and what joins a list."""

from collections.abc import Sequence

from msgspec.structs import replace

from towtank.core.sentences import Sentence, Text, as_sentence, msg, msg_count

AND, OR = msg("word_and", " and "), msg("word_or", " or ")
FULL_STOP = msg("word_full_stop", ".")
COMMA = msg("word_comma", ", ")
"""Between clauses and counts. Names and values keep a plain comma in every language."""


class Glossary:
    """Names that logic and files keep in English. Calling it gives the one to show, or the name itself if it is new."""

    def __init__(self, *names: Sentence) -> None:
        self._by_english = {name.template: name for name in names}

    def __call__(self, name: str) -> Text:
        return self._by_english.get(name, name)


word = Glossary(
    msg("status_pass", "pass"),
    msg("status_fail", "fail"),
    msg("status_error", "error"),
    msg("status_unknown", "unknown"),
    msg("status_skipped", "skipped"),
    msg("status_soft", "soft"),
    msg("step_kind_user", "user"),
    msg("step_kind_reply", "reply"),
    msg("step_kind_model", "model"),
    msg("step_kind_tool", "tool"),
    msg("step_kind_route", "route"),
    msg("step_kind_agent", "agent"),
    msg("step_kind_state", "state"),
    msg("step_kind_aside", "aside"),
    msg("step_kind_unread", "unread"),
    msg("served_by_live", "live"),
    msg("served_by_script", "script"),
    msg("served_by_stub", "stub"),
    msg("served_by_fault", "fault"),
    msg("served_by_replay", "replay"),
)

_COUNTED = (
    msg_count("n_answers", "{count} answer", "{count} answers", count=1),
    msg_count("n_arrivals", "{count} arrival", "{count} arrivals", count=1),
    msg_count("n_broken_lines", "{count} broken line", "{count} broken lines", count=1),
    msg_count("n_calls", "{count} call", "{count} calls", count=1),
    msg_count("n_cases", "{count} case", "{count} cases", count=1),
    msg_count("n_defaults", "{count} default", "{count} defaults", count=1),
    msg_count("n_distinct_texts", "{count} distinct text", "{count} distinct texts", count=1),
    msg_count("n_earlier_lines", "{count} earlier line", "{count} earlier lines", count=1),
    msg_count("n_entries", "{count} entry", "{count} entries", count=1),
    msg_count("n_errors", "{count} error", "{count} errors", count=1),
    msg_count("n_faults", "{count} fault", "{count} faults", count=1),
    msg_count("n_findings", "{count} finding", "{count} findings", count=1),
    msg_count("n_flaky_cases", "{count} flaky case", "{count} flaky cases", count=1),
    msg_count("n_groups", "{count} group", "{count} groups", count=1),
    msg_count("n_labels", "{count} label", "{count} labels", count=1),
    msg_count("n_lines", "{count} line", "{count} lines", count=1),
    msg_count("n_logged_answers", "{count} logged answer", "{count} logged answers", count=1),
    msg_count("n_more_cases", "{count} more case", "{count} more cases", count=1),
    msg_count("n_more_changes", "{count} more change", "{count} more changes", count=1),
    msg_count("n_more_failed_repeats", "{count} more failed repeat", "{count} more failed repeats", count=1),
    msg_count("n_more_failures", "{count} more failure", "{count} more failures", count=1),
    msg_count("n_more_kinds", "{count} more kind", "{count} more kinds", count=1),
    msg_count("n_more_lines", "{count} more line", "{count} more lines", count=1),
    msg_count("n_more_segments", "{count} more segment", "{count} more segments", count=1),
    msg_count("n_more_soft_failures", "{count} more soft failure", "{count} more soft failures", count=1),
    msg_count("n_more_tools", "{count} more tool", "{count} more tools", count=1),
    msg_count("n_more_warnings", "{count} more warning", "{count} more warnings", count=1),
    msg_count("n_new_findings", "{count} new finding", "{count} new findings", count=1),
    msg_count("n_older_runs", "{count} older run", "{count} older runs", count=1),
    msg_count("n_orders", "{count} order", "{count} orders", count=1),
    msg_count("n_other_cases", "{count} other case", "{count} other cases", count=1),
    msg_count("n_other_confusions", "{count} other confusion", "{count} other confusions", count=1),
    msg_count("n_planned_trials", "{count} planned trial", "{count} planned trials", count=1),
    msg_count("n_probes", "{count} probe", "{count} probes", count=1),
    msg_count("n_races", "{count} race", "{count} races", count=1),
    msg_count("n_requests", "{count} request", "{count} requests", count=1),
    msg_count("n_rows", "{count} row", "{count} rows", count=1),
    msg_count("n_shards", "{count} shard", "{count} shards", count=1),
    msg_count("n_smaller_groups", "{count} smaller group", "{count} smaller groups", count=1),
    msg_count("n_soft_failures", "{count} soft failure", "{count} soft failures", count=1),
    msg_count("n_spans", "{count} span", "{count} spans", count=1),
    msg_count("n_stubbed_tools", "{count} stubbed tool", "{count} stubbed tools", count=1),
    msg_count("n_suites", "{count} suite", "{count} suites", count=1),
    msg_count("n_switches", "{count} switch", "{count} switches", count=1),
    msg_count("n_tools", "{count} tool", "{count} tools", count=1),
    msg_count("n_tool_calls", "{count} tool call", "{count} tool calls", count=1),
    msg_count("n_traces", "{count} trace", "{count} traces", count=1),
    msg_count("n_trials", "{count} trial", "{count} trials", count=1),
    msg_count("n_verdicts", "{count} verdict", "{count} verdicts", count=1),
)
_BY_NOUN = {counted.template.removeprefix("{count} "): counted for counted in _COUNTED}


def count(number: int, noun: str) -> Sentence:
    """Such as "3 cases". The noun is one of those above, since each has its own measure word in Chinese."""
    return replace(_BY_NOUN[noun], values={"count": number})


def seconds(value: float, places: int = 2) -> Sentence:
    return msg("short_seconds", "{number}s", number=f"{value:.{places}f}")


def connected(connective: Sentence, parts: Sequence[Text]) -> Sentence:
    """The parts with a word such as `AND` between them."""
    first, *others = parts or [""]
    return sum((connective + part for part in others), as_sentence(first))


def aside(text: Text) -> Sentence:
    """In brackets, to follow other words."""
    return msg("in_parentheses", " ({text})", text=text)
