"""The findings that a suite's owner has accepted, in a file that `--accept-file` and a gate can read."""

import os
from pathlib import Path

import msgspec

from towtank.core.errors import InputError, Source
from towtank.core.gate import LoadGoal
from towtank.core.sentences import msg
from towtank.core.suite import Suite
from towtank.files.reading import read_text
from towtank.files.writing import atomic_write, locked_for_editing
from towtank.runtime.imports import short_path
from towtank.suite.selection import SUITE_ENDINGS

COMMANDS = ("audit", "sweep", "race")


class Acceptance(msgspec.Struct, frozen=True):
    """Where the accepted findings of one suite and command are listed."""

    file: str
    in_gate: tuple[str, ...] = ()
    """The ids that a gate lists itself."""

    def accepted(self) -> dict[str, Source | None]:
        # Late, since listing the suites needs no engine.
        from towtank.commands.explorer import read_accepted

        return read_accepted(self.in_gate, self.file if os.path.isfile(self.file) else None)

    def add(self, ids: list[str]) -> None:
        for id in ids:
            if " #" in f" {id}" or id != " ".join(id.split()):
                reason = msg("id_not_listable", 'a file cannot list "{id}". Give the case a plainer id.', id=id)
                raise InputError(reason)
        with locked_for_editing(Path(self.file)):
            accepted = self.accepted()
            self._write([*self._lines(), *(id for id in ids if id not in accepted)])

    def remove(self, ids: list[str]) -> None:
        with locked_for_editing(Path(self.file)):
            while places := {place.line for id, place in self.accepted().items() if place and id in ids}:
                self._write([line for number, line in enumerate(self._lines(), 1) if number not in places])

    def _lines(self) -> list[str]:
        return read_text(Path(self.file), self.file).splitlines() if os.path.isfile(self.file) else []

    def _write(self, lines: list[str]) -> None:
        with atomic_write(self.file) as stream:
            stream.write("".join(f"{line}\n" for line in lines).encode())


def acceptance_of(suite: Suite, command: str) -> Acceptance:
    """The file of the suite's gate for that command, or else one beside the suite."""
    goals = [gate.searches.get(command) for gate in suite.named_gates.values()]
    finding_goals = [goal for goal in goals if goal and not isinstance(goal, LoadGoal)]
    file = next((goal.accept_file for goal in finding_goals if goal.accept_file), None)
    if file is None:
        file = acceptance_beside(suite.name, command).file
    elif os.path.isfile(suite.folder / file) or not os.path.isfile(file):
        file = short_path(suite.folder / file)
    return Acceptance(file, tuple(id for goal in finding_goals for id in goal.accept))


def acceptance_beside(suite_file: str, command: str) -> Acceptance:
    return Acceptance(beside(suite_file, f"{command}-accepted.txt"))


def beside(suite_file: str, ending: str) -> str:
    """As `shop-sweep.tank.yaml` is to `shop.tank.yaml`."""
    if not suite_file:  # An agent was audited without a suite.
        return ending
    stem = next((suite_file[: -len(each)] for each in SUITE_ENDINGS if suite_file.lower().endswith(each)), None)
    return f"{stem or os.path.splitext(suite_file)[0]}-{ending}"
