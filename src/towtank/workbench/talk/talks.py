"""The workbench's talks: the running ones, each with a process, and the stored ones."""

import asyncio
import datetime
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from towtank.commands.talk.answering import not_waiting
from towtank.commands.talk.decision import Decision
from towtank.commands.talk.replay import Fork, Replay
from towtank.commands.talk.talk import Model, require_ready
from towtank.commands.warm.process import Job
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.core.values import as_text, clip
from towtank.files.writing import explaining_failure
from towtank.report.html.data import worded
from towtank.store.formats import TALK
from towtank.store.records import read_trace, trace_record
from towtank.workbench.api import problem_data
from towtank.workbench.bench import Workbench
from towtank.workbench.talk.job import Answer, Say, hold_talk
from towtank.workbench.talk.sources import Origin, stored_trace

MOST_OPEN = 4
"""Each has a process. An older one is ended, and can be taken up again."""
_PATIENCE = 5.0


@dataclass(eq=False)
class TalkState:
    """One talk as the server knows it. `snapshot` is what the page gets."""

    snapshot: dict[str, Any]
    original: dict[str, Any] | None = None
    """The record of the trace that it was forked from."""
    job: Job | None = None
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def id(self) -> str:
        return str(self.snapshot["id"])

    @property
    def suite(self) -> str:
        return str(self.snapshot["suite"])

    @property
    def case(self) -> str:
        """The id of the suite's case whose setting it has, if any."""
        return str(self.snapshot["case"])

    @property
    def trace(self) -> Trace:
        return read_trace(self.snapshot["trace"])

    def listed(self) -> dict[str, Any]:
        said = (as_text(step.input) for step in self.trace.of_kind("user") if step.turn)
        keys = ("id", "suite", "model", "state", "started", "origin")
        return {key: self.snapshot[key] for key in keys} | {"title": clip(next(said, ""), 120)}


class Talks:
    """All talks, which are stored under the project's `.towtank`. Only the event loop may use it."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._folder = bench.project.state_folder("talks")
        self._talks: dict[str, TalkState] = {}
        for path in sorted(self._folder.glob("*.json")):
            # A damaged file stays as it is, and does not keep the others from opening.
            with suppress(InputError, KeyError, TypeError):
                self._read(path)
        self._publish_list()

    def find(self, id: str) -> TalkState:
        if id not in self._talks:
            raise InputError(msg("talk_missing", 'there is no talk "{talk}".', talk=id))
        return self._talks[id]

    async def trace_of(self, origin: Origin) -> Trace:
        if origin.talk:
            return self.find(origin.talk).trace
        return await asyncio.to_thread(stored_trace, self._bench.project, origin)

    async def start(self, suite: str, model: Model, origin: Origin | None, *, is_unheld: bool) -> TalkState:
        file = self._bench.project.relative(self._bench.project.path(suite))
        fork, case, forked_at = None, "", None
        if origin:
            fork = Fork(await self.trace_of(origin), origin.step)
            target = Replay(fork, lambda _: True).target
            forked_at = target and target.id
            case = self.find(origin.talk).case if origin.talk else origin.case
        await self._make_room(file)
        now = datetime.datetime.now().astimezone()
        snapshot = {
            "id": f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            "started": now.isoformat(),
            "suite": file,
            "case": case,
            "model": model,
            "unheld": is_unheld,
            "origin": to_builtins(origin),
            "forked_at": forked_at,
            "state": "starting",
            "trace": trace_record(Trace()),
            "agents": [],
            "is_exclusive": False,
            "questions": [],
            "departures": [],
            "problems": [],
            "warnings": [],
            "printed": "",
        }
        talk = TalkState(snapshot, trace_record(worded(fork.trace)) if fork else None)
        self._talks[talk.id] = talk
        talk.job = self._bench.jobs.start(
            hold_talk,
            *(file, model, fork, case, is_unheld),
            on_message=partial(self._update, talk),
            on_end=partial(self._note_end, talk),
        )
        self._update(talk, {})
        return talk

    def say(self, id: str, text: str, agent: str) -> None:
        talk = self.find(id)
        require_ready(talk.snapshot["state"])
        if talk.job:
            talk.job.send(Say(text, agent))
            self._update(talk, {"state": "working"})

    def answer(self, id: str, step: int, decision: Decision) -> None:
        talk = self.find(id)
        others = [each for each in talk.snapshot["questions"] if each["step"] != step]
        question = next((each for each in talk.snapshot["questions"] if each["step"] == step), None)
        if question is None or talk.job is None:
            raise not_waiting(step)
        decision.require_fit(talk.trace.steps[step - 1], can_be_real=question["can_be_real"])
        talk.job.send(Answer(step, decision))
        self._update(talk, {"questions": others, "state": "waiting" if others else "working"})

    async def end(self, talk: TalkState) -> None:
        """Waits until its process is gone."""
        if job := talk.job:
            job.send(None)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if talk.snapshot["state"] == "starting" else _PATIENCE):
                    await talk.has_ended.wait()
            if talk.job:
                job.stop()
                await talk.has_ended.wait()

    async def remove(self, talk: TalkState) -> None:
        await self.end(talk)
        with explaining_failure(self._path(talk)):
            self._path(talk).unlink(missing_ok=True)
        self._talks.pop(talk.id, None)
        self._bench.topics.publish(f"talk/{talk.id}", None)
        self._publish_list()

    async def _make_room(self, suite: str) -> None:
        running = [talk for talk in self._talks.values() if talk.job]
        in_the_way = [talk for talk in running if talk.suite == suite and talk.snapshot["is_exclusive"]]
        others = [talk for talk in running if talk not in in_the_way]
        await asyncio.gather(*map(self.end, in_the_way + others[: max(0, len(others) + 1 - MOST_OPEN)]))

    def _update(self, talk: TalkState, changes: dict[str, Any]) -> None:
        talk.snapshot = talk.snapshot | changes
        if talk.snapshot["state"] != "working":
            try:
                TALK.write(self._path(talk), {"talk": talk.snapshot, "original": talk.original})
            except InputError as error:
                talk.snapshot["warnings"] = [problem_data(error)["text"]]
        self._bench.topics.publish(f"talk/{talk.id}", talk.snapshot)
        self._publish_list()

    def _note_end(self, talk: TalkState, _: object, problem: InputError | None) -> None:
        talk.job = None
        problems = talk.snapshot["problems"] + ([problem_data(problem)] if problem else [])
        self._update(talk, {"state": "ended", "questions": [], "problems": problems})
        talk.has_ended.set()

    def _read(self, path: Path) -> None:
        document = TALK.read(self._bench.project.path(path)) or {}
        talk = TalkState(document["talk"] | {"id": path.stem, "state": "ended", "questions": []}, document["original"])
        talk.listed()
        self._talks[talk.id] = talk

    def _path(self, talk: TalkState) -> Path:
        return self._folder / f"{talk.id}.json"

    def _publish_list(self) -> None:
        listed = [talk.listed() for talk in self._talks.values()]
        listed.sort(key=lambda each: each["started"], reverse=True)
        if listed != self._bench.topics.latest("talks"):
            self._bench.topics.publish("talks", listed)
