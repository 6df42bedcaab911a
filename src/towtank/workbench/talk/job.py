"""A talk's side of its process: it takes the page's orders, and sends a snapshot after each change."""

import contextlib
import threading
from typing import Any

from msgspec import Struct, to_builtins

from towtank.commands.talk.answering import Question
from towtank.commands.talk.decision import Decision
from towtank.commands.talk.replay import Fork
from towtank.commands.talk.suggestions import suggestions_for
from towtank.commands.talk.talk import Model, Talk, open_talk, prepare_talk
from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError
from towtank.core.sentences import Text, as_sentence
from towtank.core.suite import Suite
from towtank.core.trace import Trace
from towtank.engine.engine import Engine
from towtank.report.html.data import said, worded
from towtank.store.records import trace_record
from towtank.suite.loader import load_suite, load_without_cases

_INTERVAL = 0.03


class Say(Struct):
    """The order to start a turn."""

    text: str
    agent: str = ""


class Answer(Struct):
    """The order to answer a call that waits."""

    step: int
    decision: Decision


def hold_talk(channel: Channel, file: str, model: Model, fork: Fork | None, case_id: str, is_unheld: bool) -> None:
    """Lasts until the order None comes."""
    suite = _load(file)
    written = next((case for case in suite.cases_to_run() if case.id == case_id), None)
    with Engine() as engine:
        prepared = prepare_talk(engine, suite, model, fork, written, is_unheld=is_unheld)
        channel.loaded()
        # A second talk could not have the same port or containers.
        is_exclusive = bool(suite.environment or (suite.gateway and suite.gateway.port))
        agents = ["", *suite.agents] if suite.agent else list(suite.agents)
        is_remote = not prepared.loaded.driver.in_process
        channel.send({"agents": agents, "is_exclusive": is_exclusive, "is_remote": is_remote})
        with open_talk(engine, prepared, fork, written) as talk:
            _follow(channel, talk)
        channel.send(_Snapshots(talk).take())


def _load(file: str) -> Suite:
    """A talk may be how a suite gets its first case."""
    try:
        return load_suite(file)
    except InputError as error:
        if not error.sentence.find("list_a_case"):
            raise
    return load_without_cases(file)


def _follow(channel: Channel, talk: Talk) -> None:
    orders = threading.Thread(target=_take_orders, args=(channel, talk), name="orders of towtank", daemon=True)
    orders.start()
    snapshots = _Snapshots(talk)
    while orders.is_alive() and talk.state != "ended":
        if snapshots.has_changed():
            channel.send(snapshots.take())
        orders.join(_INTERVAL)


def _take_orders(channel: Channel, talk: Talk) -> None:
    with contextlib.suppress(EOFError, OSError):
        while order := channel.receive():
            # The server has checked the order, so it can only be the second of two that two tabs gave.
            with contextlib.suppress(InputError):
                if isinstance(order, Say):
                    talk.say(order.text, agent=order.agent)
                else:
                    talk.answerer.answer(order.step, order.decision)


class _Snapshots:
    """What the page shows of a talk, redacted."""

    def __init__(self, talk: Talk) -> None:
        self._talk, self._recorder = talk, talk.trial.recorder
        self._seen: object = None
        self._questions: dict[int, dict[str, Any]] = {}

    def has_changed(self) -> bool:
        with self._recorder.lock:
            now = self._talk.state, list(self._recorder.steps), list(self._talk.answerer.questions)
        has_changed, self._seen = now != self._seen, now
        return has_changed

    def take(self) -> dict[str, Any]:
        talk, recorder = self._talk, self._recorder
        with recorder.lock:
            state, trace = talk.state, talk.trace()
            questions = sorted(talk.answerer.questions.values(), key=lambda question: question.step.id)
        departures = [
            {"step": each.step, "text": self._shown(each.reason), "ends_replay": each.ends_replay}
            for each in talk.departures
        ]
        problems = [
            {"code": problem.sentence.code, "text": self._shown(problem.sentence), "file": problem.source, "line": 0}
            for problem in recorder.problems
        ]
        return {
            "state": state,
            "trace": trace_record(worded(trace)),
            "questions": [self._question(question, trace) for question in questions],
            "departures": departures,
            "problems": problems,
            "warnings": list(map(self._shown, recorder.warnings)),
            "printed": talk.redactor.message("".join(recorder.printed)),
        }

    def _question(self, question: Question, trace: Trace) -> dict[str, Any]:
        id, original = question.step.id, question.pairing.original
        if id not in self._questions:
            suggested = suggestions_for(trace.steps[id - 1], trace, self._talk.trial.prepared.suite, original)
            self._questions[id] = {
                "step": id,
                "can_be_real": question.can_be_real,
                "is_fork": question.pairing.is_fork,
                "original": original and original.id,
                **self._talk.redactor.replace(to_builtins(suggested)),
            }
        return self._questions[id]

    def _shown(self, text: Text) -> Any:
        return said(self._talk.redactor.sentence(as_sentence(text)))
