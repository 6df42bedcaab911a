"""Searches the orders of one race for a short schedule that goes wrong where its serial orders do not."""

import heapq
import itertools
import random
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from towtank.checks.concurrency import SerialOutcome, TrialOutcome, explain_not_serial, observed_outcome
from towtank.checks.invariants import is_write
from towtank.checks.text import Matches
from towtank.commands.calls import calls_of, trace_of
from towtank.commands.explorer import Explorer
from towtank.commands.race.races import MAY_REFUSE, Race
from towtank.commands.tool_risk import is_idempotent
from towtank.core.finding import Finding
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, as_sentence, lines, msg
from towtank.core.suite import Case, Check, Suite
from towtank.core.trace import Step
from towtank.core.turn_graph import TOGETHER, Move
from towtank.core.values import as_text, clip, show
from towtank.core.verdict import Verdict
from towtank.core.words import AND, connected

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
_NOT_REPEATED = msg("race_not_repeated", "It did not show in every replay: timing inside a call has a part.")
_ONLY_SETS = msg("matters_if_not_idempotent", "It matters once the tool does more than set the values that it gets.")
Order = tuple[int, ...]
"""Turns by their numbers. The scheduler finishes what an order leaves open, without a further switch."""
REPLAYS = 3
MOST_SERIAL = 24
MOST_SHRINKS = 24
SEEDED_SHARE = 5
"""One order in so many is seeded."""
MOST_LINES = 10
AHEAD = 3
"""Orders for each worker in one batch. Those after a finding are wasted."""


@dataclass
class OrderResult:
    """The trial of one order of a race."""

    case: Case
    result: TrialResult
    moves: list[Move]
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
        reason = explain_not_serial({key: played.facts[key] for key in fewest}, allowed)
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


class Orders:
    """The orders left to try, fewest switches first. Each that ran shows where it could have gone another way."""

    def __init__(self, bound: int) -> None:
        self._bound = bound
        self._count = itertools.count()
        self.waiting: list[tuple[int, int, Order]] = [(0, next(self._count), ())]
        """Those within the bound."""
        self._beyond: list[Order] = []

    @property
    def has_serial(self) -> bool:
        return bool(self.waiting) and self.waiting[0][0] == 0

    def next(self) -> Order:
        return heapq.heappop(self.waiting)[2]

    def upcoming(self, most: int) -> list[Order]:
        return [order for _, _, order in heapq.nsmallest(most, self.waiting)]

    def at_random(self, chance: random.Random) -> Order | None:
        left = [*self._beyond, *(order for _, _, order in self.waiting)]
        if not left:
            return None
        order = chance.choice(left)
        self._beyond = [other for other in left if other is not order]
        self.waiting.clear()
        return order

    def learn(self, order: Order, moves: Sequence[Move]) -> None:
        for place in range(len(order), len(moves)):
            move, made = moves[place], tuple(earlier.turns[0] for earlier in moves[:place])
            for turn in (turn for turn in move.ready if turn != move.turns[0]):
                switches = _switches_in(moves[:place]) + (place > 0 and _is_switch(moves[place - 1], turn, move))
                if switches <= self._bound:
                    heapq.heappush(self.waiting, (switches, next(self._count), (*made, turn)))
                else:
                    self._beyond.append((*made, turn))


@dataclass
class FailingOrder:
    """An order that shows a symptom."""

    played: OrderResult
    symptom: Symptom
    repeats: bool = True


class OrderSearch:
    """Runs one race in its serial orders, then in those with few switches, then in seeded ones."""

    def __init__(self, explorer: Explorer, setting: Suite, race: Race) -> None:
        self.serial_orders = SerialOrders(race)
        self.trouble = Sentence()
        """Why an order could not be carried out."""
        self.carried_out = 0
        self.covers_bound = False
        self._has_hung_twice = False
        self._first: FailingOrder | None = None
        self._crashes: dict[str, FailingOrder] = {}
        """By their kind, those that did not end the search."""
        self._ahead: dict[Order, OrderResult] = {}
        """Orders that workers have played before their turn. They count only when it comes."""
        self._explorer, self._setting, self._race = explorer, setting, race

    def try_orders(self, bound: int, most: int, seed: int) -> Iterator[None]:
        """Pauses after each order that does not end the search, so that races can take turns."""
        self._first = yield from self._first_failing(bound, most, seed)

    @property
    def failing(self) -> list[FailingOrder]:
        """A hang, after which little can run, comes last."""
        crash = self._crashes.get("broken_session") or self._crashes.get("crash")
        return list(filter(None, (crash, self._first)))

    def shrunk(self, failing: FailingOrder) -> FailingOrder:
        """A hang takes the whole time limit each time, and comes in an order with the fewest switches as it is."""
        best = failing
        if failing.played.has_hung:
            return best
        for place in range(len(best.played.schedule))[::-1][:MOST_SHRINKS]:
            schedule = best.played.schedule
            if len(schedule) > 1 and (again := self._shows(schedule[:place] + schedule[place + 1 :], failing)):
                best = again
        for candidate in (best, failing):
            if all(self._shows(candidate.played.schedule, failing) for _ in range(REPLAYS)):
                return candidate
        return replace(failing, repeats=False)

    def finding(self, failing: FailingOrder) -> Finding:
        played, symptom = failing.played, failing.symptom
        how = (self._race.title, *_describe_order(played), *([] if failing.repeats else [_NOT_REPEATED]))
        case = self.serial_orders.reproduction(played, symptom)
        finding = Finding(symptom.kind, self._race.case.id, symptom.reason, how, case, played.result)
        if symptom.kind == "duplicate_effect" and self._may_all_repeat(trace_of(played.result).steps):
            finding.matters_if = _ONLY_SETS
        return finding

    def _may_all_repeat(self, steps: Sequence[Step]) -> bool:
        """The finding names only the first write that was repeated, and must not hide a later one."""
        writes = [step for step in steps if is_write(step, steps, self._setting.tools)]
        return bool(writes) and all(step.kind == "tool" and is_idempotent(step.name) for step in writes)

    def _first_failing(self, bound: int, most: int, seed: int) -> Generator[None, None, FailingOrder | None]:
        orders, serial_orders = Orders(bound), self.serial_orders
        for _ in range(min(MOST_SERIAL, max(most // 2, 2))):
            if not orders.has_serial:
                break
            played = self._try(orders, orders.next())
            if played.is_broken:
                return None
            if symptom := serial_orders.symptom(played, is_serial=True):
                return FailingOrder(played, symptom)
            serial_orders.add(played)
            yield
        serial_orders.is_complete = not orders.has_serial
        while orders.has_serial:
            orders.next()
        for played in self._interleaved(orders, most, random.Random(f"{seed} {_untranslated(self._race.title)}")):
            if failing := self._verified(played):
                if failing.symptom.ends_search:
                    return failing
                self._crashes.setdefault(failing.symptom.kind, failing)
            yield
        return None

    def _interleaved(self, orders: Orders, most: int, chance: random.Random) -> Iterator[OrderResult]:
        left = most - self.carried_out - 1
        seeded = left // SEEDED_SHARE
        while left > seeded and orders.waiting:
            left -= 1
            yield self._try(orders, orders.next(), further=left - seeded)
        self.covers_bound = not orders.waiting and self.serial_orders.is_complete and not self.trouble
        yield self._counted(self._play((TOGETHER,)))
        for _ in range(min(left, max(seeded, 1))):
            if (order := orders.at_random(chance)) is None:
                return
            yield self._try(orders, order)

    def _verified(self, played: OrderResult) -> FailingOrder | None:
        """A comparison stands only for what is the same whenever one order is run again."""
        symptom = self.serial_orders.symptom(played)
        if symptom is None or symptom.kind in self._crashes:
            return None
        if not symptom.is_comparison:
            return FailingOrder(played, symptom)
        for schedule in list(dict.fromkeys(run.schedule for run in self.serial_orders.runs))[:4]:
            serial = self._play(schedule)
            if not serial.is_broken:
                self.serial_orders.add(serial)
        if self.serial_orders.symptom(played) is None:
            return None
        again = self._play(played.schedule)
        if played.case.schedule != (TOGETHER,):
            self.serial_orders.note_differences(played, again)
        still = self.serial_orders.symptom(again)
        return FailingOrder(again, still) if still else None

    def _shows(self, schedule: Sequence[str], failing: FailingOrder) -> FailingOrder | None:
        played = self._play(schedule)
        symptom = self.serial_orders.symptom(played)
        return FailingOrder(played, symptom) if symptom and symptom.kind == failing.symptom.kind else None

    def _try(self, orders: Orders, order: Order, further: int = 0) -> OrderResult:
        """`further` is how many of the waiting orders may yet be tried."""
        if order not in self._ahead:
            turns, processes = self._race.case.turns, self._explorer.engine.processes
            upcoming = orders.upcoming(min(further, AHEAD * processes - 1)) if processes > 1 else []
            batch = [order, *(each for each in upcoming if each not in self._ahead)]
            schedules = [[turns[number - 1].id for number in each] for each in batch]
            self._ahead.update(zip(batch, self._play_all(schedules), strict=True))
        played = self._ahead.pop(order)
        orders.learn(order, played.moves)
        return self._counted(played)

    def _counted(self, played: OrderResult) -> OrderResult:
        if played.is_broken:
            self.trouble = self.trouble or played.result.sentence
        else:
            self.carried_out += 1
            self._explorer.outcome.tried += 1
        return played

    def _play(self, schedule: Sequence[str]) -> OrderResult:
        return self._play_all([schedule])[0]

    def _play_all(self, schedules: Sequence[Sequence[str]]) -> list[OrderResult]:
        return [self._unless_machine_stalled(played) for played in self._play_once(schedules)]

    def _unless_machine_stalled(self, played: OrderResult) -> OrderResult:
        """A busy machine can use up the short time limit too. Then the same order ends when it is run again.

        Turns that were released together may hang by chance, and a service that has hung may stay so.
        """
        if not played.has_hung or self._has_hung_twice or played.schedule == (TOGETHER,):
            return played
        (prepared,) = self._explorer.prepare([played.case], self._setting)
        if not prepared.loaded.driver.in_process:
            return played
        (again,) = self._play_once([played.schedule])
        self._has_hung_twice = again.has_hung
        return played if again.has_hung or again.is_broken else again

    def _play_once(self, schedules: Sequence[Sequence[str]]) -> list[OrderResult]:
        cases = [replace(self._race.case, schedule=tuple(schedule)) for schedule in schedules]
        all_prepared = self._explorer.prepare(cases, self._setting)
        engine, loaded = self._explorer.engine, all_prepared[0].loaded
        # Not `engine.run`, which would end the search if a service does not start anew. Each trial reports that.
        loaded.services.open(engine.writer)
        results = {id(result.case): result for result in engine.run_suite(loaded, all_prepared, {})}
        all_played = []
        for prepared in all_prepared:
            case, result = prepared.case, results[id(prepared.info)]
            self._explorer.on_trial(result)
            played = OrderResult(case, result, prepared.moves, observed_outcome(trace_of(result), case))
            if played.has_hung and self._setting.environment:
                # A service that has hung is of no use to the next trial, which starts it anew.
                loaded.services.close()
            all_played.append(played)
        return all_played


def _untranslated(title: Sentence) -> str:
    """A seed picks the same orders in any language."""
    values = {name: _untranslated(v) if isinstance(v, Sentence) else v for name, v in title.values.items()}
    return title.template.format(**values)


def _switches_in(moves: Sequence[Move]) -> int:
    """A switch leaves a turn that could have gone on. An order without any is serial, unless a turn was blocked."""
    return sum(_is_switch(before, move.turns[0], move) for before, move in itertools.pairwise(moves))


def _is_switch(before: Move, turn: int, move: Move) -> bool:
    return turn != before.turns[0] and before.turns[0] in move.ready


def _describe_order(played: OrderResult) -> list[Sentence]:
    """One line for each stretch in which the same turns move, and then the schedule as a suite writes it."""
    stretches: list[tuple[Move, bool]] = []
    for move in played.moves:
        starts = not any(move.left)
        if stretches and stretches[-1][0].turns == move.turns and len(move.turns) == 1:
            starts = stretches.pop()[1]
        stretches.append((move, starts))
    said = [_describe_move(move, played.case, starts=starts) for move, starts in stretches]
    if len(said) > MOST_LINES:
        said[MOST_LINES - 1 :] = [msg("more_moves", "and {count} more moves", count=len(said) - MOST_LINES + 1)]
    if not played.schedule:
        return [*said, msg("serial_schedule", "schedule: []  # one after the other")]
    written = TOGETHER if played.schedule == (TOGETHER,) else f"[{', '.join(played.schedule)}]"
    return [*said, as_sentence(f"schedule: {written}")]


def _describe_move(move: Move, case: Case, *, starts: bool) -> Sentence:
    turns = [case.turns[number - 1] for number in move.turns]
    names = connected(AND, [turn.id for turn in turns])
    place = connected(AND, list(dict.fromkeys(move.reached))) or msg("a_standstill", "a standstill")
    if len(turns) > 1 and starts:
        return msg("turns_start_together", "{turns} start together, to {place}", turns=names, place=place)
    if len(turns) > 1:
        return msg("turns_go_on_together", "{turns} go on together, to {place}", turns=names, place=place)
    if starts:
        text = show(clip(as_text(turns[0].say), 38))
        return msg("turn_starts", "{turn} says {text} and runs to {place}", turn=names, text=text, place=place)
    return msg("turn_goes_on", "{turn} goes on to {place}", turn=names, place=place)
