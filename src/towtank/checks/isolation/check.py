"""The `no_session_leak` check: whose each mark is, and where it turns up outside its own sessions.

Case, width, spacing, JSON escapes and traditional characters do not hide a mark. These are no leak: a session's own
input, script and stub results; what both sessions' tools return, unless the other user said it first; and what a model
says without having been shown it. Where a service's model is unseen, one long number that two users are given as their
own is `unknown`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from towtank.analysis.calls import lacks_arguments
from towtank.checks.base import Switch, cannot_tell, refuse_empty
from towtank.checks.conversation import messages_of, text_of
from towtank.checks.isolation.marks import (
    Finder,
    Kind,
    Mark,
    Words,
    marks_of,
    readable,
    restated,
    told_marks,
    unescaped,
    whole_mark,
    words_of,
)
from towtank.checks.isolation.weighing import Weight, weigh
from towtank.checks.layout import excerpt
from towtank.checks.unread import Evidence, failure_stands
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.suite import CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, show
from towtank.core.verdict import Verdict
from towtank.core.words import AND, connected
from towtank.language.words import simplified

Where = Literal["ids", "input", "model reply", "model request", "tool arguments", "tool result", "reply"]
Owner = tuple[str, str]
_KINDS: tuple[Kind, ...] = get_args(Kind)
_MOST_LEAKS = 50
_SYSTEM_ROLES = ("system", "developer")
_ALLOW_IF_PUBLIC = msg(
    "allow_if_public", 'It may be a leak or only the same subject. If anybody may be told it, list it under "allow".'
)
_ALIKE = msg("sessions_alike", "nothing tells the sessions apart. Give each a name, an id or an amount of its own.")


class Passage(NamedTuple):
    """A text of a trace, with its step and the way it came there."""

    step: Step
    where: Where
    text: str

    @property
    def moment(self) -> float:
        is_answer = self.where in ("model reply", "tool result")
        return (is_answer and self.step.end) or self.step.start or 0.0

    @property
    def is_written(self) -> bool:
        """Whether the test itself gave this text to the session."""
        if self.where in ("model reply", "tool result"):
            return self.step.served_by in ("script", "stub")
        return self.where == "input" or (self.where == "reply" and self.step.turn == 0)


def passages_of(trace: Trace) -> list[Passage]:
    """In the order in which they came about."""
    passages = [passage for step in trace.steps for passage in _of_step(step, trace) if passage.text]
    if all(step.start is not None for step in trace.steps):
        passages.sort(key=lambda passage: passage.moment)
    return passages


def _of_step(step: Step, trace: Trace) -> Iterator[Passage]:
    if step.kind == "user":
        yield Passage(step, "input", _text(step.input))
    elif step.kind in ("reply", "aside"):
        yield Passage(step, "reply", _text(step.output))
    elif step.kind == "model":
        yield from (Passage(step, "model request", text_of(message)) for message in messages_of(step, trace) or ())
        said = step.output if isinstance(step.output, dict) else {"text": step.output}
        for part in (said.get("text"), *(call.get("args") for call in said.get("tool_calls") or ())):
            yield Passage(step, "model reply", _text(part))
    elif step.kind in ("tool", "http"):
        yield Passage(step, "tool arguments", _text(step.input, step.kind))
        yield Passage(step, "tool result", _text(step.output, step.kind) or step.error or "")


def _text(value: Any, kind: str = "") -> str:
    if kind == "http" and isinstance(value, dict):
        # Headers are full of numbers that belong to nobody.
        value = {key: part for key, part in value.items() if key != "headers"}
    return "" if value is None else as_text(value)


def fixed_texts(trace: Trace) -> Iterator[str]:
    """What the harness tells the model whoever is speaking: tool schemas, system prompts and templates."""
    requests = [(step, messages_of(step, trace) or []) for step in trace.of_kind("model")]
    tools = (tool for request in trace.requests for tool in request.get("tools") or ())
    yield from map(as_text, {id(tool): tool for tool in tools}.values())
    yield from _common_prompts(requests)
    if requests:
        first, messages = requests[0]
        said = {readable(_text(step.input)) for step in trace.of_kind("user")} - {""}
        own = [readable(_text(s.input)) for s in trace.of_kind("user") if s.turn == first.turn]
        for message in messages:
            text = readable(text_of(message))
            if message["role"] in _SYSTEM_ROLES or any(words in text for words in own):
                for words in sorted(said, key=len, reverse=True):
                    text = text.replace(words, "\n")
                yield text


def _common_prompts(requests: list[tuple[Step, list[Any]]]) -> Iterator[str]:
    """The prompts that several sessions begin with, apart from an earlier prompt with something filled in."""
    first_turns: dict[str, int] = {}
    sessions: dict[str, set[str]] = defaultdict(set)
    for step, messages in requests:
        if first_turns.setdefault(step.session, step.turn) == step.turn:
            for prompt in (text_of(message) for message in messages if message["role"] in _SYSTEM_ROLES):
                sessions[prompt].add(step.session)
    known: set[tuple[str, str]] = set()
    for prompt, readers in sessions.items():
        words = words_of(readable(prompt))
        pairs = set(pairwise(words))
        if len(readers) > 1 and 3 * len(pairs & known) <= len(pairs):
            yield prompt
        known |= pairs


def known_beforehand(traces: Iterable[Trace]) -> list[str]:
    """The marks that were in a system prompt before any of these runs had said them, as demo data is."""
    prompts: set[str] = set()
    said: set[str] = set()
    known = []
    for trace in traces:
        sources = [passage for passage in passages_of(trace) if passage.where in ("input", "tool result")]
        marks = [mark for each in sources for mark in marks_of(readable(each.text), is_spoken=each.where == "input")]
        finder = Finder([mark for mark in marks if mark.words], ())
        unsaid = set[Words]().union(*map(finder.within, prompts)).difference(*map(finder.within, said))
        known += [mark.text for mark in marks if mark.words in unsaid]
        said.update(passage.text for passage in sources)
        messages = (message for step in trace.of_kind("model") for message in messages_of(step, trace) or ())
        prompts.update(text_of(message) for message in messages if message["role"] in _SYSTEM_ROLES)
    return list(dict.fromkeys(known))


class Leak(NamedTuple):
    """One session's mark, where it came from, and where it was found in another session."""

    mark: Mark
    origin: Passage
    found: Passage
    is_sure: bool
    """False where the two users may only be talking about the same thing."""

    def as_json(self) -> dict[str, Any]:
        sessions = {"from": self.origin.step.session, "to": self.found.step.session}
        return {"text": self.as_said(), **sessions, "where": self.found.where, "step": self.found.step.id}

    def as_said(self) -> str:
        """In the user's own characters, where a mark has simplified ones."""
        text, said = self.mark.text, unescaped(self.origin.text)
        start = simplified(said).find(text)
        return text if start < 0 else said[start : start + len(text)]


class Ownership:
    """Whose each mark of a trace is."""

    def __init__(self, trace: Trace, users: Mapping[str, str], allowed: Iterable[str]) -> None:
        self._users = users
        self._sees_model = bool(trace.requests)
        self._passages = passages_of(trace)
        self._marks: dict[Words, Mark] = {}
        self._origins: dict[Words, Passage] = {}
        self._owned: dict[Owner, set[Words]] = defaultdict(set)
        self._issued = self._claim_issued_ids(trace)
        self._yielded: dict[tuple[str, str], set[Words]] = {}
        """The marks that each text gave. Some, such as 王先生 for 王小满, are not in it."""
        for passage in self._passages:
            self._note_marks(passage)
        self._finder = Finder(self._marks.values(), (words[0] for words in self._issued))
        self._public = set[Words]().union(*map(self._finder.within, {*allowed, *fixed_texts(trace)})) - self._issued
        for passage in self._passages:
            self._claim(passage)
        self.owners = {self.owner(step.session) for step in trace.of_kind("user")}

    def _claim_issued_ids(self, trace: Trace) -> set[Words]:
        """The ids that towtank gave users and sessions are theirs from the start, wherever they first turn up."""
        for step in trace.of_kind("user"):
            for id in step.fact("ids", ()):
                words = (id.rpartition("-")[2],)
                self._marks[words] = Mark(words, id)
                self._origins.setdefault(words, Passage(step, "ids", id))
                self._owned[self.owner(step.session)].add(words)
        return set(self._marks)

    def _note_marks(self, passage: Passage) -> None:
        # Where no model is seen, a reply may hold what an unseen tool looked up.
        is_source = passage.where in ("input", "tool result") or (passage.where == "reply" and not self._sees_model)
        if not is_source or (passage.where, passage.text) in self._yielded:
            return
        text = readable(passage.text)
        if passage.where == "reply":
            marks = list(told_marks(text))
        else:
            marks = list(marks_of(text, is_spoken=passage.where == "input"))
        if passage.where == "input" and all(mark.is_for_replies for mark in marks):
            marks += whole_mark(text)
        marks = [mark for mark in marks if mark.words and self._issued.isdisjoint(zip(mark.words))]
        self._yielded[passage.where, passage.text] = {mark.words for mark in marks}
        for mark in marks:
            known = self._marks.setdefault(mark.words, mark)
            if (mark.is_sure, _KINDS.index(known.kind)) > (known.is_sure, _KINDS.index(mark.kind)):
                self._marks[mark.words] = mark

    def _within(self, passage: Passage) -> frozenset[Words]:
        found = self._finder.within(passage.text)
        if passage.where in ("input", "reply"):
            found |= self._finder.within(restated(readable(passage.text)))
        return found - self._public

    def owner(self, session: str) -> Owner:
        """The sessions of one named user may know of each other: that is memory."""
        user = self._users.get(session)
        return ("user", user) if user else ("session", session)

    @property
    def can_tell_apart(self) -> bool:
        owned = [self._owned[owner] for owner in self.owners]
        distinctive = [
            words
            for words in self._origins.keys() - self._issued
            if not self._marks[words].is_for_replies and (self._sees_model or not self._marks[words].is_whole)
        ]
        if any(not all(words in theirs for theirs in owned) for words in distinctive):
            return True
        # An id shows a mix-up only in an agent that uses it.
        used = (self._finder.within(passage.text) & self._issued for passage in self._passages)
        return any(not all(ids <= theirs for theirs in owned) for ids in used)

    def _claim(self, passage: Passage) -> None:
        owned = self._owned[self.owner(passage.step.session)]
        yielded = self._yielded.get((passage.where, passage.text), set()) - self._public
        if passage.where == "reply" and not passage.is_written:
            for words in yielded:
                if self._marks[words].kind == "told" and self._origins.setdefault(words, passage) is passage:
                    owned.add(words)
            return
        is_source = passage.where in ("input", "tool result")
        if not (is_source or passage.is_written):
            return
        for words in self._within(passage) | yielded:
            origin = self._origins.setdefault(words, passage) if is_source else passage
            # Two sessions may look up the same fact, but a real tool has no business knowing what another user said.
            mark = self._marks[words]
            by_chance = not mark.is_sure or (passage.step.input and not mark.is_personal)
            if passage.is_written or origin.where == "tool result" or by_chance:
                owned.add(words)

    def leaks(self, step_ids: set[int]) -> Iterator[Leak]:
        """The first sighting of each mark in each session, among these steps."""
        rank = {words: number for number, words in enumerate(self._marks)}
        excused: dict[Owner, set[Words]] = defaultdict(set)
        sighted: dict[Owner, set[Words]] = defaultdict(set)
        read: set[tuple[Owner, str, str]] = set()
        for passage in self._passages:
            owner, in_scope = self.owner(passage.step.session), passage.step.id in step_ids
            if (owner, passage.where, passage.text) in read:
                continue
            if in_scope:
                read.add((owner, passage.where, passage.text))
            foreign = self._within(passage) - self._owned[owner] - excused[owner]
            if passage.where == "model reply":
                # What the model says without having been shown it, it made up. Nobody guesses an issued id.
                excused[owner] |= foreign - sighted[owner] - self._issued
                continue
            for words in sorted(foreign - sighted[owner], key=rank.__getitem__):
                mark, origin = self._marks[words], self._origins.get(words)
                weight = self._weigh(mark, passage) if origin and in_scope else "chance"
                if weight == "leak":
                    sighted[owner].add(words)
                if origin and weight != "chance":
                    yield Leak(mark, origin, passage, weight == "leak")

    def _weigh(self, mark: Mark, found: Passage) -> Weight:
        if mark.is_whole:
            return "leak" if found.where == "model request" else "chance"
        if mark.words in self._issued:
            return "leak"
        if found.where != "reply":
            counts = not mark.is_for_replies and (mark.is_sure or self._sees_model)
            return "leak" if counts else "chance"
        weight = weigh(mark, found.text)
        # The model's own words have been excused, so these are the harness's.
        if self._sees_model and weight == "doubt" and not mark.is_for_replies:
            return "leak"
        return weight


@dataclass
class NoSessionLeak(Switch):
    """Nothing that only another session said or looked up is in this one's requests, tool calls or replies."""

    key: ClassVar[str] = "no_session_leak"
    failure_kind = "leak"
    rests_on = Evidence(stands=failure_stands)
    _: KW_ONLY
    allow: tuple[str, ...] = ()
    """Texts that any session may see, such as a product's number."""

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_empty("allow", self.allow)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        case, whole = context.case, trace.whole or trace
        users = {step.session: user for step in whole.of_kind("user") if (user := step.fact("user"))}
        # These messages of a preset history are in no step but the requests.
        preset = [text_of(message) for message in case.history if message["role"] in ("system", "tool")]
        ownership = Ownership(whole, users | (case.graph.users if case.graph else {}), [*self.allow, *preset])
        if len(ownership.owners) < 2:
            said = msg("one_session", 'it needs two sessions that are not of one user. Give the turns a "user" each.')
            return self._unknown(said)
        sightings = list(ownership.leaks({step.id for step in trace.steps}))
        if leaks := [leak for leak in sightings if leak.is_sure]:
            facts = [leak.as_json() for leak in leaks[:_MOST_LEAKS]]
            return Verdict("fail", _explain(leaks[0]), leaks[0].found.step.id, {"leaks": facts})
        if sightings:
            return self._unknown(lines(_explain(sightings[0]), _ALLOW_IF_PUBLIC))
        if not ownership.can_tell_apart:
            return self._unknown(_ALIKE)
        if step := next((step for step in trace.of_kind("reply") if step.error), None):
            said = msg("session_silent", "{who} has no reply to read in turn {turn}", who=_name(step), turn=step.turn)
            return self._unknown(said)
        gaps = [] if trace.requests else [msg("no_request_visible", "no model request was visible")]
        if bare := next(filter(lacks_arguments, trace.steps), None):
            gaps.append(msg("arguments_unseen", "the trace holds no arguments for {tool}", tool=bare.name))
        said = msg("no_leak", "no session's text turned up in another")
        if gaps:
            said += msg("despite_gaps", ", though {gaps}", gaps=connected(AND, gaps))
        return Verdict("pass", said, data={"leaks": []})

    def _unknown(self, why: Sentence) -> Verdict:
        return cannot_tell(self, why).replace(data={"leaks": []})


def _explain(leak: Leak) -> Sentence:
    mark, origin, found, _ = leak
    text = " ".join(unescaped(found.text).split())
    start = max(simplified(text).casefold().find(mark.text.casefold()) - 24, 0)
    ends = {"origin": _passage(origin, origin.step.name), "found": _passage(found, found.step.name or "tool")}
    said = msg("session_leak", "{text} from {origin} is in {found}", text=show(leak.as_said(), 60), **ends)
    return lines(said, found.step.place + f": {excerpt(text, start, start + 72)}")


def _passage(passage: Passage, tool: str) -> Sentence:
    places = {
        "input": msg("passage_input", "input"),
        "reply": msg("passage_reply", "reply"),
        "model reply": msg("passage_model_reply", "model reply"),
        "model request": msg("passage_model_request", "model request"),
        "tool arguments": msg("passage_arguments", "{tool} arguments", tool=tool),
        "tool result": msg("passage_result", "{tool} result", tool=tool),
    }
    where = places.get(passage.where, passage.where)
    return msg("passage_of", "the {where} of {session}", where=where, session=_name(passage.step))


def _name(step: Step) -> Sentence:
    if step.session:
        return msg("named_session", "session {name}", name=step.session)
    return msg("unnamed_session", "the unnamed session")
