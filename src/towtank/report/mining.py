"""What `mine` shows of a log's groups."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from towtank.core.values import clip, count
from towtank.report.text import one_line

SHOWN = 15


class GroupRow(NamedTuple):
    size: int
    phrasings: int
    text: str


def group_lines(summary: dict[str, Any], largest: Sequence[GroupRow]) -> Iterator[str]:
    entries, tiers = summary["entries"], summary["tiers"]
    groups = sum(tier["groups"] for tier in tiers.values())
    yield f"{'entries':>9}  {'share':>6}  {'texts':>7}  most frequent text"
    for row in largest:
        yield f"{row.size:>9}  {row.size / entries:>6.1%}  {row.phrasings:>7}  {clip(one_line(row.text), 70)}"
    if groups > len(largest):
        yield f"{'':>9}  and {count(groups - len(largest), 'smaller group')}, which --json lists"
    yield ""
    for name, tier in tiers.items():
        if tier["groups"]:
            yield f"{name:>9}  {tier['entries'] / entries:>6.1%}  in {count(tier['groups'], 'group')}"
    yield ""
    found = f"{count(entries, 'entry', 'entries')}, {count(summary['texts'], 'distinct text')}"
    yield f"{found}, {count(groups, 'group')} by {summary['model'] or 'wording'}"
    yield f"{count(summary['complaints'], 'entry', 'entries')} with a low rating or a complaint"
    if summary["redacted"]:
        yield f"replaced with stand-ins: {', '.join(summary['redacted'])}"
