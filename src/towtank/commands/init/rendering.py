"""A drafted suite as YAML, with comments that tell a newcomer what to confirm and what to replace."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from towtank.commands.emit import inline_yaml
from towtank.commands.init.draft import Draft
from towtank.commands.init.template import CASES_SHEET
from towtank.core.sentences import Text, msg
from towtank.core.shape import written
from towtank.drivers.in_process.context import ContextDraft
from towtank.files.syntax import WORDS
from towtank.report.text import one_line

_BARE = re.compile(r"[^\W\d][\w./-]*(?:[ :][\w./-]+)*")
_OLD_YAML_FLAGS = ("yes", "no", "on", "off", "y", "n")
_WHY = {
    "called": msg("comment_on_called", "the tool ran once, with these arguments"),
    "sent": msg("comment_on_sent", "its result went back to the model"),
    "contains": msg("comment_on_contains", "the model's answer reached the user"),
    "matches": msg("comment_on_matches", "there is a reply; replace this with what it must say"),
}


def suite_lines(draft: Draft, name: str, schema: str) -> Iterator[Text]:
    is_scripted = any(case.get("script") for case in draft.cases)
    yield f"# yaml-language-server: $schema={schema}"
    yield "# " + msg("comment_on_running", "Run it with: towtank run {suite}", suite=shlex.quote(one_line(name)))
    yield from (
        f"# {one_line(note)}"
        for note in (*draft.notes, *(msg("comment_on_oddity", "Odd: {oddity}", oddity=each) for each in draft.oddities))
    )
    yield from ("", f"agent: {_flow(draft.agent)}")
    if draft.allow_hosts:
        yield f"allow_hosts: {_flow(list(draft.allow_hosts))}"
    if draft.hold_writes:
        yield "hold_writes: true  # " + msg(
            "comment_on_hold_writes", "without this, requests and tools that have no stub are real"
        )
    if draft.context:
        yield from _context_lines(draft.context)
    if draft.tools:
        yield from (
            "",
            "# "
            + msg(
                "comment_on_guessed_effects",
                "Guessed from the names. `sweep` and `race` report a write that takes effect twice.",
            ),
            "# "
            + msg(
                "comment_on_read_effects",
                "They let a tool with `effect: read` run for real once it has no stub, so check those too.",
            ),
            "tools:",
        )
        for tool, facts in draft.tools.items():
            ask = (
                "  # " + msg("comment_on_write_effect", "CONFIRM: if it changes nothing, write effect: read")
                if facts.effect == "write"
                else ""
            )
            yield f"  {_flow(tool)}: {_flow(written(facts))}{ask}"
    if draft.stubs:
        yield from (
            "",
            "# "
            + msg(
                "comment_on_stubs",
                "A stubbed tool never runs for real. Replace each result with a realistic one.",
            ),
            "# "
            + msg(
                "comment_on_stub_results", "Where a case below expects that result under `sent`, change it there too."
            ),
            "stubs:",
        )
        for stub in draft.stubs:
            why = (
                "  # " + msg("comment_on_schema_tool", "only a schema: your own code reads the call, for real")
                if stub.forward
                else ""
            )
            yield f"  - {_flow(written(stub))}{why}"
    if draft.workbook:
        yield from ("", msg("init_sheet", "sheet: {sheet}", sheet=_flow(str(CASES_SHEET))))
    yield ""
    if is_scripted:
        yield "# " + msg(
            "comment_on_scripts",
            "`script` is what the model replies, in order, so these cases test your code and need no API key.",
        )
        yield "# " + msg(
            "comment_on_live_cases",
            "To test the model too, copy a case, write what a user would say, and leave its script out.",
        )
    yield "cases:"
    unexplained = dict(_WHY)
    for number, case in enumerate(draft.cases):
        if number:
            yield ""
        yield from (f"  - id: {_flow(case['id'])}", f"    input: {_flow(case['input'])}")
        if "script" in case:
            yield "    script:" if case["script"] else "    script: []"
            yield from (f"      - {_entry(reply)}" for reply in case["script"])
        yield "    expect:"
        for check in case["expect"]:
            ((key, value),) = check.items()
            why = unexplained.pop(key, "") if key != "called" or isinstance(value, dict) else ""
            yield f"      - {_entry(check)}" + (f"  # {why}" if why else "")
    if draft.workbook:
        yield from ("", f"  - {_flow(draft.workbook)}")


def _context_lines(context: ContextDraft) -> Iterator[Text]:
    yield from (
        "",
        "# "
        + msg(
            "comment_on_context",
            "What the agent takes beside the user's text. Values are made up: write ones that it knows.",
        ),
    )
    if context.values != {}:
        yield f"context: {_flow(context.values)}"
    for path, kind in context.missing.items():
        setting: Any = "VALUE" if kind in ("str", "Any") else {"factory": "module:function"}
        for key in reversed(path.split(".") if path else ()):
            setting = {key: setting}
        yield (
            "# "
            + msg("comment_on_missing_context", "FILL IN, if the agent uses this {kind}:", kind=one_line(kind))
            + f"  context: {_flow(setting)}"
        )


def _entry(value: Any) -> str:
    return _flow(value)[1:-1] if isinstance(value, dict) and len(value) == 1 else _flow(value)


def _flow(value: Any) -> str:
    """YAML on one line, quoted only where it has to be."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in (*WORDS, *_OLD_YAML_FLAGS):
        return value
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return inline_yaml(value)
