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

_SUITE, _OWNERS = "found.tank.json", "found-by.json"
"""The cases as `--emit` writes them, and the finding of each."""


def keep_cases(search: Search, folder: Path) -> None:
    # Findings whose cases no file can hold are still worth reading.
    with contextlib.suppress(InputError):
        search.plan_emit(folder / _SUITE)
        search.emit(search.outcome.sightings)
        owners = [finding.id for finding in search.outcome.sightings if finding.reproduction]
        write_record(folder / _OWNERS, {"findings": owners})


class FoundCases:
    """Saves them to a suite of their own, since they are made up, and the user's suite would not hold writes back."""

    def __init__(self, project: Project, run: Run, record: Record) -> None:
        assert run.folder
        self.cases: dict[str, Record] = {}
        """By the id of the finding. A search from the terminal has none."""
        self.file = ""
        self._project = project
        try:
            emitted = json.loads((run.folder / _SUITE).read_bytes())
            owners = json.loads((run.folder / _OWNERS).read_bytes())["findings"]
            self.cases = dict(zip(owners, emitted["cases"], strict=True))
        except (OSError, ValueError, LookupError):
            return
        first = project.path(beside(record["suite"], f"{record['command']}.tank.yaml"))
        folder = way_to(run.folder / emitted.get("folder", "."), first)
        self._setting = _setting_of(emitted | {"folder": folder})
        self.file, self._written = self._find_suite(record["suite"], record["command"])

    def saved_as(self, finding: str) -> str | None:
        """The id of its case, if the suite has that."""
        wanted = self.cases[finding] | {"id": ""}
        return next((case.get("id") for case in self._written if case | {"id": ""} == wanted), None)

    def save(self, finding: str) -> str:
        """Returns the id of its case."""
        case, path = self.cases[finding], self._project.path(self.file)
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
