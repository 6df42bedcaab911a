"""The `rule` check: when a step matches, what must hold, follow, or never follow."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from towtank.checks.base import needs_one_of, read_as_written, status_of, worst_verdicts
from towtank.checks.conversation import with_asides
from towtank.checks.layout import at_step, explain, first_few, nearest_label, point_at_call
from towtank.checks.rules.conditions import FUNCTIONS, LITERALS, Scope, require_sound
from towtank.checks.rules.patterns import DRIFT, NAMES, NamedValue, StepPattern
from towtank.checks.tool_calls.patterns import why_mistyped
from towtank.checks.unread import Evidence, Undecided
from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import Sentence, Text, lines, msg, msg_count, sentence_of
from towtank.core.shape import BadKey, require_above_zero
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, clip, show
from towtank.core.verdict import Status, Verdict
from towtank.core.words import AND, connected

_COUNTED = ("user", "tool", "reply")
_MOST_SHOWN = 3
_LABEL_WIDTH = 9
_WHEN, _THEN = msg("rule_when", "when:    "), msg("rule_then", "then:    ")
_NEVER = msg("rule_never", "never:   ")
_FOUND, _LATE = msg("follower_found", "found:   "), msg("follower_late", "late:    ")
_NEAREST, _INSTEAD = msg("follower_nearest", "nearest: "), msg("follower_instead", "instead: ")
_TAKEN = {*FUNCTIONS, *LITERALS, "trigger", *(name for names in NAMES.values() for name in names)}


class _Follower(NamedTuple):
    """A step that comes after a trigger, and whether it comes in time."""

    step: Step
    beyond: Text = ""
    """How far away it is, if it lies outside the window."""
    doubt: Text = ""
    """Why it may lie outside all the same."""


@dataclass
class Window:
    """How closely a step must follow. Every limit that is given applies; with none, it lasts for the session."""

    steps: int | None = None
    seconds: float | None = None
    turns: int | None = None
    """1 is the trigger's own turn."""

    def __post_init__(self) -> None:
        require_above_zero(steps=self.steps, seconds=self.seconds, turns=self.turns)

    def describe(self) -> Text:
        limits = [_steps(self.steps) if self.steps else "", _turns(self.turns) if self.turns else ""]
        limits += [msg("gate_seconds", "{number} s", number=f"{self.seconds:g}")] if self.seconds else []
        given = [limit for limit in limits if limit]
        return msg("within_limits", " within {limits}", limits=connected(AND, given)) if given else ""

    def followers(
        self, trigger: Step, later: Sequence[Step], kinds: Collection[str], trace: Trace
    ) -> Iterator[_Follower]:
        """Model, HTTP and other steps count only as the `kinds` looked for, since not every agent shows them."""
        asked_by = {step.id for step in (trace.whole or trace).steps if step.kind == "model"}
        batch = trigger.parent if trigger.kind == "tool" and trigger.parent in asked_by else None
        counted: set[int | None] = set()
        turns = {trigger.turn}
        for step in later:
            # The calls of one model reply have no order among themselves, and take one step together.
            shares_reply = step.kind == "tool" and step.parent in asked_by
            if step.session != trigger.session or (shares_reply and step.parent == batch):
                continue
            if step.fact("aside"):
                # It takes the place of the step that it is said beside, and none of its own.
                if "reply" in kinds:
                    yield self._placed(trigger, step, len(counted) + 1, len(turns | {step.turn}), trace)
            elif step.kind in _COUNTED or step.kind in kinds:
                counted.add(-(step.parent or 0) if shares_reply else step.id)
                turns.add(step.turn)
                yield self._placed(trigger, step, len(counted), len(turns), trace)

    def _placed(self, trigger: Step, step: Step, steps: int, turns: int, trace: Trace) -> _Follower:
        if self.turns and turns > self.turns:
            return _Follower(step, _later(_turns(turns - 1)))
        if self.steps and steps > self.steps:
            return _Follower(step, _later(_steps(steps)))
        if self.seconds:
            ended = trigger.end if _is_timed(trigger) else None
            if ended is not None and step.start is not None and _is_timed(step):
                gap = round(step.start - ended, 6)
                if gap > self.seconds:
                    return _Follower(step, _later(f"{gap:.3g} s"))
            elif not self._surely_in_time(trigger, step, trace):
                return _Follower(step, doubt=msg("steps_untimed", "the trace does not show when these steps happened"))
        if self.steps and not trace.sees_tool():
            doubt = msg("steps_uncounted", "steps cannot be counted, since not every tool call is visible here")
            return _Follower(step, doubt=doubt)
        return _Follower(step)

    def _surely_in_time(self, trigger: Step, step: Step, trace: Trace) -> bool:
        """A call that was only reported happened between its turn's start and the time that it carries."""
        began = next((s.start for s in trace.steps if s.turn == trigger.turn and s.session == trigger.session), None)
        earliest = trigger.end if _is_timed(trigger) else began
        return earliest is not None and step.start is not None and step.start - earliest <= (self.seconds or 0)


def _stands(rule: "Rule", verdict: Verdict, unread: Step) -> bool:
    if {pattern.match.kind for pattern in rule.patterns if pattern.kind != "tool"}.isdisjoint(unread.could_be):
        return True
    return verdict.status == "fail" and not (rule.then or rule.values or rule.within)


def _all_undecided(data: dict[str, Any]) -> dict[str, Any]:
    return data | {"kept": 0, "broken": 0, "undecided": data["triggered"]}


@dataclass
class Rule(Check):
    """Each time a step matches `when`, `require` holds, a `then` step follows, and no `never` step does."""

    key: ClassVar[str] = "rule"
    failure_kind = "broken_rule"
    rests_on = Evidence(stands=_stands, asks_for_tools=True, unsettled_data=_all_undecided)

    name: str
    """Results are counted by it."""
    _: KW_ONLY
    description: str = ""
    when: tuple[StepPattern, ...] = ()
    """The trigger: each step that matches. A list means any of them, here and in `then` and `never`."""
    then: tuple[StepPattern, ...] = ()
    """A step that must follow in that session."""
    never: tuple[StepPattern, ...] = ()
    """A step that must not follow. Without `when`, it is forbidden altogether."""
    within: Window | None = None
    """How far `then` and `never` reach, by default the rest of the session. Give `steps`, `seconds` from the trigger's
    end, or `turns` including the trigger's.
    """
    require: str | None = None
    """A condition on the trigger."""
    values: dict[str, NamedValue] = field(default_factory=dict)
    """Names for conditions. Each is a step with a `value`, an expression that is read from the latest match."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.name.strip():
            raise BadKey("name", msg("rule_unnamed", "a rule needs a name, since results are counted by it."))
        if not (self.then or self.never or self.require is not None):
            raise ValueError(needs_one_of(self.name, "then", "never", "require"))
        if not self.when and (self.then or self.within or self.require is not None):
            said = msg(
                "rule_needs_when", 'the rule "{name}" needs "when", to say which step sets it off.', name=self.name
            )
            raise ValueError(said)
        if self.within and not (self.then or self.never):
            said = msg("within_idle", '"within" limits "then" or "never". Add one of them, or remove it.')
            raise BadKey("within", said)
        if self.within == Window():
            raise BadKey("within", needs_one_of("within", "steps", "seconds", "turns"))
        for name in self.values:
            if name in _TAKEN or not name.isidentifier():
                said = msg("value_name_taken", '"{name}" cannot name a value.', name=name)
                raise BadKey("values", said + msg("choose_word", " Choose one word that conditions do not yet use."))
        self._require_sound_conditions()

    def _require_sound_conditions(self) -> None:
        first, *others = [NAMES[pattern.kind] for pattern in self.when] or [()]
        of_trigger = [name for name in first if all(name in names for names in others)]
        if self.require is not None:
            _require_sound("require", self.require, [*of_trigger, *self.values])
        for value in self.values.values():
            _require_sound("values", value.value, NAMES[value.kind], pattern=value)
        for key, patterns, further in (
            ("values", self.values.values(), []),
            ("when", self.when, [*self.values]),
            ("then", self.then, [*self.values, "trigger"]),
            ("never", self.never, [*self.values, "trigger"] if self.when else [*self.values]),
        ):
            for pattern in patterns:
                if pattern.where is not None:
                    _require_sound(key, pattern.where, [*NAMES[pattern.kind], *further], of_trigger, pattern)

    @property
    def patterns(self) -> tuple[StepPattern, ...]:
        return (*self.when, *self.then, *self.never, *self.values.values())

    def tool_names(self) -> Iterable[str]:
        return [name for pattern in self.patterns if pattern.kind == "tool" for name in pattern.call.names]

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        try:
            if any(pattern.kind == DRIFT for pattern in self.patterns):
                from towtank.checks.snapshots.drift import with_drift

                trace = replace(trace, steps=with_drift(trace, context), observed=trace.observed | {DRIFT})
            verdict = _Monitor(self, trace, self.within or Window()).verdict()
            calls = [pattern.call for pattern in (*self.when, *self.never) if pattern.kind == "tool"]
            # Agents share rules, so a trigger may name a tool that this one lacks. The summary flags such a rule.
            triggers = [name for pattern in self.when if pattern.kind == "tool" for name in pattern.call.names]
            declared = {*context.suite.tools, *triggers}
            if calls and verdict.status == "pass" and (typo := why_mistyped(calls, trace, declared)):
                raise Undecided(typo)
            return verdict
        except (CannotTest, Undecided) as error:
            # With its name in the data, the rule keeps its row in the run's table.
            data = {"rule": self.name, "triggered": 0, "kept": 0, "broken": 0, "undecided": 0}
            status: Status = "unknown" if isinstance(error, Undecided) else "error"
            return Verdict(status, f"{self.key} {self.name}: " + sentence_of(error), data=data)


def _require_sound(
    key: str, text: str, names: Sequence[str], of_trigger: Sequence[str] = (), pattern: StepPattern | None = None
) -> None:
    try:
        require_sound(text, names, of_trigger)
    except ValueError as error:
        if pattern and pattern.source:
            raise InputError(sentence_of(error), pattern.source) from None
        raise BadKey(key, sentence_of(error)) from None


class _Monitor(NamedTuple):
    """Holds one rule against one trace."""

    rule: Rule
    trace: Trace
    window: Window

    def verdict(self) -> Verdict:
        outcomes, doubts = self._outcomes()
        tally = Counter(outcome.status for outcome in outcomes)
        data = {"rule": self.rule.name, "triggered": len(outcomes)}
        data |= {"kept": tally["pass"], "broken": tally["fail"], "undecided": tally["unknown"]}
        title = msg("wants_rule", "rule {name}", name=self.rule.name)
        if self.rule.description:
            title += f": {self.rule.description.strip()}"
        shown = worst_verdicts([Verdict("pass"), *outcomes, *doubts])
        if shown[0].status == "pass":
            kept = msg_count("rule_kept", "kept {count} time", "kept {count} times", count=len(outcomes))
            return Verdict("pass", explain(title, kept if outcomes else msg("rule_idle", "not triggered")), data=data)
        reason = lines(title, *first_few([outcome.sentence for outcome in shown], _MOST_SHOWN))
        return Verdict(shown[0].status, reason, shown[0].step, data)

    def _outcomes(self) -> tuple[list[Verdict], list[Verdict]]:
        """One for each trigger, and one for each reason why a trigger may have been missed."""
        rule, steps = self.rule, self.trace.steps
        if any(pattern.kind == "reply" for pattern in rule.patterns):
            steps = with_asides(self.trace)
        if not rule.when:
            return [self._never(map(_Follower, steps), None)], []
        outcomes = []
        doubts = [Verdict("unknown", why) for why in self._unseen(rule.when)]
        for index, step in enumerate(steps):
            try:
                scope = self._matching(rule.when, step)
            except Undecided as doubt:
                doubts.append(Verdict("unknown", _undecided(_WHEN, step, doubt), step.id))
                continue
            if scope:
                parts = worst_verdicts(list(self._obligations(step, steps[index + 1 :], scope)))
                reason = lines(_at(_WHEN, step), *(part.sentence for part in parts))
                outcomes.append(Verdict(parts[0].status, reason, parts[0].step or step.id))
        return outcomes, doubts

    def _obligations(self, trigger: Step, later: Sequence[Step], scope: Scope) -> Iterator[Verdict]:
        rule = self.rule
        if rule.require is not None:
            try:
                faults = scope.why_false(rule.require)
                yield Verdict(status_of(not faults), _indented(*faults))
            except Undecided as doubt:
                yield Verdict("unknown", _cannot_tell(doubt))
        for patterns, follow in ((rule.then, self._then), (rule.never, self._never)):
            if patterns:
                kinds = {pattern.match.kind for pattern in patterns}
                yield follow(self.window.followers(trigger, later, kinds, self.trace), scope)

    def _then(self, followers: Iterator[_Follower], trigger: Scope) -> Verdict:
        wanted = _THEN + _either(self.rule.then) + self.window.describe()
        in_time, is_over, doubts = [], False, self._unseen(self.rule.then)
        for step, beyond, doubt in followers:
            if beyond:
                is_over = True
            else:
                in_time.append(step)
            try:
                # "Let me check" is not the reply that is owed, unless it says what the rule asks for.
                owed = [each for each in self.rule.then if not (step.fact("aside") and each.is_any_reply)]
                if not self._matching(owed, step, trigger):
                    continue
            except Undecided as error:
                doubt = sentence_of(error)
            if not doubt and not beyond:
                return Verdict("pass")
            if not doubt:
                late = _at(_LATE, step) + ", " + beyond
                return Verdict("unknown" if doubts else "fail", lines(wanted, *doubts, late))
            if not beyond:
                doubts.append(_undecided(_FOUND, step, doubt))
        spoken = [step.kind for step in self.trace.steps if step.kind in _COUNTED]
        if not doubts and not is_over and spoken[-1:] != ["reply"]:
            # A log may stop in mid-turn, where what is owed could still have come.
            doubts = [_indented(msg("trace_cut_short", "the trace ends before the agent's reply"))]
        if doubts:
            return Verdict("unknown", lines(wanted, *doubts))
        return Verdict("fail", lines(wanted, self._nearest(in_time, trigger)))

    def _never(self, followers: Iterator[_Follower], trigger: Scope | None) -> Verdict:
        wanted = _NEVER + _either(self.rule.never) + self.window.describe()
        doubts = self._unseen(self.rule.never)
        for step, beyond, doubt in followers:
            try:
                if beyond or not self._matching(self.rule.never, step, trigger):
                    continue
            except Undecided as error:
                doubt = sentence_of(error)
            if not doubt:
                return Verdict("fail", lines(wanted, _at(_FOUND, step)), step.id)
            doubts.append(_undecided(_FOUND, step, doubt))
        return Verdict("unknown", lines(wanted, *doubts)) if doubts else Verdict("pass")

    def _nearest(self, steps: list[Step], trigger: Scope) -> Sentence:
        near = [(pattern, step) for step in steps for pattern in self.rule.then if pattern.match.is_about(step)]
        if not near:
            return _at(_INSTEAD, steps[0]) if steps else _indented(msg("nothing_followed", "nothing followed"))
        pattern, step = min(near, key=lambda pair: len(pair[0].match.differences(pair[1])))
        if pattern.where and pattern.accepts(step):
            return lines(_at(_NEAREST, step), _indented(*self._scope(pattern, step, trigger).why_false(pattern.where)))
        if step.kind == "tool":
            return point_at_call(nearest_label(step), step, pattern.match.differences(step))
        return _at(_NEAREST, step)

    def _matching(self, patterns: Sequence[StepPattern], step: Step, trigger: Scope | None = None) -> Scope | None:
        """The step's values if a pattern matches. Raises Undecided if none does and one might."""
        doubt = None
        for pattern in patterns:
            try:
                if pattern.accepts(step):
                    scope = self._scope(pattern, step, trigger)
                    if pattern.where is None or not scope.why_false(pattern.where):
                        return scope
            except Undecided as error:
                doubt = error
        if doubt:
            raise doubt
        return None

    def _scope(self, pattern: StepPattern, step: Step, trigger: Scope | None) -> Scope:
        own = pattern.values_of(step) | ({"trigger": trigger} if trigger else {})
        return Scope(own, lambda name: self._named_value(name, step))

    def _named_value(self, name: str, at: Step) -> Any:
        pattern = self.rule.values.get(name)
        if pattern is None:
            return UNSET
        no_value = msg("value_unseen", "{name} has no value: ", name=name)
        whole = self.trace.whole or self.trace
        if why := pattern.why_unseen(whole):
            raise Undecided(no_value + why)
        for step in reversed(whole.steps):
            # State is read when a turn ends, so the turn's own state comes after its other steps.
            is_known = step.id <= at.id or (step.kind == "state" and step.turn == at.turn)
            if is_known and step.session == at.session and (scope := self._matching([pattern], step)):
                return scope.value_of(pattern.value)
        raise Undecided(no_value + msg("no_such_step_yet", "no step so far is {step}", step=pattern.describe()))

    def _unseen(self, patterns: Sequence[StepPattern]) -> list[Text]:
        return list(dict.fromkeys(why for pattern in patterns if (why := pattern.why_unseen(self.trace))))


def _steps(number: int) -> Sentence:
    return msg_count("step_count", "{count} step", "{count} steps", count=number)


def _turns(number: int) -> Sentence:
    return msg_count("turn_count", "{count} turn", "{count} turns", count=number)


def _later(distance: Text) -> Sentence:
    return msg("later_by", "{distance} later", distance=distance)


def _is_timed(step: Step) -> bool:
    return step.start is not None and (step.kind != "tool" or (step.end != step.start and not step.inferred))


def _at(label: Text, step: Step) -> Sentence:
    detail = f" {show(step.output, 160)}" if step.kind == "state" else ""
    return label + at_step(step) + detail + f"  {clip(step.error or '', 80)}".rstrip()


def _undecided(label: Text, step: Step, doubt: Text | Undecided) -> Sentence:
    return lines(_at(label, step), _cannot_tell(doubt))


def _cannot_tell(doubt: Text | Undecided) -> Sentence:
    return _indented(msg("rule_undecided", "cannot tell: {why}", why=doubt))


def _indented(*rows: Text) -> Sentence:
    return lines(*first_few(rows, _MOST_SHOWN, indent=_LABEL_WIDTH))


def _either(patterns: Sequence[StepPattern]) -> Sentence:
    return connected(msg("or_alternative", ", or "), [pattern.describe() for pattern in patterns])
