"""Adding, changing and removing one case in the text of a suite, or of a YAML or JSON file of cases."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.values import is_same, plain
from towtank.files.documents import is_json
from towtank.files.editing import TextFile
from towtank.files.json import read_json
from towtank.files.outline import Entry, Node, column_of, line_of, outline
from towtank.files.reading import with_line_feeds
from towtank.files.rewriting import indented, rewritten
from towtank.files.yaml import read_yaml


def append_case(path: Path, case: dict[str, Any]) -> None:
    """Saves the file with this case after its others. It is not loaded, so the case must be sound and redacted."""
    stored = TextFile.read(path, path.name)
    stored.save(CaseList(stored.text, path.name).with_added(case).text)


@dataclass(frozen=True)
class CaseList:
    """A file's text, seen as its list of cases. Each change gives a new one, or is refused if it would do more."""

    text: str
    file: str

    @functools.cached_property
    def document(self) -> Any:
        read = read_json if self._is_json else read_yaml
        return plain(read(self.text, self.file))

    @property
    def cases(self) -> list[Any]:
        """As they are written, so the name of a file of cases is one of them."""
        written = self.document.get("cases") if isinstance(self.document, dict) else self.document
        if written is None:
            return []
        return written if isinstance(written, list) else [written]

    def at_line(self, line: int) -> list[int]:
        """The indexes of the cases that start there."""
        return [index for index in range(len(self._entries)) if self.first_line(index) == line]

    def find(self, text: str, near: int) -> int | None:
        """The case that is written just so. Others may have been added or removed before it."""
        alike = [index for index in range(len(self._entries)) if self.text_of(index) == text]
        return min(alike, key=lambda index: abs(index - near), default=None)

    def first_line(self, index: int) -> int:
        return line_of(self.text, self._entries[index].value.start)

    def text_of(self, index: int) -> str:
        """Without its dash and the indentation that all of its lines share."""
        entry = self._entries[index]
        written = self.text[entry.value.start : entry.end]
        return re.sub(rf"\n {{0,{self._margin(entry)}}}", "\n", written)

    def path_at(self, index: int, line: int) -> list[str | int]:
        """The keys, inside the case, of what starts this line of the file."""
        before = "".join(each + "\n" for each in self.text.split("\n")[: line - 1])
        rest = self.text[len(before) :]
        return list(self._entries[index].value.path_to(len(self.text) - len(rest.lstrip(" \t-"))))

    def with_text(self, index: int, text: str) -> "CaseList":
        """Errors have the lines of the whole file."""
        if text == self.text_of(index):
            return self
        entry = self._entries[index]
        written = indented(with_line_feeds(text).rstrip(), self._margin(entry))
        edited = CaseList(self.text[: entry.value.start] + written + self.text[entry.end :], self.file)
        cases = edited.cases
        if len(cases) != len(self.cases) or not isinstance(cases[index], dict):
            reason = msg("edit_not_one_case", 'write one case here, with keys such as "input" and "expect".')
            raise InputError(reason, Source(self.file, self.first_line(index)))
        edited._require(self._document_with(_replaced(self.cases, index, cases[index])))
        return edited

    def with_value(self, index: int, case: dict[str, Any]) -> "CaseList":
        return self._with_cases(_replaced(self.cases, index, case))

    def with_added(self, case: dict[str, Any]) -> "CaseList":
        if isinstance(self.document, dict) and isinstance(self.document.get("cases"), dict):
            reason = msg("cases_not_a_list", '"cases" holds one case and no list. Put a dash before that case first.')
            raise InputError(reason, Source(self.file, self.first_line(0)))
        return self._with_cases([*self.cases, case])

    def without(self, index: int) -> "CaseList":
        return self._with_cases([*self.cases[:index], *self.cases[index + 1 :]])

    @property
    def _is_json(self) -> bool:
        return is_json(Path(self.file))

    @functools.cached_property
    def _root(self) -> Node:
        if not (self.document and isinstance(self.document, dict | list)):
            raise InputError(msg("edit_no_cases", "this file holds no suite and no list of cases."), Source(self.file))
        return outline(self.text, self.file, is_json=self._is_json)

    @functools.cached_property
    def _entries(self) -> list[Entry]:
        if isinstance(self.document, list):
            return self._root.entries
        listed = self._root.child("cases")
        if listed is None:
            return []
        return [listed] if isinstance(self.document["cases"], dict) else listed.value.entries

    def _margin(self, entry: Entry) -> int:
        node = entry.value
        if node.is_block and node.entries:
            return column_of(self.text, node.entries[0].start)
        later_lines = re.findall(r"\n( *)(?=.)", self.text[node.start : node.end])
        return min(map(len, later_lines), default=column_of(self.text, node.start))

    def _document_with(self, cases: list[Any]) -> Any:
        if not isinstance(self.document, dict):
            return cases
        is_alone = isinstance(self.document.get("cases"), dict) and len(cases) == 1
        return self.document | {"cases": cases[0] if is_alone else cases}

    def _with_cases(self, cases: list[Any]) -> "CaseList":
        wanted = self._document_with(cases)
        if not all(cases):
            raise InputError(msg("edit_empty_case", "a case cannot be empty."), Source(self.file))
        edited = CaseList(rewritten(self.text, self._root, self.document, wanted, is_json=self._is_json), self.file)
        try:
            edited._require(wanted)
        except InputError:
            raise self._would_do_more() from None
        return edited

    def _require(self, wanted: Any) -> None:
        if not is_same(self.document, wanted):
            raise self._would_do_more()

    def _would_do_more(self) -> InputError:
        reason = msg(
            "edit_reaches_further",
            "this change cannot be made to this case alone, as when it shares a value with others through an anchor "
            "(& and *). Edit the whole file instead.",
        )
        return InputError(reason, Source(self.file))


def _replaced(items: list[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index + 1 :]]
