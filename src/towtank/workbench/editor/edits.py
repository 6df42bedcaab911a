"""Opening, trying and saving an edit. Each is a job, since it loads the suite."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError, Notice, Source
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.suite import Case, Suite
from towtank.core.values import is_same
from towtank.files.documents import DOCUMENT_SUFFIXES, read_document
from towtank.files.editing import TextFile, changed_elsewhere
from towtank.files.reading import as_if_saved, with_line_feeds
from towtank.intercept.environment import OfflineEnvironment
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.imports import short_path
from towtank.suite.editing import CaseList
from towtank.suite.loader import load_suite
from towtank.workbench.project import Project

_PLACEHOLDER = {"id": "new", "expect": [{"contains": "?"}]}
"""Makes room for a new case's text. Its list keeps it from being written in brackets."""


class Edit(msgspec.Struct):
    """An unsaved change. The page keeps it, and sends all of it each time."""

    suite: str
    file: str
    """Where the case is written: the suite, or one of its files of cases."""
    kind: Literal["case", "new", "file"]
    """A case that exists, one to add, or the whole file."""
    index: int = 0
    original: str = ""
    """The text as it was opened. The rest of the file may change meanwhile, but this may not."""
    original_value: Any = None
    text: str | None = None
    value: dict[str, Any] | None = None
    """What the form has made of `text`."""


class Outcome(msgspec.Struct):
    """What the suite makes of an edit. It becomes the page's `Tried`."""

    text: str | None
    value: dict[str, Any] | None
    applied: bool = False
    """The edit could be put in the file, even if the suite then refuses it."""
    ids: list[str] = []
    """Of the cases that it stands for."""
    problem: InputError | None = None
    place: dict[str, Any] = {}
    """The problem's `row` in the text, and its `path` in the value."""
    notices: list[Sentence] = []
    saved: Edit | None = None
    """The same case or file, opened anew."""


def open_case(channel: Channel, project: Project, suite: str, id: str) -> Edit:
    case = find_case(load_suite(project.path(suite)), id)
    if case is None or case.source is None:
        raise InputError(msg("edit_no_such_case", 'the suite has no case "{id}".', id=id), Source(suite))
    file = project.relative(project.path(case.source.file))
    if file.lower().endswith(DOCUMENT_SUFFIXES):
        cases = CaseList(_read(project, suite, file).text, file)
        found = cases.at_line(case.source.line)
        if len(found) > 1:
            found = [index for index in found if _is_written_as(case, cases.cases[index])]
        if len(found) == 1 and isinstance(cases.cases[found[0]], dict):
            return _opened(suite, cases, found[0])
    reason = msg(
        "edit_case_elsewhere",
        "this case is in a table or a format that the workbench does not write. Edit it in its own program.",
    )
    raise InputError(reason, Source(file, case.source.line))


def open_file(project: Project, suite: str, file: str) -> Edit:
    text = _read(project, suite, file).text
    return Edit(suite, file, "file", original=text, text=text)


def find_case(suite: Suite, id: str) -> Case | None:
    return next((case for case in (*suite.cases, *suite.all_cases()) if case.id == id), None)


def try_edit(channel: Channel, project: Project, edit: Edit) -> Outcome:
    return _Attempt(project, edit).outcome()


def save_edit(channel: Channel, project: Project, edit: Edit) -> Outcome:
    """An edit with a problem is not saved."""
    attempt = _Attempt(project, edit)
    outcome = attempt.outcome()
    if outcome.problem:
        return outcome
    attempt.stored.save(attempt.edited.text)
    if edit.kind == "file":
        outcome.saved = open_file(project, edit.suite, edit.file)
    else:
        outcome.saved = _opened(edit.suite, attempt.edited, attempt.index)
    return outcome


def remove_case(channel: Channel, project: Project, edit: Edit) -> None:
    stored = _read(project, edit.suite, edit.file)
    cases = CaseList(stored.text, edit.file)
    index = _index_now(cases, edit)
    if len(cases.cases) == 1:
        reason = msg("edit_last_case", "this is the file's only case, and a file without cases cannot run.")
        raise InputError(reason, Source(edit.file))
    stored.save(cases.without(index).text)


class _Attempt:
    """An edit applied to the file as it is now, in memory."""

    def __init__(self, project: Project, edit: Edit) -> None:
        self._project, self._edit = project, edit
        self.stored = _read(project, edit.suite, edit.file)
        self.edited = CaseList(self.stored.text, edit.file)
        self.index = edit.index
        self._first_line = 1
        self._outcome = Outcome(edit.text, edit.value)

    def outcome(self) -> Outcome:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", Notice)
            try:
                self._apply()
                self._outcome.applied = True
                self._load()
            except InputError as error:
                self._outcome.problem, self._outcome.place = error, self._place_of(error.source)
        notices = dict.fromkeys(sentence_of(each.message) for each in warned if isinstance(each.message, Notice))
        self._outcome.notices = list(notices)
        return self._outcome

    def _apply(self) -> None:
        edit = self._edit
        if edit.kind == "file":
            if self.stored.text != edit.original:
                raise changed_elsewhere(edit.file)
            self.edited = CaseList(with_line_feeds(edit.text or ""), edit.file)
            return
        if edit.kind == "new":
            self.edited = self.edited.with_added(edit.value if edit.text is None and edit.value else _PLACEHOLDER)
            self.index = len(self.edited.cases) - 1
        else:
            self.index = _index_now(self.edited, edit)
        self._first_line = self.edited.first_line(self.index)
        if edit.text is not None:
            self.edited = self.edited.with_text(self.index, edit.text)
        if edit.value is not None:
            self.edited = self.edited.with_value(self.index, edit.value)
        self._outcome = Outcome(self.edited.text_of(self.index), self.edited.cases[self.index])

    def _load(self) -> None:
        path = self._project.path(self._edit.suite)
        with as_if_saved(self.stored.path, self.stored.encoded(self.edited.text)):
            suite = load_suite(path)
        self._require_no_new_secret(suite)
        own = (short_path(self.stored.path), self._first_line)
        self._outcome.ids = [case.id for case in suite.cases_to_run() if case.source == own]

    def _require_no_new_secret(self, suite: Suite) -> None:
        """Lines show a secret in a comment, and values show one that only the name of its field gives away."""
        with redactor_of(suite) as redactor:
            is_whole = self._edit.kind == "file"
            redactor.learn(self.edited.document if is_whole else self.edited.cases[self.index])
            before = set(self.stored.text.split("\n"))
            for number, line in enumerate(self.edited.text.split("\n"), 1):
                # A secret that the file has already is not written by this edit.
                if line not in before and redactor.replace(line, keep=self.stored.text.__contains__) != line:
                    reason = msg(
                        "edit_holds_secret",
                        "this looks like a password or a key, and a suite is committed. Take it out. "
                        "A setting can name a variable instead, as ${{NAME}}.",
                    )
                    raise InputError(reason, Source(self._edit.file, number))

    def _place_of(self, source: Source | None) -> dict[str, Any]:
        """Where an error is in the edited text, and in the form. Neither, if it is elsewhere."""
        if not (source and source.line) or self._project.relative(source.file) != self._edit.file:
            return {}
        row = source.line - self._first_line + 1
        if not 1 <= row <= (self._outcome.text or "").count("\n") + 1:
            return {}
        if self._edit.kind == "file" or self._outcome.value is None:
            return {"row": row}
        return {"row": row, "path": self.edited.path_at(self.index, source.line)}


@contextlib.contextmanager
def redactor_of(suite: Suite) -> Iterator[Redactor]:
    """It knows the secrets of the suite's `.env` too."""
    environment = OfflineEnvironment()
    try:
        environment.load_dotenv(suite.folder)
        yield Redactor(environment_secrets(), suite.recording.secrets)
    finally:
        environment.restore()


def _read(project: Project, suite: str, file: str) -> TextFile:
    if not file.lower().endswith(DOCUMENT_SUFFIXES):
        raise InputError(msg("edit_not_a_document", "only a YAML or JSON file can be edited here."), Source(file))
    encoding = None
    if file != suite:
        settings = read_document(project.path(suite), suite)
        encoding = settings.get("encoding") if isinstance(settings, dict) else None
    return TextFile.read(project.path(file), file, encoding)


def _opened(suite: str, cases: CaseList, index: int) -> Edit:
    text = cases.text_of(index)
    return Edit(suite, cases.file, "case", index, text, cases.cases[index], text)


def _index_now(cases: CaseList, edit: Edit) -> int:
    index = cases.find(edit.original, edit.index)
    # The same text has another value if an anchor that it uses has changed.
    if index is None or not is_same(cases.cases[index], edit.original_value):
        raise changed_elsewhere(edit.file)
    return index


def _is_written_as(case: Case, written: Any) -> bool:
    if not isinstance(written, dict):
        return False
    return str(written["id"]) == case.id if "id" in written else written.get("input") == case.input
