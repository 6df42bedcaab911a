"""Searches the orders of one race for a short schedule that goes wrong where its serial orders do not."""

import heapq
import itertools
import random
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace

from towtank.checks.concurrency import observed_outcome
from towtank.checks.side_effects import is_write
from towtank.commands.calls import trace_of
from towtank.commands.explorer import Explorer
from towtank.commands.race.races import Race
from towtank.commands.race.symptoms import OrderResult, SerialOrders, Symptom
from towtank.commands.tool_risk import is_idempotent
from towtank.core.finding import Finding
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step
from towtank.core.turn_graph import TOGETHER, Move
from towtank.core.values import as_text, clip, show
from towtank.core.words import AND, connected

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
        how = (self._race.title, *_describe_order(played, self._race), *([] if failing.repeats else [_NOT_REPEATED]))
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


def _describe_order(played: OrderResult, race: Race) -> list[Sentence]:
    """One line for each stretch in which the same turns move, and then the schedule as a suite writes it."""
    stretches: list[tuple[Move, bool]] = []
    for move in played.moves:
        starts = not any(move.left)
        if stretches and stretches[-1][0].turns == move.turns and len(move.turns) == 1:
            starts = stretches.pop()[1]
        stretches.append((move, starts))
    said = [_describe_move(move, played.case, race, starts=starts) for move, starts in stretches]
    if len(said) > MOST_LINES:
        said[MOST_LINES - 1 :] = [msg("more_moves", "and {count} more moves", count=len(said) - MOST_LINES + 1)]
    if not played.schedule:
        return [*said, msg("serial_schedule", "schedule: []  # one after the other")]
    written = TOGETHER if played.schedule == (TOGETHER,) else f"[{', '.join(played.schedule)}]"
    return [*said, msg("race_schedule", "schedule: {order}", order=written)]


def _describe_move(move: Move, case: Case, race: Race, *, starts: bool) -> Sentence:
    turns = [case.turns[number - 1] for number in move.turns]
    names = connected(AND, [race.turn_names.get(turn.id, turn.id) for turn in turns])
    place = connected(AND, list(dict.fromkeys(move.reached))) or msg("a_standstill", "a standstill")
    if len(turns) > 1 and starts:
        return msg("turns_start_together", "{turns} start together, to {place}", turns=names, place=place)
    if len(turns) > 1:
        return msg("turns_go_on_together", "{turns} go on together, to {place}", turns=names, place=place)
    if starts:
        text = show(clip(as_text(turns[0].say), 38))
        return msg("turn_starts", "{turn} says {text} and runs to {place}", turn=names, text=text, place=place)
    return msg("turn_goes_on", "{turn} goes on to {place}", turn=names, place=place)
