"""The workbook that `init --xlsx` writes for testers to fill in, with the agent's tools to choose from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from towtank.core.sentences import Sentence, Text, msg
from towtank.core.suite import LEVEL_WEIGHTS
from towtank.core.values import show
from towtank.files.workbooks import Cell, writing_workbook

CASES_SHEET = msg("sheet_cases", "Cases")
_ROWS_DRAWN, _ROWS_OFFERED = 20, 5000
_YES = msg("template_yes", "yes")
_NO = msg("template_no", "no")
_EXAMPLE = msg("template_skipped_example", "no (an example)")
_SEVERAL = msg("template_hint_several", "For several, put each on a line of its own.")
# Each heading must be a name of its column in every language.
_COLUMNS: dict[str, tuple[Sentence, int, Text]] = {
    "id": (msg("sheet_id", "ID"), 11, msg("template_hint_id", "For a conversation, merge this cell over its turns.")),
    "title": (msg("sheet_title", "Title"), 22, ""),
    "priority": (msg("template_priority", "Priority"), 9, ""),
    "enabled": (msg("template_enabled", "Enabled"), 15, msg("template_hint_enabled", "Empty means yes.")),
    "precondition": (msg("template_precondition", "Precondition"), 18, ""),
    "turn": (msg("template_turn", "Turn"), 7, msg("template_hint_turn", "Only for a conversation: 1, 2, 3.")),
    "input": (msg("sheet_input", "Input"), 30, msg("template_hint_input", "What the user says.")),
    "tools": (msg("template_tools", "Expected tools"), 22, _SEVERAL),
    "params": (msg("template_params", "Expected params"), 24, msg("template_hint_params", "name=value, for each.")),
    "not_tools": (msg("template_forbidden_tools", "Forbidden tools"), 20, _SEVERAL),
    "contains": (msg("template_contains", "Should contain"), 18, _SEVERAL),
    "not_contains": (msg("template_not_contains", "Should not contain"), 20, _SEVERAL),
    "result": (
        msg("template_result", "Expected result"),
        28,
        msg("template_hint_result", "In your own words. The suite's judge decides, or else a person does."),
    ),
    "known": (
        msg("template_known_failure", "Known failure"),
        16,
        msg("template_hint_known", "Why the case fails for now, such as the number of a bug."),
    ),
}


def write_template(path: Path, tools: Mapping[str, Mapping[str, Any]]) -> None:
    """`tools` has example arguments for each. The example rows are switched off, since no script answers them."""
    with writing_workbook(path) as book:
        cases = book.sheet(CASES_SHEET, [width for _, width, _ in _COLUMNS.values()], 1)
        cases.add([Cell(heading, "header") for heading, _, _ in _COLUMNS.values()])
        for example in _examples(tools):
            cases.add([Cell(example.get(column, "")) for column in _COLUMNS])
        for _ in range(_ROWS_DRAWN):
            cases.add([Cell("", "to fill")] * len(_COLUMNS))
        choices: dict[str, Any] = {"priority": list(LEVEL_WEIGHTS), "enabled": [_YES, _NO]}
        if tools:
            # On a sheet, since a list that is written into the rule holds only 255 characters.
            listed = book.sheet(msg("template_tools_sheet", "Tools"), (32, 70), 1)
            headings = msg("template_tool", "Tool"), msg("template_example_params", "Example arguments")
            listed.add([Cell(heading, "header") for heading in headings])
            for name, arguments in tools.items():
                listed.add([Cell(name), Cell(_written(arguments))])
            choices["tools"] = choices["not_tools"] = f"'{listed.title}'!$A$2:$A${listed.rows}"
        for place, (column, (_, _, hint)) in enumerate(_COLUMNS.items()):
            if hint or column in choices:
                cases.offer(place, 2, _ROWS_OFFERED, choices.get(column, ()), hint)


def _examples(tools: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Text]]:
    example: dict[str, Text] = {
        "id": "TC-001",
        "title": msg("template_example_title", "What the case tests"),
        "priority": "P0",
        "enabled": _EXAMPLE,
        "input": msg("template_example_input", "What the user says"),
        "contains": msg("template_example_contains", "a word\nanother word"),
        "not_contains": msg("template_example_forbidden", "maybe"),
    }
    for name, arguments in list(tools.items())[:1]:
        example |= {"tools": name, "params": _written(arguments)}
    conversation: dict[str, Text] = {
        "id": "TC-002",
        "title": msg("template_example_conversation", "A conversation of two turns"),
        "priority": "P1",
        "enabled": _EXAMPLE,
        "turn": "1",
        "input": msg("template_example_first", "What the user says first"),
    }
    ending: dict[str, Text] = {
        "turn": "2",
        "input": msg("template_example_next", "What the user says next"),
        "result": msg("template_example_result", "Remembers what was said, and does not ask again"),
    }
    return [example, conversation, ending]


def _written(arguments: Mapping[str, Any]) -> str:
    pairs = [f"{name}={value if isinstance(value, str) else show(value, 2000)}" for name, value in arguments.items()]
    return "\n".join(pairs)
