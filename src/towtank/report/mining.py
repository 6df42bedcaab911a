"""What `mine` shows of a log's groups."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from towtank.core.sentences import Text, msg, width
from towtank.core.values import clip
from towtank.core.words import COMMA, Glossary, connected, count
from towtank.report.text import one_line

SHOWN = 15
_TIERS = Glossary(
    msg("tier_head", "head"),
    msg("tier_middle", "middle"),
    msg("tier_tail", "tail"),
)


class GroupRow(NamedTuple):
    """One of the largest groups."""

    size: int
    phrasings: int
    text: str


class SuiteChange(NamedTuple):
    """What became of the suite that cases were added to."""

    name: str
    record: str
    existed: bool
    changed: bool
    has_agent: bool
    notes: list[Text]


def group_lines(summary: dict[str, Any], largest: Sequence[GroupRow]) -> Iterator[str]:
    entries, tiers = summary["entries"], summary["tiers"]
    groups = sum(tier["groups"] for tier in tiers.values())
    yield str(msg("mined_groups_heading", "  entries   share    texts  most frequent text"))
    for row in largest:
        yield f"{row.size:>9}  {row.size / entries:>6.1%}  {row.phrasings:>7}  {clip(one_line(row.text), 70)}"
    if groups > len(largest):
        yield " " * 11 + str(
            msg(
                "more_groups_in_json",
                "and {groups}, which --json lists",
                groups=count(groups - len(largest), "smaller group"),
            )
        )
    yield ""
    for name, tier in tiers.items():
        if tier["groups"]:
            yield " " * (9 - width(_TIERS(name))) + str(
                msg(
                    "mined_tier_line",
                    "{tier}  {entries:>6.1%}  in {groups}",
                    tier=_TIERS(name),
                    entries=tier["entries"] / entries,
                    groups=count(tier["groups"], "group"),
                )
            )
    yield ""
    found = connected(COMMA, [count(entries, "entry"), count(summary["texts"], "distinct text")])
    yield str(
        msg(
            "mined_grouping",
            "{totals}, {groups} by {method}",
            totals=found,
            groups=count(groups, "group"),
            method=summary["model"] or msg("word_wording", "wording"),
        )
    )
    yield str(
        msg(
            "mined_complaints",
            "{entries} with a low rating or a complaint",
            entries=count(summary["complaints"], "entry"),
        )
    )
    if summary["redacted"]:
        yield str(
            msg(
                "personal_data_replaced", "replaced with stand-ins: {redacted}", redacted=", ".join(summary["redacted"])
            )
        )
    if summary["without_text"]:
        yield str(
            msg(
                "entries_without_text_skipped",
                "{entries} without a user's text skipped.",
                entries=count(summary["without_text"], "entry"),
            )
        )


def case_lines(counts: dict[str, int], suite: SuiteChange) -> Iterator[str]:
    added = counts["sampled"] + counts["complaints"]
    yield ""
    if added:
        kinds = str(
            msg(
                "mined_case_origins",
                "{sampled} sampled, {complaints} from complaints",
                sampled=counts["sampled"],
                complaints=counts["complaints"],
            )
        )
        yield str(
            msg(
                "mined_cases_added",
                "added {cases} to {suite}: {kinds}",
                cases=count(added, "case"),
                suite=suite.name,
                kinds=kinds,
            )
        )
        yield str(
            msg(
                "commit_mined_record",
                "Commit {record} with it, so that a case that you delete stays deleted.",
                record=suite.record,
            )
        )
    elif not suite.existed:
        yield str(
            msg(
                "no_group_drawn",
                "No group was drawn, so {suite} is not written. Raise --sample or --max-cases.",
                suite=suite.name,
            )
        )
        return
    else:
        yield str(msg("no_new_case", "no new case for {suite}", suite=suite.name)) + (
            str(msg("mined_suite_updated", "; its agent or stubs were brought up to date")) if suite.changed else ""
        )
    if counts["known"]:
        yield str(
            msg(
                "known_cases_left_out",
                "{cases} left out that the suite has, or once had",
                cases=count(counts["known"], "case"),
            )
        )
    if counts["over_cap"]:
        yield str(
            msg(
                "groups_over_max_cases",
                "note: --max-cases kept out {groups}.",
                groups=count(counts["over_cap"], "group"),
            )
        )
    yield from (str(msg("note_line", "note: {note}", note=note)) for note in suite.notes)
    if added and suite.has_agent:
        yield str(
            msg(
                "review_draft_cases",
                "Review the cases tagged draft, then: towtank run {suite}",
                suite=shlex.quote(suite.name),
            )
        )
