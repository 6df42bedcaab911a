"""The checks of an agent's state: `state` for what it holds, and `writes_only` for who changes it."""

from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from towtank.checks.base import asks_nothing, needs_one_of, path_fault, read_as_written, refuse_empty, wrong_form
from towtank.checks.conversation import leaves
from towtank.checks.layout import explain, first_few, led_by
from towtank.checks.unread import Evidence, probe_failed
from towtank.core.errors import nearest
from towtank.core.matching.patterns import describe, differences, is_matcher, validate
from towtank.core.matching.regexes import find_all
from towtank.core.sentences import Sentence, Text, lines, msg, msg_count
from towtank.core.settings.services import PROBE
from towtank.core.shape import BadKey, require_not_negative
from towtank.core.suite import Check, CheckContext, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, show
from towtank.core.verdict import Verdict
from towtank.core.words import AND, connected
from towtank.runtime.sub_agents import is_noted, with_whole_states

_OWN_KEYS = msg("wants_own_keys", "writes_only: each agent writes only its own keys")
_NOTE_STATE = msg("note_state_each_step", "Use a LangGraph or ADK agent, or call towtank.note_state after each step.")


@dataclass
class State(Check):
    """The state that the suite's probe read, or else that the agent reported, fits."""

    key: ClassVar[str] = "state"
    failure_kind = "wrong_state"
    shorthand: ClassVar[str] = "path"
    rests_on = Evidence(["state"])

    has: dict[str, Any] | None = None
    """Keys and values. At any depth there may be more keys."""
    _: KW_ONLY
    equals: Any = UNSET
    """The whole state, which may hold matchers."""
    contains: tuple[str, ...] = ()
    """Texts to find in any key or value."""
    path: str | None = None
    """A JSONPath. One of the values that it finds must fit."""
    session: str = ""
    """Read this session, in place of the latest turn's."""
    within: float = 0
    """Poll the probe for up to these seconds, which `timeout` does not count. It is refused in an async test."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if not (self.has or self.contains or self.path) and self.equals is UNSET:
            raise ValueError(needs_one_of(self.key, "has", "equals", "contains", "path"))
        require_not_negative(within=self.within)
        refuse_empty("contains", self.contains)
        validate([self.has, self.equals])
        if self.path is not None and (not self.path.lstrip().startswith("$") or path_fault(self.path)):
            raise BadKey("path", wrong_form("path", "$.profile.city", self.path))

    def mismatch(self, state: Any) -> list[Sentence]:
        """How the state differs. Nothing if it fits."""
        values = [state] if self.path is None else find_all(self.path, state)
        nothing = msg("path_finds_nothing", "{path} finds nothing", path=self.path)
        return min(map(self._differences, values), key=len, default=[nothing])

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted, readings = self._describe(), self._readings(trace, context.turn)
        if not readings:
            return Verdict("unknown", explain(wanted, self._why_unseen(context.suite)))
        counted = [step for step in readings if step.fact("waited", 0) <= self.within] if self.within else readings[-1:]
        held = next((step for step in counted if not step.error and not self.mismatch(step.output)), None)
        last = held or counted[-1]
        shown, waited = msg("state_is", "the state is {state}", state=show(last.output, 300)), last.fact("waited", 0)
        if held:
            after = msg("after_seconds", "after {seconds:g} s ", seconds=waited) if self.within and waited else ""
            return Verdict("pass", lines(wanted, after + shown), last.id)
        if last.error:
            return Verdict("error", explain(wanted, probe_failed(last)), last.id)
        reason = explain(wanted, *first_few(self.mismatch(last.output), most=6), shown)
        if waited < self.within:
            said = msg(
                "state_not_watched",
                'it was not watched for that long: "within" needs a "state" probe and the latest turn',
            )
            return Verdict("unknown", explain(reason, said), last.id)
        return Verdict("fail", lines(reason, _replayed(trace)), last.id)

    def _why_unseen(self, suite: Suite) -> Sentence:
        said = msg("state_unseen", "no state was seen.")
        if self.session:
            said = msg("session_state_unseen", 'no state of the session "{session}" was seen.', session=self.session)
        if suite.state:
            return said + msg("probe_not_read", " None was read after the turn.")
        return said + msg("give_state_probe", ' Give the suite a "state" probe, or have the agent report its state.')

    def _readings(self, trace: Trace, turn: int | None) -> list[Step]:
        """The probe's latest watch of the session, or else the state that was reported last."""
        reply = trace.last_reply
        session = self.session or (reply.session if reply else "")
        steps = [step for step in with_whole_states(trace).of_kind("state") if step.session == session]
        if turn is not None:
            steps = [step for step in steps if not step.fact("whole_case")]
        if probed := [step for step in steps if step.name == PROBE and step.fact("watch")]:
            return [step for step in probed if step.fact("watch") == probed[-1].fact("watch")]
        # State from an earlier turn says nothing about how the session's last one left it.
        latest = next((step.turn for step in reversed(trace.of_kind("reply")) if step.session == session), 0)
        return [step for step in steps if step.turn >= latest][-1:]

    def _differences(self, value: Any) -> list[Sentence]:
        found = differences(_partial(self.has), value) if self.has else []
        found += differences(self.equals, value) if self.equals is not UNSET else []
        texts = list(leaves(value, with_keys=True)) if self.contains else []
        missing = [show(part) for part in self.contains if not any(part in text for text in texts)]
        lacking = [msg("state_lacks_text", "{text} is nowhere in it", text=text) for text in missing]
        return [difference.sentence for difference in found] + lacking

    def _describe(self) -> Sentence:
        wanted = msg("wants_state", "state")
        if self.session:
            wanted += msg("state_of", " of {session}", session=self.session)
        if self.path:
            wanted += msg("state_at", " at {path}", path=self.path)
        parts: list[Text] = [msg("state_has", "has {has}", has=show(self.has, 120))] if self.has else []
        if self.equals is not UNSET:
            parts.append(msg("state_equals", "equals {equals}", equals=describe(self.equals)))
        parts += [msg("state_contains", "contains {part}", part=show(part)) for part in self.contains]
        wanted += " " + (connected(AND, parts) or msg("state_exists", "exists"))
        return wanted + (msg("state_within", " within {seconds:g} s", seconds=self.within) if self.within else "")


@dataclass
class WritesOnly(Check):
    """Each agent or node changes only the keys that it is allowed. One that is not listed may change none."""

    key: ClassVar[str] = "writes_only"
    failure_kind = "unwanted_call"
    shorthand: ClassVar[str] = "allowed"
    always_short: ClassVar[bool] = True

    allowed: dict[str, tuple[str, ...]]
    """The keys for each name. In both, `*` stands for anything."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.allowed:
            raise ValueError(asks_nothing(self.key, "{planner: [plan]}"))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        noted = [step for step in with_whole_states(trace).steps if is_noted(step)]
        # A subgraph's own keys are not shared, and what it hands out counts as its node's write.
        steps = [step for step in noted if not step.fact("within") or step.name in self.allowed]
        if not steps:
            said = msg("writes_unseen", "writes_only: no write to a shared state could be tied to an agent")
            return Verdict("unknown", lines(said, _NOTE_STATE))
        if wrong := [(step, key) for step in steps for key in self._forbidden(step, "wrote")]:
            found = first_few([self._explain(step, key) for step, key in wrong])
            return Verdict("fail", explain(_OWN_KEYS, *found), wrong[0][0].id)
        for step in steps:
            if step.fact("wrote") is None:
                said = msg("writer_unclear", "writes_only: what {agent} wrote cannot be told", agent=step.name)
                hint = msg(
                    "note_state_at_start", 'Note a mapping as "start" first in each turn, or pass wrote= to note_state.'
                )
                return Verdict("unknown", lines(said, hint), step.id)
            if unclear := self._forbidden(step, "may_have_written"):
                said = msg(
                    "changed_in_place",
                    "writes_only: {key} was changed in place by {agent} or a node that ran beside it\n"
                    "Have the node return its changes.",
                    key=show(unclear[0]),
                    agent=step.name,
                )
                return Verdict("unknown", said, step.id)
        writes = sum(len(step.fact("wrote")) for step in steps)
        counted = msg_count("write_count", " ({count} write)", " ({count} writes)", count=writes)
        return Verdict("pass", _OWN_KEYS + counted)

    def _keys_of(self, step: Step) -> list[str]:
        names = [name for name in self.allowed if _fits(step.name, name) or step.agent == name]
        return [key for name in names for key in self.allowed[name]]

    def _forbidden(self, step: Step, fact: str) -> list[str]:
        return [key for key in step.fact(fact) or () if not any(_fits(key, own) for own in self._keys_of(step))]

    def _explain(self, step: Step, key: str) -> Sentence:
        did = msg("key_removed", "{agent} removed {key}", agent=step.name, key=key)
        if isinstance(step.output, dict) and key in step.output:
            value = show(step.output[key], 80)
            did = msg("key_written", "{agent} wrote {key} = {value}", agent=step.name, key=key, value=value)
        if keys := self._keys_of(step):
            may = msg("may_write_only", ", but may write only {keys}", keys=", ".join(keys))
        elif step.name in self.allowed:
            may = msg("may_write_nothing", ", but may write nothing")
        else:
            may = msg("writer_unlisted", ", but is not listed")
            if close := nearest(step.name, self.allowed):
                may += msg("writer_mistyped", ' (is "{name}" meant to be it?)', name=close)
        return led_by(step.place + ": ", did + may)


def _partial(pattern: Any) -> Any:
    if isinstance(pattern, list):
        return [_partial(item) for item in pattern]
    if isinstance(pattern, dict) and pattern and not is_matcher(pattern):
        return {"$subset": {key: _partial(item) for key, item in pattern.items()}}
    return pattern


def _replayed(trace: Trace) -> Text:
    tools = ", ".join(sorted({step.name for step in trace.tool_calls if step.served_by == "replay"}))
    remedy = msg("run_real_tools", " To run it, write recording: {{real_tools: [{tools}]}}", tools=tools)
    return tools and msg("replay_stores_nothing", "a replayed tool stores nothing.") + remedy


def _fits(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text, pattern)
