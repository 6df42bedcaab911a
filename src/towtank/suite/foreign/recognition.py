"""Tells which tool a file of tests is from, by its keys alone, and hands it to that tool's translator."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from towtank.core.errors import Source
from towtank.files.documents import located_items
from towtank.files.tables import header_key
from towtank.suite.foreign.drafts import Test, listed, name_apart

Tool = Literal["promptfoo", "DeepEval", "pydantic-evals"]
Rows = Iterable[tuple[Any, Source]]
ROWS_SNIFFED = 50
_OF_SHEETS = ("__expected", "__description", "__provideroutput", "__metadata", "__prefix", "__suffix", "__threshold")
_OF_GOLDENS = frozenset({"expectedoutput", "expectedoutcome", "userdescription"})
"""These tell goldens from towtank's own tables, which also have `input`, `context` and `expected_tools`."""


def is_telling(header: str) -> bool:
    """Whether only another tool's tables have this column."""
    return header.lower().startswith(_OF_SHEETS) or header_key(header) in _OF_GOLDENS


def tool_of_rows(rows: Sequence[Any]) -> Tool | None:
    mappings = [row for row in rows if isinstance(row, dict)]
    keys = {key for row in mappings for key in row}
    if any(key.lower().startswith(_OF_SHEETS) for key in keys):
        return "promptfoo"
    if any(isinstance(row.get(key), dict | list) for row in mappings for key in ("vars", "assert")):
        return "promptfoo"
    if "inputs" in keys and "input" not in keys:
        return "pydantic-evals"
    if any(map(is_telling, keys)) or any(map(_expects_tool_by_name, mappings)):
        return "DeepEval"
    return None


def _expects_tool_by_name(row: dict[str, Any]) -> bool:
    tools = row.get("expected_tools") or row.get("expectedTools")
    if isinstance(tools, str):
        return tools.replace(" ", "").startswith('[{"name"')
    return any(isinstance(tool, dict) and "name" in tool for tool in listed(tools))


def tests_in_rows(tool: Tool, rows: Rows, path: Path, text: str | None, has_judge: bool = True) -> Iterator[Test]:
    """`text` names the variable or key that holds the user's text."""
    if tool == "promptfoo":
        from towtank.suite.foreign.promptfoo.config import Config

        tests = Config({}, path, text).translate(rows)
    elif tool == "DeepEval":
        from towtank.suite.foreign.deepeval import golden_tests

        tests = golden_tests(rows, text, has_judge)
    else:
        from towtank.suite.foreign.pydantic_evals import dataset_tests

        tests = dataset_tests(rows, [], text)
    return name_apart(tests)


def tests_in_mapping(document: Any, path: Path, file: str, text: str | None) -> Iterator[Test] | None:
    """For a file with settings around its tests. None for any other."""
    if not isinstance(document, dict):
        return None
    source = Source(file, 1)
    if not document.keys().isdisjoint(("tests", "scenarios", "prompts", "providers", "targets", "redteam")):
        from towtank.suite.foreign.promptfoo.config import Config

        config = Config(document, path, text)
        return name_apart(config.translate(config.written_tests()))
    if tool_of_rows(listed(document.get("cases"))[:ROWS_SNIFFED]) == "pydantic-evals":
        from towtank.suite.foreign.pydantic_evals import dataset_tests, note_report_evaluators

        note_report_evaluators(document, source)
        rows = located_items(document["cases"], source)
        return name_apart(dataset_tests(rows, listed(document.get("evaluators")), text))
    if isinstance(document.get("goldens"), list):
        return tests_in_rows("DeepEval", located_items(document["goldens"], source), path, text)
    return None
