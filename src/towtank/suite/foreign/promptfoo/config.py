"""A promptfoo config: where its tests are, and what its defaults, scenarios and lists of variables make of them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg, sentence_of
from towtank.core.values import plain
from towtank.files.documents import LINE_SUFFIXES, located_items, located_lines, read_document
from towtank.files.sheets import workbook_sheets
from towtank.files.tables import TABLE_SUFFIXES, read_table
from towtank.runtime.imports import short_path
from towtank.suite.foreign.drafts import Draft, Test, Untranslatable, listed, mapping_at
from towtank.suite.foreign.promptfoo.cases import Translation
from towtank.suite.foreign.promptfoo.prompts import Prompt, prompts_in
from towtank.suite.foreign.promptfoo.references import FILE, Pointers, files_at, is_reference, loaded
from towtank.suite.foreign.promptfoo.sheets import is_row, row_as_test

Rows = Iterator[tuple[Any, Source]]
_MOST_COMBINATIONS = 10_000
_MERGED = ("vars", "options", "metadata")


class Config:
    """A config file, or the empty one that stands behind a file of tests alone."""

    def __init__(self, document: dict[str, Any], path: Path, text: str | None) -> None:
        self._document, self._text = document, text
        self._folder, self._source = path.parent, Source(short_path(path), 1)
        self._pointers = Pointers(document, self._folder)
        self._prompts: list[Prompt] = [] if text else prompts_in(document.get("prompts"), self._folder)
        self._defaults = self._test(document.get("defaultTest"), self._source)
        if document.get("extensions"):
            # Their hooks may change any test, and any result.
            self._defaults["extensions"] = plain(document["extensions"])

    def written_tests(self) -> Rows:
        document = self._document
        if document.get("redteam"):
            notify(msg("redteam_left", '"redteam" holds no tests, and is left out. See: towtank pack'), self._source)
        yield from self._entries(document.get("tests"), self._source)
        for scenario, source in self._entries(document.get("scenarios"), self._source):
            if isinstance(scenario, Draft):
                yield scenario, source
            else:
                yield from self._scenario(mapping_at(scenario, source), source)
        if not (document.get("tests") or document.get("scenarios") or document.get("redteam")):
            yield {}, self._source  # promptfoo runs each prompt once.

    def translate(self, rows: Iterable[tuple[Any, Source]]) -> Iterator[Test]:
        noted: set[str] = set()
        for written, source in rows:
            if isinstance(written, Draft):
                yield [written]
                continue
            test = _merged(self._defaults, self._test(written, source))
            prompts: list[Prompt | None] = [*self._prompts] or [None]
            for variables in self._combinations(test, source):
                each = test | {"vars": variables}
                yield [Translation(each, self._folder, source, noted).draft(prompt, self._text) for prompt in prompts]

    def _scenario(self, scenario: dict[str, Any], source: Source) -> Rows:
        tests = list(self._entries(scenario.get("tests") or [{}], source))
        for settings, at in self._entries(scenario.get("config") or [{}], source):
            for test, place in tests:
                if isinstance(settings, Draft) or isinstance(test, Draft):
                    yield settings if isinstance(settings, Draft) else test, place
                else:
                    yield _merged(self._test(settings, at), self._test(test, place)), place

    def _entries(self, written: Any, source: Source, within: tuple[Path, ...] = ()) -> Rows:
        """Those of a list that mixes them with paths. Tests that code or a server would give stand as one `Draft`."""
        for entry, at in located_items(written or [], source):
            reference = entry.get("path", entry.get("$ref")) if isinstance(entry, dict) else entry
            if not isinstance(reference, str) or (isinstance(entry, dict) and "#" in reference and "$ref" in entry):
                yield entry, at
                continue
            name, _, sheet = reference.partition("#")
            try:
                paths = files_at(name, self._folder)
            except Untranslatable as error:
                draft = Draft(at, {"trace": [{"role": "user", "content": reference}]})
                draft.leave("tests", reference, sentence_of(error))
                yield draft, at
                continue
            for path in paths:
                if path.resolve() in within:
                    raise InputError(msg("tests_include_themselves", "this file of tests includes itself."), at)
                yield from self._file(path, sheet, (*within, path.resolve()))

    def _file(self, path: Path, sheet: str, within: tuple[Path, ...]) -> Rows:
        file, suffix = short_path(path), path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            chosen = _sheet_name(path, file, sheet) if suffix.startswith(".xls") else None
            rows = read_table(path, file, lambda header: header.startswith("__"), sheet=chosen)
            yield from ((row_as_test(row.cells), row.source) for row in rows)
        elif suffix in LINE_SUFFIXES:
            yield from located_lines(path, file)
        else:
            yield from self._entries(read_document(path, file), Source(file, 1), within)

    def _test(self, written: Any, source: Source) -> dict[str, Any]:
        """With each key of its own shape, and the files that stand for whole keys read."""
        test = dict(mapping_at(self._pointers.resolved(_included(plain(written), self._folder, source)), source))
        if is_row(test):
            test = row_as_test(test)
        if isinstance(test.get("vars"), str | list):
            names = [FILE + str(name).removeprefix(FILE) for name in listed(test["vars"])]
            # Unlike other paths, these start from the file that holds the test.
            parts = [part for name in names for part in listed(_included(name, Path(source.file).parent, source))]
            test["vars"] = {key: value for part in parts for key, value in mapping_at(part, source).items()}
        # A file or a `$ref` may stand for several assertions.
        groups = [listed(_included(entry, self._folder, source)) for entry in listed(test.get("assert"))]
        test["assert"] = [assertion for group in groups for assertion in group]
        return test | {key: mapping_at(test.get(key), source) for key in _MERGED}

    def _combinations(self, test: dict[str, Any], source: Source) -> Iterator[dict[str, Any]]:
        variables = test["vars"]
        if test["options"].get("disableVarExpansion"):
            return iter([variables])
        choices = [self._choices(value) for value in variables.values()]
        if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
            said = msg(
                "too_many_combinations", "its lists make over {most:,} tests. Split it.", most=_MOST_COMBINATIONS
            )
            raise InputError(said, source)
        return (dict(zip(variables, values, strict=True)) for values in itertools.product(*choices))

    def _choices(self, value: Any) -> list[Any]:
        if isinstance(value, list) and value and isinstance(value[0], str):
            return value
        if is_reference(value) and "*" in value:
            try:
                return [FILE + str(path.absolute()) for path in files_at(value, self._folder)]
            except (Untranslatable, InputError):
                return [value]  # It is named when the variable is loaded.
        return [value]


def _included(value: Any, folder: Path, source: Source) -> Any:
    try:
        return loaded(value, folder)
    except Untranslatable as error:
        raise InputError(msg("import_part_left", "{part}: {why}", part=value, why=error), source) from None


def _merged(under: dict[str, Any], test: dict[str, Any]) -> dict[str, Any]:
    inherited = [] if test["options"].get("disableDefaultAsserts") else under["assert"]
    return under | test | {key: under[key] | test[key] for key in _MERGED} | {"assert": [*inherited, *test["assert"]]}


def _sheet_name(path: Path, file: str, sheet: str) -> str:
    """A sheet is given by its name or its number from 1, and is by default the first."""
    names = [name for name, _, _ in workbook_sheets(path, file, None)]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    return by_number.get(sheet or "1", sheet)
