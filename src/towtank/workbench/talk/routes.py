"""The routes of Talk and Fork."""

from typing import Any

from msgspec import Struct

from towtank.commands.talk.decision import Decision
from towtank.commands.talk.talk import Model
from towtank.report.html.data import worded
from towtank.store.records import trace_record
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.talk import sources
from towtank.workbench.talk.sources import Origin
from towtank.workbench.talk.talks import Talks

api = Api()


class Start(Struct):
    """A new talk with a suite's agent, or with `origin` a fork."""

    suite: str
    model: Model = "played"
    origin: Origin | None = None
    unheld: bool = False
    """The tools that towtank cannot get in front of may run."""


class Named(Struct):
    """A talk, by its id."""

    talk: str


class Message(Named):
    """What the user says next, and to which of the suite's `agents`."""

    text: str
    agent: str = ""


class Answer(Named):
    """The person's decision about a step that waits."""

    step: int
    decision: Decision


class LogQuery(Struct):
    """The conversations of a log that mention a keyword."""

    log: str
    keyword: str = ""


@api.get("talk/list")
async def list_talks(bench: Workbench) -> Any:
    bench.part(Talks)
    return bench.topics.latest("talks")


@api.get("talk/open")
async def open_talk(bench: Workbench, asked: Named) -> Any:
    talk = bench.part(Talks).find(asked.talk)
    return {"talk": talk.snapshot, "original": talk.original}


@api.post("talk/start")
async def start(bench: Workbench, asked: Start) -> Any:
    talk = await bench.part(Talks).start(asked.suite, asked.model, asked.origin, is_unheld=asked.unheld)
    return {"talk": talk.id}


@api.post("talk/say")
async def say(bench: Workbench, asked: Message) -> None:
    bench.part(Talks).say(asked.talk, asked.text, asked.agent)


@api.post("talk/answer")
async def answer(bench: Workbench, asked: Answer) -> None:
    bench.part(Talks).answer(asked.talk, asked.step, asked.decision)


@api.post("talk/end")
async def end(bench: Workbench, asked: Named) -> None:
    talks = bench.part(Talks)
    await talks.end(talks.find(asked.talk))


@api.post("talk/remove")
async def remove(bench: Workbench, asked: Named) -> None:
    talks = bench.part(Talks)
    await talks.remove(talks.find(asked.talk))


@api.get("talk/source")
async def source(bench: Workbench, asked: Origin) -> Any:
    return trace_record(worded(await bench.part(Talks).trace_of(asked)))


@api.get("talk/logs")
def logs(bench: Workbench) -> Any:
    return sources.log_files(bench.project)


@api.get("talk/log")
def log(bench: Workbench, asked: LogQuery) -> Any:
    return sources.log_entries(bench.project, asked.log, asked.keyword)
