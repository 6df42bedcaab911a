"""Brings what an earlier towtank stored up to date as it is read. Nothing else knows the old forms.

This is also the only place that reads a reason's words: verdicts were once stored without codes.
"""

import re
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Sentence
from towtank.core.verdict import Verdict

_CODES_OF_ERRORS = {
    "not_checked": re.compile("^not checked: the test could not"),
    "stopped_by_cost_cap": re.compile("stopped before this model call"),
    "cannot_write": re.compile("cannot write here"),
}
_JUDGED_BY = lazy_pattern(r'(?:not: )*judge (".*?["…]|[^:]*): ')
_WANTED_TOOL = lazy_pattern(r"called ([\w.:/-]+)")
_CALL_ROW = lazy_pattern(r"^[-+] (missing|differs|order|extra) +(?:turn \d+, step (\d+) +)?([\w.:/-]*)", re.MULTILINE)


def migrate_suite(record: dict[str, Any]) -> dict[str, Any]:
    """A suite once had one `gate`, which was later repeated among its `gates`."""
    if "gates" in record:
        return record
    gate = record["gate"]
    return record | {"gates": [{"name": "", "gate": gate}] if gate else []}


def migrate_finding(record: dict[str, Any]) -> dict[str, Any]:
    """The lines of `how` were once text alone, and findings were neither ranked nor joined."""
    untriaged = {"harm": "crash", "place": "", "setting": "", "default": False, "also": []}
    return {"how_reasons": [{"reason": line} for line in record["how"]], **untriaged, **record}


def migrate_verdict(verdict: Verdict) -> Verdict:
    """Gives a verdict that was stored with its reason alone the codes and data that logic reads."""
    reason, data = verdict.reason, verdict.data or {}
    if verdict.status == "error":
        for code, words in _CODES_OF_ERRORS.items():
            if words.search(reason):
                verdict.sentence = Sentence(code, "{text}", {"text": verdict.sentence})
    if data.get("judged") and (judged_by := _JUDGED_BY.match(reason)):
        verdict.data = {"criteria": judged_by[1].strip('"'), **data}
    elif verdict.status == "fail" and verdict.check in ("called", "calls") and (miss := _miss(verdict)):
        verdict.data = {"miss": miss, **data}
    return verdict


def _miss(verdict: Verdict) -> dict[str, Any] | None:
    if verdict.check == "calls" and (rows := _CALL_ROW.findall(verdict.reason)):
        # A missing call is listed right above its near miss, which says more.
        has_near_miss = rows[0][0] == "missing" and rows[1:] and rows[1][0] in ("differs", "order")
        kind, step, tool = rows[1] if has_near_miss else rows[0]
        return {"kind": kind, "tool": tool, "step": int(step) if step else None}
    if wanted := _WANTED_TOOL.match(verdict.reason):
        kind = "differs" if "\nnearest:" in verdict.reason else "extra"
        return {"kind": kind if verdict.step else "missing", "tool": wanted[1], "step": verdict.step}
    return None
