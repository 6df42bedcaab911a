"""`import`: another tool's tests, written as a suite."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from towtank.commands.agents import is_suite_file, require_agent, url_may_hold_secret
from towtank.commands.emit import check_emit_path, emit_suite
from towtank.commands.mine.suite_file import NO_AGENT
from towtank.core.agent import AgentSpec
from towtank.core.check_lists import every_check
from towtank.core.errors import InputError, Source
from towtank.core.sentences import Sentence, msg
from towtank.core.shape import build
from towtank.core.suite import Case, Suite
from towtank.files.documents import DOCUMENT_SUFFIXES, LINE_SUFFIXES, located_items, located_lines, read_document
from towtank.files.tables import TABLE_SUFFIXES, header_key, read_table
from towtank.runtime.imports import short_path
from towtank.suite.cases import assign_ids
from towtank.suite.foreign.drafts import Test
from towtank.suite.foreign.recognition import Tool, is_telling, tests_in_mapping, tests_in_rows, tool_of_rows
from towtank.suite.loader import load_without_cases

_STARTS_A_GOLDEN = ("input", "scenario")


class Imported(NamedTuple):
    """The result of importing one file."""

    tests: int
    """In the file, before each became a case for every prompt."""
    cases: list[Case]
    untranslated: list[tuple[str, Sentence]]
    """A case's id and a reason, for each part that was left."""
    lacks_judge: bool


def import_tests(path: Path, target: Path, agent: str | None, text: str | None) -> Imported:
    """`text` names the variable or key that holds the user's text."""
    setting = _setting(agent, target)
    check_emit_path(setting, target)
    tests = list(_tests_in(path, text))
    if not tests:
        raise InputError(msg("import_no_tests", "there are no tests in this file."), Source(short_path(path)))
    drafts = [draft for test in tests for draft in test]
    cases = [build(Case, draft.written(), draft.source) for draft in drafts]
    assign_ids(cases)
    note = msg("imported_from", "Imported from {file}.", file=path.name)
    emit_suite(setting, cases, target, str(note), real_writes=not setting.hold_writes)
    untranslated = [(case.id, why) for case, draft in zip(cases, drafts, strict=True) for why in draft.untranslated]
    needs_judge = any(check.key == "judge" for check in every_check((), cases))
    return Imported(len(tests), cases, untranslated, lacks_judge=needs_judge and setting.judge is None)


def _setting(agent: str | None, target: Path) -> Suite:
    if agent is None:
        return Suite(agent=build(AgentSpec, NO_AGENT), folder=target.absolute().parent)
    if "://" in agent:
        if url_may_hold_secret(agent):
            problem = msg(
                "import_url_secret", "this URL may hold a secret. Name it in a suite, and give that to --agent."
            )
            raise InputError(problem)
        return Suite(agent=build(AgentSpec, {"http": {"url": agent}}))
    if is_suite_file(agent):
        return require_agent(load_without_cases(agent), agent)
    return Suite(agent=build(AgentSpec, agent))


def _tests_in(path: Path, text: str | None) -> Iterator[Test]:
    file, suffix = short_path(path), path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        table = read_table(path, file, lambda name: is_telling(name) or header_key(name) in _STARTS_A_GOLDEN)
        rows: list[tuple[Any, Source]] = [(row.cells, row.source) for row in table]
    elif suffix in LINE_SUFFIXES:
        rows = list(located_lines(path, file))
    elif suffix in DOCUMENT_SUFFIXES:
        document = read_document(path, file)
        if tests := tests_in_mapping(document, path, file, text):
            return tests
        rows = located_items(document or [], Source(file, 1))
    else:
        problem = msg(
            "import_file_kind",
            "only YAML, JSON, JSON Lines, CSV and XLSX are imported. Save a config that is code as YAML or JSON.",
        )
        raise InputError(problem, Source(file))
    if not rows:
        return iter(())
    values = [row for row, _ in rows]
    keys = {header_key(key) for row in values if isinstance(row, dict) for key in row}
    tool = tool_of_rows(values) or _tool_without_checks(keys, text)
    if tool is None:
        problem = msg("import_tool_unknown", "this is not a file of promptfoo, DeepEval or pydantic-evals.")
        remedy = msg(
            "import_other_ways",
            " If it holds only promptfoo's variables, import their config, or name the input with --text.",
        )
        raise InputError(problem + remedy, Source(file))
    return tests_in_rows(tool, rows, path, text)


def _tool_without_checks(keys: set[str], text: str | None) -> Tool | None:
    """Rows that expect nothing have no column that tells their tool."""
    if "instruction" in keys:
        return None  # Alpaca's rows also have an `input`.
    if not keys.isdisjoint(_STARTS_A_GOLDEN):
        return "DeepEval"
    return "promptfoo" if text else None
