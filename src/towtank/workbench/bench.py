"""What the parts of the workbench share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from towtank.workbench.jobs import Jobs
from towtank.workbench.project import Project
from towtank.workbench.topics import Topics
from towtank.workbench.watcher import SaveWatcher

Part = TypeVar("Part")


@dataclass
class Workbench:
    """The state of one server. None of it belongs to a tab, so closing one loses nothing."""

    project: Project
    jobs: Jobs
    watcher: SaveWatcher
    example: Mapping[str, str]
    """The files that a newcomer may start from, by name."""
    topics: Topics = field(default_factory=Topics)
    _parts: dict[object, Any] = field(default_factory=dict)

    def part(self, make: "Callable[[Workbench], Part]") -> Part:
        """The state of one part, which is made when it is first asked for."""
        if make not in self._parts:
            self._parts[make] = make(self)
        part: Part = self._parts[make]
        return part
