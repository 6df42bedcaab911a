"""Finds another trial's message in a trial's model requests, wherever the agent kept it.

This is the backstop for state that cannot be put back, such as that in a library's object, a file or a database.
"""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from towtank.core.agent import Driver
from towtank.core.sentences import Sentence, msg
from towtank.core.trace import Step
from towtank.core.values import as_text, show
from towtank.runtime.objects import Ownership
from towtank.runtime.recorder import Recorder

RECENT_TRIALS = 24
"""Their messages are also looked for inside longer ones."""
LONGEST_DOUBT = 5.0
MAX_TEXTS = 4096
MAX_HELD_OBJECTS = 20_000
_SHORTEST_DISTINCT_TEXT = 8
_detectors: dict[tuple[str, ...], "CarryOverDetector"] = {}


class Sent(Struct, frozen=True):
    """What one turn said, and what became of it."""

    text: str
    message: str
    """The user's message that held it in the turn's first request."""
    copies: int
    """Of that message in that request."""
    mentions: int
    """Of the text in that request."""
    lines: int
    """Those of them that are a whole message or line."""
    answer: str
    is_pending: bool
    """The turn goes on, and has sent no request yet."""


class WatchedTrial(Struct, eq=False):
    """A trial whose requests are inspected, and whose messages are looked for in those of others."""

    detector: "CarryOverDetector"
    case: tuple[str, str]
    """Its suite and its id."""
    number: int
    recorder: Recorder | None
    """Until it ends."""
    may_share: bool
    turns: Sequence[Sent] = ()

    def sent(self) -> Sequence[Sent]:
        recorder = self.recorder
        return list(_sent(list(recorder.steps))) if recorder else self.turns


class Candidate(NamedTuple):
    """A message in a request, which holds what another case said."""

    step: Step
    role: str
    content: str
    other: WatchedTrial
    sent: Sent


class CarryOverDetector:
    """Remembers what one agent's trials said, and finds it in the requests of others."""

    def __init__(self) -> None:
        self.driver, self.own_words = Driver(), ""
        self._recent: deque[WatchedTrial] = deque(maxlen=RECENT_TRIALS)
        self._by_message: dict[str, WatchedTrial] = {}
        """The first to send each."""
        self._fixed: set[str] = set()
        """Messages that no case said, such as a prompt and its examples."""

    def begin(self, case: tuple[str, str], number: int, recorder: Recorder, may_share: bool) -> WatchedTrial:
        trial = WatchedTrial(self, case, number, recorder, may_share)
        self._recent.append(trial)
        return trial

    async def settle(self, trial: WatchedTrial) -> None:
        """Waits for other cases' requests, which alone can tell their messages from examples in the prompt."""
        deadline = time.monotonic() + LONGEST_DOUBT
        while steps := _steps_to_inspect(trial):
            if time.monotonic() >= deadline or not any(each.sent.is_pending for each in self._candidates(trial, steps)):
                return
            await asyncio.sleep(0.01)

    def inspect(self, trial: WatchedTrial, *, has_ended: bool) -> None:
        """Reports an `error` to the trial, if its requests hold what it cannot have known."""
        if trial.recorder and "model" in trial.recorder.observed:
            turns = trial.sent()
            self._report_carried(trial, turns)
            if has_ended:
                self._remember(trial, turns)
        if has_ended:
            trial.recorder = None

    def _remember(self, trial: WatchedTrial, turns: Sequence[Sent]) -> None:
        trial.turns = turns
        if len(self._by_message) + len(self._fixed) > MAX_TEXTS:
            self._by_message.clear()
            self._fixed.clear()
        for sent in trial.turns:
            self._by_message.setdefault(sent.message, trial)

    def _report_carried(self, trial: WatchedTrial, turns: Sequence[Sent]) -> None:
        recorder, steps = trial.recorder, _steps_to_inspect(trial)
        if not (recorder and steps) or any(problem.check == "isolation" for problem in recorder.problems):
            return
        carried = next((each for each in self._candidates(trial, steps) if self._is_carried(each, steps)), None)
        if carried:
            step, text = carried.step, carried.sent.text
            whose = msg("another_case", "another case, {case},", case=carried.other.case[1])
        elif turns and self._is_repeated(trial, turns[0]):
            step, text = next(step for step in steps if step.kind == "model"), turns[0].text
            whose = msg("another_trial", "another trial of this case")
        else:
            return
        if holder := _holder(self.driver.roots, text):
            where = msg("kept_in", "in {holder}", holder=holder)
        else:
            where = msg("kept_outside", "outside its own objects, as in a file or a database")
        reason = msg(
            "carried_over",
            "no verdict: the request to the model holds {text}, which {whose} said\n"
            "All trials share what the agent keeps {where}, and towtank cannot put that back.\n"
            "To keep them apart, {advice}\nCases that are meant to share it need shared_agent: true.",
            text=show(text, 60),
            whose=whose,
            where=where,
            advice=factory_advice(self.driver),
        )
        recorder.report("error", "isolation", reason, step.id)

    def _candidates(self, trial: WatchedTrial, steps: list[Step]) -> Iterator[Candidate]:
        told = _told(steps)
        foreign = {}
        for step in reversed(steps):
            for role, content in _messages(step):
                if content and content not in self._fixed and content not in told:
                    foreign[content] = step, role
        if not foreign:
            return
        own, others = _as_lines(told), None
        for content, (step, role) in foreign.items():
            if content in own:
                continue
            if others is None:
                others = [(other, sent) for other in list(self._recent) for sent in other.sent()]
            first = self._by_message.get(content)
            known = [(first, sent) for sent in first.turns] if first else []
            held = [(other, sent) for other, sent in (*known, *others) if sent.text in content]
            if not held:
                self._fixed.add(content)
            for other, sent in held:
                if other.case != trial.case and sent.text not in own and sent.text not in self.own_words:
                    yield Candidate(step, role, content, other, sent)

    def _is_carried(self, candidate: Candidate, steps: list[Step]) -> bool:
        """Whether the text is there because the other case said it. A prompt that holds it would hold it twice then."""
        sent = candidate.sent
        if sent.is_pending:
            return False
        if candidate.role == "user" and candidate.content == sent.message:
            return sent.copies == 1
        if sent.mentions != 1 or any(sent.text in fixed for fixed in list(self._fixed)):
            return False
        is_answered = sent.answer not in _as_lines(_told(steps)) and any(
            sent.answer in content for _, content in _messages(candidate.step)
        )
        is_distinct = len((sent.text + sent.answer if is_answered else sent.text).encode()) >= _SHORTEST_DISTINCT_TEXT
        return is_distinct and (is_answered or _whole_lines(sent.text, candidate.content) > 0)

    def _is_repeated(self, trial: WatchedTrial, mine: Sent) -> bool:
        """Whether its request holds its first text more often than another trial's of the same case did."""
        if mine.lines < 2:
            return False
        for other in (self._by_message.get(mine.message), *list(self._recent)):
            if other and other.case == trial.case and other.number != trial.number:
                for sent in other.sent()[:1]:
                    if sent.text == mine.text and sent.mentions > 0 and sent.lines < mine.lines:
                        return True
        return False


def detector_for(driver: Driver, own_words: str) -> CarryOverDetector:
    """The same for all the suites and tests of one agent, since they share it too."""
    targets = [getattr(entry.target, "__func__", entry.target) for entry in driver.entries]
    key = tuple(f"{id(inspect.getmodule(each))} {getattr(each, '__qualname__', id(each))}" for each in targets)
    detector = _detectors.setdefault(key, CarryOverDetector())
    detector.driver, detector.own_words = driver, own_words
    return detector


def factory_advice(driver: Driver) -> Sentence:
    """The end of a sentence that shows what to write."""
    target, is_factory, _ = driver.entries[0]
    if is_factory:
        return msg("make_anew_in_factory", "have the factory make that anew on each call, or key it by session_id.")
    if inspect.ismethod(target) and Ownership(driver.roots).owns(type(target.__self__)):
        kind = type(target.__self__)
        parameters = inspect.signature(kind).parameters.values()
        if all(each.default is not each.empty or each.kind >= each.VAR_POSITIONAL for each in parameters):
            setting = f'agent: {{factory: {{target: "{kind.__module__}:{kind.__name__}", method: {target.__name__}}}}}'
            return msg(
                "use_class_as_factory", "write {setting}, and have __init__ make all that it keeps.", setting=setting
            )
    modules = [root.__name__ for root in driver.roots if inspect.ismodule(root)]
    module = modules[0] if modules else getattr(target, "__module__", "your_module")
    return msg(
        "write_a_factory",
        "write a function make_agent() that makes that anew and returns the agent, and name it: {setting}.",
        setting=f'agent: {{factory: "{module}:make_agent"}}',
    )


def _messages(step: Step) -> list[tuple[str, str]]:
    if step.kind != "model" or not isinstance(step.input, dict):
        return []
    return [(each.get("role", ""), as_text(each.get("content") or "")) for each in step.input.get("messages") or ()]


def _steps_to_inspect(trial: WatchedTrial) -> list[Step]:
    recorder = trial.recorder
    return list(recorder.steps) if recorder and "model" in recorder.observed and not trial.may_share else []


def _told(steps: list[Step]) -> list[Any]:
    """All that the trial was told: by its user, its history, its model and its tools. A reply may be another's."""
    told = [step.input for step in steps if step.kind == "user"]
    for step in steps:
        if step.kind == "model" and isinstance(step.output, dict):
            told += [step.output.get("text"), step.output.get("tool_calls")]
        elif step.kind != "reply" or not step.turn:
            told.append(step.output)
    return told


def _as_lines(values: list[Any]) -> str:
    return "\n".join(as_text(each) for each in values if each)


def _sent(steps: list[Step]) -> Iterator[Sent]:
    for said in steps:
        text = as_text(said.input).strip() if said.kind == "user" and said.turn else ""
        if not text:
            continue
        turn = [step for step in steps if step.turn == said.turn]
        calls = [step for step in turn if step.kind == "model"]
        messages = _messages(calls[0]) if calls else []
        holding = [content for role, content in messages if role == "user" and text in content]
        message = holding[-1] if holding else text
        output = calls[-1].output if calls else None
        answer = (output.get("text") or "") if isinstance(output, dict) else ""
        mentioning = [content for _, content in messages if text in content]
        mentions = sum(content.count(text) for content in mentioning)
        is_pending = not calls and turn[-1].kind != "reply"
        copies = holding.count(message)
        lines = max(copies, sum(_whole_lines(text, content) for content in mentioning))
        yield Sent(text, message, copies, mentions, lines, answer, is_pending)


def _whole_lines(text: str, content: str) -> int:
    """As in a transcript, where only the speaker's name may come before it."""
    return sum(line.strip() == text or line.endswith((f": {text}", f"：{text}")) for line in content.splitlines())


def _holder(roots: Sequence[object], text: str) -> str:
    """The name of the nearest attribute that holds the text, found without running any code of the agent's."""
    ownership = Ownership(roots)
    waiting: deque[tuple[str, Any]] = deque((root.__name__, root) for root in roots if inspect.ismodule(root))
    waiting += [(type(root.__self__).__name__, root.__self__) for root in roots if inspect.ismethod(root)]
    waiting += [(root.__module__, inspect.getmodule(root)) for root in roots if inspect.isfunction(root)]
    seen: dict[int, object] = {}
    while waiting and len(seen) < MAX_HELD_OBJECTS:
        name, thing = waiting.popleft()
        kind = type(thing)
        if kind is str and text in thing:
            return name
        if id(thing) in seen or (issubclass(kind, type | type(inspect)) and not ownership.owns(thing)):
            continue
        seen[id(thing)] = thing
        if issubclass(kind, dict | list | tuple | deque):
            # Within a collection, the collection's own name says most.
            items = list(dict.values(thing) if isinstance(thing, dict) else thing)
            waiting += [(name.removesuffix("[…]") + "[…]", item) for item in items]
        elif kind.__dictoffset__ and not kind.__module__.startswith(("towtank", "logging")):
            names = object.__getattribute__(thing, "__dict__") if not issubclass(kind, type) else vars(thing)
            held = [(key, value) for key, value in list(names.items()) if not key.startswith("__")]
            waiting += [(name if name.endswith("]") else f"{name}.{key}", value) for key, value in held]
    return ""
