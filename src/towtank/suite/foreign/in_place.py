"""Another tool's file under a suite's `cases`, translated each time that the suite is loaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from towtank.core.errors import Source, notify
from towtank.core.sentences import msg_count
from towtank.files.tables import header_key
from towtank.suite.foreign.drafts import Test
from towtank.suite.foreign.recognition import Rows, Tool, is_telling, tests_in_mapping, tests_in_rows, tool_of_rows

Cases = Iterator[tuple[Any, Source]]
_SHARED_COLUMNS = (None, "input", "id", "description", "context", "turns", "expected_tools")
"""Those of towtank's own that the other tools' tables have too."""
_SHARED_KEYS = (None, "description", "threshold")
"""The same for their lists of tests. Beside `input`, an `assert` is a slip for `expect`."""


class InPlace(NamedTuple):
    """A file of cases that may be another tool's."""

    path: Path
    file: str
    mapped: Mapping[str, str | None]
    """The suite's `columns`."""
    column_of: Callable[[str], str | None]
    """Which of towtank's own columns a header stands for."""
    has_judge: bool

    def tool(self, first_rows: Sequence[Any]) -> Tool | None:
        """A table with a column that only towtank reads is towtank's, whose reader refuses what it would drop."""
        rows = list(map(self._kept, first_rows))
        tool = tool_of_rows(rows)
        if tool is None or any(self.column_of(header) not in (None, "input") for header in self.mapped):
            return None
        headers = {header for row in rows if isinstance(row, dict) for header in row if not is_telling(header)}
        shared = _SHARED_COLUMNS if headers.isdisjoint(("vars", "assert", "inputs")) else _SHARED_KEYS
        return tool if all(self.column_of(header) in shared for header in headers) else None

    def cases_in_rows(self, tool: Tool, rows: Rows) -> Cases:
        kept = ((self._kept(row), source) for row, source in rows)
        return self._written(tests_in_rows(tool, kept, self.path, self._text, self.has_judge))

    def cases_in_mapping(self, document: Any) -> Cases | None:
        tests = tests_in_mapping(document, self.path, self.file, self._text)
        return None if tests is None else self._written(tests)

    @property
    def _text(self) -> str | None:
        return next((header for header in self.mapped if self.column_of(header) == "input"), None)

    def _kept(self, row: Any) -> Any:
        left_out = {header_key(header) for header, column in self.mapped.items() if column is None}
        if not (left_out and isinstance(row, dict)):
            return row
        return {header: cell for header, cell in row.items() if header_key(header) not in left_out}

    def _written(self, tests: Iterable[Test]) -> Cases:
        held = []
        for test in tests:
            for draft in test:
                if draft.untranslated:
                    held.append(draft)
                yield draft.written(), draft.source
        if held:
            said = msg_count(
                "cases_untranslated",
                "{count} case cannot pass, since a part is not translated. {first}",
                "{count} cases cannot pass, since parts are not translated. The first is {first}",
                count=len(held),
                first=held[0].untranslated[0],
            )
            notify(said, held[0].source)
