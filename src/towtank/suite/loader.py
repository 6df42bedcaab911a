"""Loading a suite file as a Suite."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, unknown_name
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Text, msg
from towtank.core.settings.limits import Limits
from towtank.core.settings.models import SystemPrompt
from towtank.core.settings.variables import Reference, filled_text
from towtank.core.shape import (
    LocatedDict,
    LocatedList,
    build,
    build_fields,
    builder,
    line_of_key,
    lines_of,
    written_fields,
)
from towtank.core.suite import Case, Check, Suite
from towtank.core.values import show
from towtank.files.documents import DOCUMENT_SUFFIXES, each_entry, located_items, read_document
from towtank.files.reading import read_text
from towtank.intercept.environment import OfflineEnvironment
from towtank.runtime.garbage_collection import collector_paused
from towtank.runtime.imports import find_file, import_module, short_path
from towtank.suite.cases import NO_CASES, assign_ids, each_phrasing, note_unread_results, require_runnable
from towtank.suite.tables.settings import TableSettings

_NOT_SETTINGS = re.compile(r"description|cases|expect|rules|stubs|tools/[^/]*/result")
# Other text is filled in where it is used: it may name what only a run provides, such as ${PORT}, or a key that a
# replay does without. Numbers, flags and choices are always filled in as they are read.
_NEEDED_TO_LOAD = lazy_pattern(
    r"(plugins|variants|gates?|today|columns|encoding|sheet)(/.*)?|gateway/host|state/at|tools/[^/]*/at"
    r"|(judge|embeddings)/api"
    r"|(agent|agents/[^/]*)(/(python|factory|tool)(/target)?|/(factory|http|grpc)/method|/a2a/version)?"
)
_LIMITS = frozenset(written_fields(Limits))


def load_suite(path: str | Path) -> Suite:
    """Raises InputError, with file and line, for a suite that could not run as it is written."""
    return _load(path, ())


def load_without_cases(path: str | Path, *, ignoring: Collection[str] = ()) -> Suite:
    """For a command that brings its own cases. The file needs none; any that it has are not read, nor is `ignoring`."""
    return _load(path, {"cases", *written_fields(TableSettings), *ignoring})


def _load(path: str | Path, ignored: Collection[str]) -> Suite:
    file, folder = short_path(path), Path(path).absolute().parent
    with collector_paused():
        document = read_document(Path(path), file)
    _require_mapping(document, file)
    folder = _take_folder(document, folder, file)
    for key in ignored:
        _take(document, key, file)
    with _variables_of(folder):
        document = _marked(document, "", Source(file, 1))
        _import_plugins(document, folder, file)
        return _build(document, folder, file, with_cases="cases" not in ignored)


def _take(document: Any, key: str, file: str) -> tuple[Any, Source]:
    """Removes a key, and gives its value and where it was written."""
    if key not in document:
        return None, Source(file, 1)
    line = document.lines.pop(list(document).index(key))
    return document.pop(key), Source(file, line)


def _build(document: dict[str, Any], folder: Path, file: str, *, with_cases: bool) -> Suite:
    with collector_paused():
        cases, source = _take(document, "cases", file)
        settings = _take_table_settings(document, cases, file)
        rules = _take_rules(document, folder, file)
        # The nearest valid key may be one that the loader takes for itself.
        _require_keys(document, ["folder", *written_fields(TableSettings), *written_fields(Suite)], file)
        suite = build_fields(Suite, document, file, 1, "suite", folder=folder)
        suite.expect += rules
        settings.has_judge = suite.judge is not None
        suite.cases = _cases(cases, folder, settings, source) if with_cases else ()
        for stub in (*suite.stubs, *(stub for case in suite.cases for stub in case.stubs)):
            stub.folder = folder
        for variant in suite.variants:
            for prompt in variant.system_prompt:
                _read_prompt(prompt, folder)
        assign_ids(suite.cases)
        require_runnable(suite)
        note_unread_results(suite)
    return suite


def _read_prompt(prompt: SystemPrompt, folder: Path) -> None:
    def text_of(name: str) -> str:
        path = find_file(name, folder, prompt.source)
        text = read_text(path, short_path(path))
        if not text.strip():
            problem = msg("prompt_file_empty", '"{file}" is empty. Write the prompt in it.', file=name)
            raise InputError(problem, prompt.source)
        return text

    prompt.text = text_of(prompt.file)
    if prompt.replacing:
        prompt.replaced_text = text_of(prompt.replacing).strip()


@contextlib.contextmanager
def _variables_of(folder: Path) -> Iterator[None]:
    """Only while the file is read, so that collecting a suite leaves a project's other tests as they were."""
    environment = OfflineEnvironment()
    try:
        environment.load_dotenv(folder)
        yield
    finally:
        environment.restore()


def _require_mapping(document: Any, file: str) -> None:
    if document is None:
        empty = msg("suite_empty", 'the file is empty, so nothing would run. Add "agent" and "cases".')
        raise InputError(empty, Source(file))
    if not isinstance(document, dict):
        found: Text = show(document, 60)
        remedy = msg("write_each_key", ' Write each key as "key: value".')
        if isinstance(document, list):
            found, remedy = msg("kind_list", "a list"), msg("put_under_cases", ' Put the list under "cases".')
        problem = msg(
            "suite_not_mapping",
            'a suite is a mapping with keys such as "agent" and "cases", but this is {found}.',
            found=found,
        )
        raise InputError(problem + remedy, Source(file, 1))


def _take_folder(document: Any, own: Path, file: str) -> Path:
    """`folder` is read first, since every other path and module resolves from it."""
    if "folder" not in document:
        return own
    written, source = _take(document, "folder", file)
    with _variables_of(own):
        name = filled_text(build(str, written, source, "folder"), source)
    folder = os.path.realpath(own / name)
    if not os.path.isdir(folder):
        problem = msg("suite_folder_missing", 'there is no folder "{name}" in {folder}.', name=name, folder=own)
        remedy = msg(
            "give_suite_folder",
            " Give the folder that the suite's paths and modules resolve from, relative to this file.",
        )
        raise InputError(problem + remedy, source)
    return Path(folder)


def _import_plugins(document: dict[str, Any], folder: Path, file: str) -> None:
    written, line = document.get("plugins", []), line_of_key(document, "plugins", 1)
    names = build(tuple[str, ...], written, Source(file, line), "plugins")
    for name, at in zip(names, lines_of(written if isinstance(written, list) else names, line), strict=True):
        import_module(name, folder, Source(file, at))


def _require_keys(document: dict[str, Any], valid: Collection[str], file: str) -> None:
    for key, line in zip(document, lines_of(document, 1), strict=True):
        if key not in valid:
            raise InputError(unknown_name(msg("noun_key", "key"), key, valid), Source(file, line))


def _take_rules(document: dict[str, Any], folder: Path, file: str) -> tuple[Check, ...]:
    if "rules" not in document:
        return ()
    from towtank.checks.rules.check import Rule
    from towtank.suite.common_rules import own_rules

    named: dict[str, Rule] = {}
    for entry, at in _written_rules(*_take(document, "rules", file), folder):
        for written in own_rules(entry, at):
            rule = build_fields(Rule, written, at.file, at.line, "rule")
            first = named.setdefault(rule.name, rule)
            if first is not rule:
                facts = {"name": rule.name, "place": first.source}
                problem = msg("duplicate_rule", 'the rule "{name}" is also at {place}.', **facts)
                raise InputError(problem + msg("rename_rule", " Give each its own name."), rule.source)
    return tuple(named.values())


def _written_rules(written: Any, source: Source, folder: Path) -> Iterator[tuple[Any, Source]]:
    """Those in the suite and in the files that it names, in order. A file that is named twice is read once."""
    read: set[str] = set()
    for entry, at in _rule_entries(written, source):
        if not isinstance(entry, str):
            yield entry, at
        elif not entry.lower().endswith(DOCUMENT_SUFFIXES):
            problem = msg("rule_file_kind", 'rules cannot be read from "{name}". ', name=entry)
            remedy = msg("name_a_rule_file", "Name a YAML or JSON file, or write a rule with name, when and then.")
            raise InputError(problem + remedy, at)
        else:
            path = find_file(entry, folder, at)
            if os.path.realpath(path) not in read:
                read.add(os.path.realpath(path))
                yield from _rules_in(path)


def _rules_in(path: Path) -> Iterator[tuple[Any, Source]]:
    """The file holds a list of rules, bare or under `rules`."""
    file = short_path(path)
    written, source = read_document(path, file), Source(file, 1)
    if isinstance(written, dict) and "rules" in written:
        _require_keys(written, ["rules"], file)
        written, source = _take(written, "rules", file)
    for entry, at in _rule_entries(written or None, source):
        if isinstance(entry, str) and entry.lower().endswith(DOCUMENT_SUFFIXES):
            problem = msg("rule_file_nested", "a file of rules cannot name another.")
            raise InputError(problem + msg("list_both_rule_files", ' List both under the suite\'s "rules".'), at)
        yield entry, at


def _rule_entries(written: Any, source: Source) -> list[tuple[Any, Source]]:
    if written is None:
        raise InputError(msg("no_rules", "there are no rules here. List at least one, each with a name."), source)
    return located_items(written, source)


def _take_table_settings(document: Any, cases: Any, file: str) -> TableSettings:
    """They are spent once the cases are read, so a Suite does not keep them."""
    written = LocatedDict()
    written.lines = []
    for key in [key for key in document if key in written_fields(TableSettings)]:
        written[key], source = _take(document, key, file)
        written.lines.append(source.line)
        if not isinstance(cases, str) and not (isinstance(cases, list) and any(map(_names_file, cases))):
            problem = msg("no_case_file", '"{key}" applies to a file of cases, but "cases" names none.', key=key)
            raise InputError(problem, source)
    return build_fields(TableSettings, written, file, 1, "suite")


def _names_file(entry: Any) -> bool:
    from towtank.suite.case_files import CASE_FILE_SUFFIXES

    return isinstance(entry, str) and entry.lower().endswith(CASE_FILE_SUFFIXES)


def _cases(written: Any, folder: Path, settings: TableSettings, source: Source) -> tuple[Case, ...]:
    if written is None or written == []:
        raise InputError(NO_CASES + msg("list_a_case", ' List at least one under "cases".'), source)
    cases: list[Case] = []
    for entry, at in each_entry(written, source):
        if isinstance(entry, str) and (entry is written or _names_file(entry)):
            from towtank.suite.case_files import written_cases

            for item, place in written_cases(filled_text(entry, at), folder, settings, at):
                _add_case(cases, item, place)
        else:
            _add_case(cases, entry, at)
    return tuple(cases)


def _add_case(cases: list[Case], written: Any, source: Source) -> None:
    if isinstance(written, dict):
        for key in written:
            if key in _LIMITS and isinstance(written[key], str) and "${" in written[key]:
                written[key] = Reference(written[key])
    case = builder(Case)(written, source.file, source.line, "case", {})
    case.rows = getattr(written, "rows", None)  # Only a `TableCase` has them.
    if case.phrasings:
        cases += each_phrasing(case)
    else:
        cases.append(case)


def _marked(value: Any, path: str, source: Source) -> Any:
    """Marks each `${NAME}` in the settings as a variable. A copy, since an alias may share a value with a case."""
    if _NOT_SETTINGS.fullmatch(path):
        return value
    if isinstance(value, str) and "${" in value:
        return filled_text(value, source) if _NEEDED_TO_LOAD.fullmatch(path) else Reference(value)
    if not isinstance(value, dict | list):
        return value
    lines = list(lines_of(value, source.line))
    pairs: list[tuple[Any, Any]] = list(value.items() if isinstance(value, dict) else enumerate(value))
    inner = {
        key: _marked(item, f"{path}/{str(key).replace('/', '_')}".removeprefix("/"), Source(source.file, line))
        for (key, item), line in zip(pairs, lines, strict=True)
    }
    copy: Any = LocatedDict(inner) if isinstance(value, dict) else LocatedList(inner.values())
    copy.lines = lines
    return copy
