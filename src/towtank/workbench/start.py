"""The routes of the start page, for a project without a suite. They write the demo, or a first suite."""

import os
import re
from itertools import islice
from pathlib import Path

import msgspec

from towtank.commands.init.command import write_first_suite
from towtank.commands.init.files import require_free, write_file
from towtank.commands.selection import showing_notices
from towtank.commands.warm.child import Channel
from towtank.core.sentences import Text, msg
from towtank.suite.selection import is_skipped
from towtank.workbench.api import Api, shown
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog

api = Api()
_DRAFTING_TIME = 300
_MOST_FILES_READ, _MOST_SUGGESTED, _LARGEST_READ = 300, 6, 2**18
_LIKELY_AGENT = re.compile(r"^(?:(?:async )?def )?((?:[a-z]\w*_)?(?:agent|graph|crew|team|assistant))\s*[=(:]", re.M)


class OwnAgent(msgspec.Struct):
    """What `towtank init` takes."""

    agent: str
    factory: bool = False


@api.get("start/agents")
def likely_agents(bench: Workbench) -> list[str]:
    """Guessed from names in the source, none of which is run."""
    home, found = bench.project.home, []
    inner = (file for file in home.glob("*/*.py") if not is_skipped(file.parent))
    for file in (*sorted(home.glob("*.py")), *sorted(islice(inner, _MOST_FILES_READ))):
        if bench.project.holds(file) and os.path.isfile(file) and os.access(file, os.R_OK):
            with open(file, encoding="utf-8", errors="replace") as source:
                names = dict.fromkeys(_LIKELY_AGENT.findall(source.read(_LARGEST_READ)))
            module = ".".join(file.relative_to(home).with_suffix("").parts)
            found += [f"{module}:{name}" for name in names]
    return found[:_MOST_SUGGESTED]


@api.post("start/demo")
async def start_from_demo(bench: Workbench) -> None:
    files = {bench.project.path(bench.project.home / name): text for name, text in bench.example.items()}
    for path in files:
        require_free(path, msg("demo_needs_free_names", "Remove it, or start the workbench in an empty folder."))
    for path, text in files.items():
        write_file(path, text)
    await bench.part(Catalog).refresh()


@api.post("start/agent")
async def start_from_agent(bench: Workbench, own: OwnAgent) -> list[object]:
    """Returns what `init` had to say."""
    if "://" not in own.agent:
        bench.project.path(bench.project.home / own.agent.strip().rpartition(":")[0])
    said: list[object] = await bench.jobs.call(_write_suite, own, bench.project.home, timeout=_DRAFTING_TIME)
    await bench.part(Catalog).refresh()
    return said


def _write_suite(channel: Channel, own: OwnAgent, home: Path) -> list[object]:
    said: list[Text] = []
    os.chdir(home)
    agent = own.agent.strip()
    with showing_notices():
        write_first_suite(agent, factory=own.factory, method=None, text=None, hosts=(), emit=None, say=said.append)
    return list(map(shown, said))
