"""What is wrong with one order of a race, judged against its serial orders."""

import itertools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from towtank.checks.concurrency import SerialOutcome, TrialOutcome, explain_not_serial
from towtank.checks.text import Matches
from towtank.commands.calls import calls_of, trace_of
from towtank.commands.race.races import MAY_REFUSE, Race
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.suite import Case, Check
from towtank.core.trace import Step
from towtank.core.turn_graph import Move
from towtank.core.verdict import Verdict

_INVARIANTS = {"no_session_leak": "session_leak", "no_second_effect": "duplicate_effect"}
_HANGS = {"deadlock": "deadlock", "timeout": "timeout", "step_limit": "endless_loop"}
_PLACES = ("at_place", "was_waiting_for", "waiting_at", "blocked_at")
"""The codes of the lines that say where an agent crashed or hung."""
_REFUSED = msg(
    "conversation_refused_in_race",
    "the model refused a conversation that is sound in every serial order, and no answer came",
)
_LEFT_BROKEN = msg("session_left_broken", "after messages that overlapped, the session fails at its next turn")
_NO_REFUSAL = msg("overlap_crashed", "a message that overlapped with another crashed, and was not just refused")
_ACCIDENTS = ("LookupError", "TypeError", "AttributeError", "AssertionError")
"""No agent refuses a message with one of these, once it has begun to work on it."""


@dataclass
class OrderResult:
    """The trial of one order of a race."""

    case: Case
    result: TrialResult
    moves: Sequence[Move]
    facts: TrialOutcome

    @property
    def schedule(self) -> tuple[str, ...]:
        return self.case.schedule or ()

    @property
    def is_broken(self) -> bool:
        return any(problem.status == "error" for problem in self.result.problems)

    def problem(self, *checks: str) -> Verdict | None:
        return next((problem for problem in self.result.problems if problem.check in checks), None)

    @property
    def has_hung(self) -> bool:
        return self.problem(*_HANGS) is not None

    @property
    def tolerated(self) -> list[Step]:
        """The replies at which the agent raised, where the race lets it refuse."""
        allowed = {number for number, turn in enumerate(self.case.turns, 1) if MAY_REFUSE in turn.expect}
        return [step for step in trace_of(self.result).of_kind("reply") if step.turn in allowed and step.fact("raised")]

    @property
    def has_raised(self) -> bool:
        return bool(self.problem("crash") or self.tolerated)

    @property
    def refusal(self) -> str:
        """An agent that backs off from this passes the short time limit of an order, though it waits for no lock."""
        refused = (step for step in trace_of(self.result).of_kind("model") if step.fact("status") == 400)
        return next((str(step.error) for step in refused if step.error and step.served_by != "fault"), "")


@dataclass(frozen=True)
class Symptom:
    """What is wrong with one order."""

    kind: str
    reason: Sentence
    signature: Hashable
    """The same wherever the same bug shows."""
    check: Check | None = None
    """One that the case needs in order to fail for this."""
    is_comparison: bool = False
    """It rests on the serial orders, and so on the agent doing the same in the same order."""
    ends_search: bool = True
    """Not so a crash among messages, which would hide what the orders without one lose."""


class SerialOrders:
    """The serial orders of one race."""

    def __init__(self, race: Race) -> None:
        self.race = race
        self.is_complete = True
        self.unsteady: set[str] = set()
        """Facts that differed between two runs of one order, such as a time or a random id."""
        self.runs: list[OrderResult] = []

    def add(self, played: OrderResult) -> None:
        for twin in (run for run in self.runs if run.case.schedule == played.case.schedule):
            self.note_differences(twin, played)
        self.runs.append(played)

    def note_differences(self, one: OrderResult, other: OrderResult) -> None:
        self.unsteady |= {key for key in one.facts | other.facts if one.facts.get(key) != other.facts.get(key)}

    def always_passes(self, place: int) -> bool:
        return bool(self.runs) and all(run.result.checks[place].status == "pass" for run in self.runs)

    def symptom(self, played: OrderResult, *, is_serial: bool = False) -> Symptom | None:
        if played.is_broken:
            return None
        if hang := played.problem(*_HANGS):
            if not is_serial and played.refusal and not any(run.refusal for run in self.runs):
                return Symptom("unserializable", lines(_REFUSED, played.refusal), "refusal", is_comparison=True)
            return Symptom(_HANGS[hang.check], hang.sentence, hang.sentence.find(*_PLACES))
        for verdict in played.result.checks:
            if verdict.check in _INVARIANTS and verdict.status == "fail" and self._applies(played):
                where = [leak["where"] for leak in (verdict.data or {}).get("leaks", ())[:1]]
                tool = played.result.trace.steps[verdict.step - 1].name if played.result.trace and verdict.step else ""
                return Symptom(_INVARIANTS[verdict.check], verdict.sentence, (*where, tool))
        if is_serial or self.race.kind == "resend" or any(run.has_raised for run in self.runs):
            return None
        if self.race.kind == "messages" and played.has_raised:
            return _broken_session(played) or _crash_in_overlap(played)
        if crash := played.problem("crash"):
            return Symptom("crash", crash.sentence, crash.sentence.find(*_PLACES), is_comparison=True)
        return self._failed_check(played) or self._odd_outcome(played)

    def _applies(self, played: OrderResult) -> bool:
        """A request that comes again after its answer may be meant as a second one."""
        trace = played.result.trace
        if self.race.kind != "resend" or trace is None:
            return True
        # The moves decide, as the gateway may keep a like request waiting after its release.
        pair = {len(played.case.turns) - 1, len(played.case.turns)}
        begun = [move for move in played.moves if pair.intersection(move.turns)]
        if not begun or len(begun[0].turns) > 1:
            return bool(begun)
        order = [move.turns[0] for move in begun]
        second = next((place for place, turn in enumerate(order) if turn != order[0]), None)
        return second is not None and order[0] in begun[second].ready

    def _failed_check(self, played: OrderResult) -> Symptom | None:
        for place, verdict in enumerate(played.result.checks):
            if verdict.status == "fail" and not verdict.soft and self.always_passes(place):
                check = msg("a_check", "a check")
                if verdict.turn:
                    check = msg("a_check_of_turn", "a check of {turn}", turn=played.case.turns[verdict.turn - 1].id)
                reason = msg("fails_only_in_race", "{check} fails, though it passes in every serial order", check=check)
                return Symptom("unserializable", lines(reason, verdict.sentence), verdict.check, is_comparison=True)
        return None

    def _odd_outcome(self, played: OrderResult) -> Symptom | None:
        serial = [run.facts for run in self.runs]
        keys = [key for key in played.facts if self._matters(key) and all(key in facts for facts in serial)]
        if not self.is_complete:
            keys = [key for key in keys if all(facts[key] == serial[0][key] for facts in serial)]
        keys.sort(key=lambda key: not key.startswith(("state", "remembers")))

        def is_odd(some: tuple[str, ...]) -> bool:
            return not any(all(facts[key] == played.facts[key] for key in some) for facts in serial)

        if not serial or not is_odd(tuple(keys)):
            return None
        fewest = next(filter(is_odd, [*itertools.combinations(keys, 1), *itertools.combinations(keys, 2), tuple(keys)]))
        allowed = [{key: facts[key] for key in fewest} for facts in serial]
        allowed = [each for place, each in enumerate(allowed) if each not in allowed[:place]]
        kind = "lost_update" if self.race.kind == "messages" or fewest[0].startswith("state") else "unserializable"
        # Sorted words are for comparing. A person needs the reply that they came from.
        shown = [re.sub(r"^words\.", "reply.", key) for key in fewest]
        reason = explain_not_serial({key: played.facts[key] for key in shown}, serial)
        if fewest[0].startswith("remembers"):
            times = played.facts[fewest[0]]
            if lost := next((text for text in times if all(times[text] < f[fewest[0]][text] for f in serial)), None):
                reason = msg(
                    "message_lost_in_race",
                    'the message "{text}" is missing from the next prompt, though every serial order keeps it',
                    text=lost,
                )
        return Symptom(kind, reason, fewest[0].partition(".")[0], SerialOutcome(tuple(allowed)), is_comparison=True)

    def _matters(self, key: str) -> bool:
        kind, _, name = key.partition(".")
        if key in self.unsteady:
            return False
        if self.race.kind == "sessions":
            return kind in ("reply", "tools", "state")
        # Two messages at once may each be answered without the other. What counts is what is kept of them.
        overlapping = [turn.id for turn in self.race.case.turns if turn.needs == ()]
        return kind == "state" or (kind in ("words", "remembers", "tools") and name not in overlapping)

    def reproduction(self, played: OrderResult, symptom: Symptom) -> Case:
        """Keeps the checks that a mended agent passes in any order."""
        case, places = played.case, itertools.count()

        def kept(checks: tuple[Check, ...]) -> tuple[Check, ...]:
            placed = [(check, next(places)) for check in checks]
            return tuple(
                check
                for check, place in placed
                if _INVARIANTS.get(check.key) == symptom.kind or check.expects_exception() or self.always_passes(place)
            )

        turns = tuple(replace(turn, expect=kept(turn.expect)) for turn in case.turns)
        if symptom.kind == "crash":
            turns = tuple(replace(turn, expect=()) if MAY_REFUSE in turn.expect else turn for turn in turns)
        expect = (*kept(case.expect), *filter(None, [symptom.check]))
        if not expect and not any(turn.expect for turn in turns):
            expect = (Matches(r"\S"),)
        id = f"{symptom.kind.replace('_', '-')}-{case.id}"
        return replace(case, id=id, description=str(self.race.title), turns=turns, expect=expect)


def _broken_session(played: OrderResult) -> Symptom | None:
    """A turn that had its session to itself crashed, so the ones before it have left something wrong."""
    trace = trace_of(played.result)
    began = {step.turn: step.id for step in trace.of_kind("user")}
    ended = {step.turn: step.id for step in trace.of_kind("reply")}
    for crash in (problem for problem in played.result.problems if problem.check == "crash" and problem.step):
        reply = trace.steps[(crash.step or 0) - 1]
        others = (turn for turn, start in began.items() if turn != reply.turn and start < reply.id)
        if all(ended.get(turn, reply.id) < began.get(reply.turn, 0) for turn in others):
            reason = lines(_LEFT_BROKEN, crash.sentence)
            return Symptom("broken_session", reason, reply.fact("raised")[0], is_comparison=True, ends_search=False)
    return None


def _crash_in_overlap(played: OrderResult) -> Symptom | None:
    """A refusal is none: its user knows, and nothing is lost."""
    for reply in played.tolerated:
        calls = [step for step in calls_of(trace_of(played.result)) if step.turn == reply.turn]
        if calls and (calls[-1].fact("status") == 400 or not set(reply.fact("raised")).isdisjoint(_ACCIDENTS)):
            place = [msg("at_place", "at {place}", place=reply.fact("place"))] if reply.fact("place") else []
            reason = lines(_NO_REFUSAL, msg("agent_raised", "the agent raised {error}", error=reply.error), *place)
            return Symptom("crash", reason, reason.find(*_PLACES), is_comparison=True, ends_search=False)
    return None
