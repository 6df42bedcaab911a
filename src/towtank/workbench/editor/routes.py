"""The routes of the case editor."""

import asyncio
from typing import Any

import msgspec

from towtank.workbench.api import Api, problem_data, shown
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog
from towtank.workbench.editor.drafts import draft_case
from towtank.workbench.editor.edits import Edit, Outcome, open_case, open_file, remove_case, save_edit, try_edit
from towtank.workbench.talk.sources import Origin
from towtank.workbench.talk.talks import Talks

api = Api()


class Opening(msgspec.Struct):
    """A case of a suite, by its id. Without one, the whole suite, or another of its files."""

    file: str
    case: str = ""
    source: str = ""


class Drafting(Origin):
    """What a case is drafted from. A talk knows its own suite."""

    file: str = ""


class Unsaved(msgspec.Struct):
    """What a person has typed or ticked, under the address of its page. None forgets it."""

    address: str
    state: Any = None


class _Editing:
    """The state of the editor. Unsaved work is kept here, so that closing the tab loses none."""

    def __init__(self, bench: Workbench) -> None:
        self.lock = asyncio.Lock()
        """One save at a time reads, loads and writes its file."""
        self.unsaved: dict[str, Any] = {}


@api.post("cases/keep")
async def keep(bench: Workbench, work: Unsaved) -> None:
    unsaved = bench.part(_Editing).unsaved
    unsaved[work.address] = work.state
    if work.state is None:
        del unsaved[work.address]


@api.get("cases/unsaved")
async def unsaved_work(bench: Workbench) -> dict[str, Any]:
    return bench.part(_Editing).unsaved


@api.get("cases/open")
async def open_for_editing(bench: Workbench, asked: Opening) -> Any:
    if asked.case:
        return await bench.jobs.call(open_case, bench.project, asked.file, asked.case)
    return await asyncio.to_thread(open_file, bench.project, asked.file, asked.source or asked.file)


@api.get("cases/draft")
async def draft(bench: Workbench, asked: Drafting) -> Any:
    talks = bench.part(Talks)
    trace = await talks.trace_of(asked)
    file, source = asked.file or asked.suite, asked.case
    if asked.talk:
        file, source = talks.find(asked.talk).suite, talks.find(asked.talk).case
    drafted = await bench.jobs.call(draft_case, bench.project, file, trace, source, bool(asked.log))
    return drafted | {"suite": file}


@api.post("cases/try")
async def try_out(bench: Workbench, edit: Edit) -> Any:
    return _tried(await bench.jobs.call(try_edit, bench.project, edit))


@api.post("cases/save")
async def save(bench: Workbench, edit: Edit) -> Any:
    async with bench.part(_Editing).lock:
        outcome = await bench.jobs.call(save_edit, bench.project, edit)
    if outcome.saved:
        await bench.part(Catalog).refresh()
    return _tried(outcome)


@api.post("cases/remove")
async def remove(bench: Workbench, edit: Edit) -> None:
    async with bench.part(_Editing).lock:
        await bench.jobs.call(remove_case, bench.project, edit)
    await bench.part(Catalog).refresh()


def _tried(outcome: Outcome) -> dict[str, Any]:
    problem = problem_data(outcome.problem) | outcome.place if outcome.problem else None
    return msgspec.structs.asdict(outcome) | {"problem": problem, "notices": list(map(shown, outcome.notices))}
