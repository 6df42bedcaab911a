"""The cases that reproduce a search's findings. They wait in its folder until the user saves one."""

import contextlib
import itertools
import json
from pathlib import Path

from towtank.commands.emit import unused_name, way_to
from towtank.commands.explorer import Search
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.files.documents import read_document
from towtank.files.writing import atomic_write
from towtank.files.yaml import write_yaml
from towtank.store.records import Record, write_record
from towtank.store.run import Run
from towtank.suite.editing import append_case
from towtank.workbench.project import Project
from towtank.workbench.search.acceptance import beside

_OWNERS = "found-by.json"
"""For each suite in the search's folder, the findings whose cases it holds."""


def keep_cases(search: Search, folder: Path) -> None:
    # Findings whose cases no file can hold are still worth reading.
    with contextlib.suppress(InputError):
        owners: list[list[str]] = []
        for setting, cases in search.reproductions():
            if cases:
                search.write_suite(setting, list(cases.values()), _kept_suite(folder, len(owners)))
                owners.append(list(cases))
        write_record(folder / _OWNERS, {"suites": owners})


def found_cases(project: Project, run: Run, record: Record) -> dict[str, "FoundCases"]:
    """For each finding that has a case, those that it is among. A search from the terminal has none."""
    assert run.folder
    found: dict[str, FoundCases] = {}
    with contextlib.suppress(OSError, ValueError, LookupError):
        for place, owners in enumerate(json.loads((run.folder / _OWNERS).read_bytes())["suites"]):
            found |= dict.fromkeys(owners, FoundCases(project, _kept_suite(run.folder, place), owners, record))
    return found


def _kept_suite(folder: Path, place: int) -> Path:
    return folder / f"found-{place + 1}.tank.json"


class FoundCases:
    """Cases with one setting. They are saved to a suite of their own, since the user's would not hold writes back."""

    def __init__(self, project: Project, kept: Path, owners: list[str], record: Record) -> None:
        emitted = json.loads(kept.read_bytes())
        self._cases: dict[str, Record] = dict(zip(owners, emitted["cases"], strict=True))
        self._project = project
        first = project.path(beside(record["suite"], f"{record['command']}.tank.yaml"))
        folder = way_to(kept.parent / emitted.get("folder", "."), first)
        self._setting = _setting_of(emitted | {"folder": folder})
        self.file, self._written = self._find_suite(record["suite"], record["command"])

    def saved_as(self, finding: str) -> str | None:
        """The id of its case, if the suite has that."""
        wanted = self._cases[finding] | {"id": ""}
        return next((case.get("id") for case in self._written if case | {"id": ""} == wanted), None)

    def save(self, finding: str) -> str:
        """Returns the id of its case."""
        case, path = self._cases[finding], self._project.path(self.file)
        id = unused_name(case["id"], {str(each.get("id")) for each in self._written})
        if path.exists():
            append_case(path, case | {"id": id})
            return id
        note = msg("findings_suite_note", "Findings that were saved as cases. Each fails until the agent is mended.")
        suite = write_yaml(self._setting | {"cases": [case]})
        with atomic_write(path) as stream:
            stream.write(f"# {note}\n{suite}".encode())
        return id

    def _find_suite(self, searched: str, command: str) -> tuple[str, list[Record]]:
        """A file, with its cases. One with another agent, or other stubs or limits, would not run ours as they ran."""
        for number in itertools.count(1):
            file = beside(searched, f"{command}-{number}.tank.yaml" if number > 1 else f"{command}.tank.yaml")
            if not self._project.path(file).exists():
                break
            with contextlib.suppress(InputError):
                suite = plain(read_document(self._project.path(file), file))
                cases = suite.get("cases") if isinstance(suite, dict) else None
                if isinstance(cases, list) and _setting_of(suite) == self._setting:
                    return file, [case for case in cases if isinstance(case, dict)]
        return file, []


def _setting_of(suite: Record) -> Record:
    return {key: value for key, value in suite.items() if key not in ("cases", "description") and value is not None}
