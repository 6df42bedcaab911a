"""From a suite's cases to the races among them, and their findings.

Up to four cases meet in every pair, and more each meet the next. A fifth of a race's orders at most are seeded. After
two races with the same calls, or 20 of one kind, further ones get six orders each. A race stops at its first finding,
whose schedule is shrunk and replayed three times. The sequence is the same in every run.
"""

import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from towtank.checks.concurrency import NoSecondEffect
from towtank.checks.isolation.check import NoSessionLeak, known_beforehand
from towtank.checks.side_effects import may_write
from towtank.commands.calls import can_stub, trace_of
from towtank.commands.explorer import Explorer, Search, SearchOutcome
from towtank.commands.held_writes import HeldWrites, as_written, run_as_written, way_to_allow
from towtank.commands.race import races
from towtank.commands.race.orders import FailingOrder, OrderSearch
from towtank.commands.race.races import KINDS, Customer, Race, customer_from, self_contained, suite_for_races, twins_of
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import msg
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import Case, Suite
from towtank.core.turn_graph import TOGETHER
from towtank.core.words import count
from towtank.drivers.shared_state.snapshot import Snapshot
from towtank.intercept.real_calls import listed
from towtank.intercept.tools.source import refuses_a_repeat

ALL_PAIRS_UP_TO = 4
IN_DEPTH = 2
"""Races of one shape that get all of their orders. Further ones differ only in their data."""
MOST_IN_DEPTH = 20
"""Of each kind."""
FEW_ORDERS = 6
SHORTEST_LIMIT = 3
"""Seconds for one order, and twice that for a service. Five times the cases' time alone is added."""
CPU_SECONDS = 30
"""For the orders of a search at its defaults. With an application's import and its cases, that is under a minute."""
_ONE_WORD = re.compile(r"(?!(?:and|or|not)$)[^\s()]+")
_NONE_PASSES = msg("no_case_passes_alone", "no case passes alone, so none can be raced. `towtank run` shows why.")
_SIMILAR = msg("race_twin_similar", "the same with other details")


@dataclass(frozen=True)
class RaceSettings:
    """Which races are run, and how many orders of each. An empty `only` means every kind."""

    switches: int = 2
    orders: int = 60
    seed: int = 0
    only: tuple[str, ...] = ()
    max_orders: int | None = None
    """In all races together. The race whose turn it is may still try its few."""
    full: bool = False

    @property
    def has_time_limit(self) -> bool:
        """Whoever asks for more than the defaults gets it all."""
        return not self.full and self.switches <= RaceSettings.switches and self.orders <= RaceSettings.orders


class _Running(NamedTuple):
    """A race, with its search and the orders that are still to come."""

    race: Race
    search: OrderSearch
    orders: Iterator[None]


class RaceSearch(Search):
    """Runs the cases that pass alone against each other, as concurrent sessions on one agent."""

    def __init__(self, suite: Suite, cases: Sequence[Case], settings: RaceSettings, options: Options) -> None:
        super().__init__(SearchOutcome("race", suite, is_partial=bool(settings.only)), suite_for_races(suite), options)
        self._suite, self._cases, self._settings = suite, cases, settings
        self._seen: set[tuple[str, Hashable]] = set()
        """The kind and signature of each finding."""
        self._hanging_kinds: set[str] = set()
        self._shapes = Counter[Hashable]()
        self._covered = Counter[bool]()
        self._held_tools: set[str] = set()

    def explore(self, explorer: Explorer) -> None:
        self._explorer, errors = explorer, self.outcome.errors
        live = [as_written(case, self._suite) for case in self._cases if not case.logged_traces]
        cases = [self_contained(case, self._suite, self.setting) for case in live]
        if not cases:
            errors.append(msg("nothing_to_race", "every case is a logged trace, so there is no agent to race"))
            return
        self._loaded = explorer.prepare(cases, self.setting)[0].loaded
        results = [self._passes_as_written(case) for case in cases]
        self._public = known_beforehand(trace_of(result) for result in results if result)
        # From here on, what was recorded is in the scripts and stubs.
        self._loaded.options = replace(self._loaded.options, mode="live")
        held = (self._with_writes_held(case, result) for case, result in zip(cases, results, strict=True) if result)
        customers = list(filter(None, held))
        if not customers:
            errors.append(_NONE_PASSES)
        if tools := self._held_tools:
            self.outcome.note(
                msg(
                    "race_hidden_by_held_tool",
                    "a race inside {tools}, such as a lost update or a leak through what a tool keeps, cannot "
                    "show, since a held-back tool always gives the same result. {remedy}",
                    tools=listed(tools),
                    remedy=way_to_allow(min(tools)),
                )
            )
        groups = itertools.groupby(sorted(customers, key=_variant), _variant)
        planned = [race for _, group in groups for race in self._races(list(group))]
        self._take_turns(deque(map(self._start, _varied_first(planned))))
        self._note_coverage()

    def _alone(self, case: Case) -> TrialResult:
        snapshot = Snapshot(self._loaded.driver.roots)
        prepared = self._explorer.prepare([case], self.setting)
        try:
            if case.as_written:
                return run_as_written(self._explorer.engine, prepared)[0][1]
            return self._explorer.run([case], self.setting)[0]
        finally:
            snapshot.restore()

    def _passes_as_written(self, case: Case) -> TrialResult | None:
        result = self._alone(case)
        # Without a check that a race can use, a trial has no verdict. That it ended well is then enough.
        if result.trace and not result.objections:
            return result
        self.outcome.note(
            msg(
                "race_case_fails_alone",
                "{case} is left out, since it does not pass alone: {why:first}",
                case=case.id,
                why=result.sentence,
            )
        )
        return None

    def _with_writes_held(self, case: Case, result: TrialResult) -> Customer | None:
        """A check may fail now, as one on what a write stored. It then fails in serial orders too, and is ignored."""
        held = HeldWrites(trace_of(result))
        self._held_tools |= held.tools
        customer = customer_from(
            held.without_inner_replies(replace(case, as_written=False)), held.trace, result.duration
        )
        is_replayed = any(step.served_by == "replay" for step in held.reached if step.kind != "model")
        if not (held.has_writes or is_replayed or held.whole.of_kind("http")):
            return customer
        stubs = held.stubs((*customer.case.stubs, *self.setting.stubs), by_arguments=True)
        case = replace(customer.case, stubs=(*customer.case.stubs, *stubs))
        again = self._alone(case)
        if again.problems or not again.trace:
            self.outcome.note(
                msg(
                    "race_case_left_out",
                    "{case} is left out: {why}",
                    case=case.id,
                    why=held.explain(msg("first_line_only", "{text:first}", text=again.sentence)),
                )
            )
            return None
        return Customer(case, again.trace, result.duration)

    def _twin(self, case: Case) -> Customer | None:
        result = self._alone(case)
        return customer_from(case, result.trace, result.duration) if result.trace and not result.objections else None

    def _writes_for_real(self, customer: Customer) -> bool:
        """Then no other order or amount may be made up for it. The user allowed the calls that the cases make."""
        policy, stubs = self._loaded.policy, (*customer.case.stubs, *self.setting.stubs)
        unwatched = (step for step in customer.trace.tool_calls if not can_stub(step, customer.trace))
        # Of a service that may do as it likes, no call need be seen.
        may_write_unseen = not self._loaded.driver.in_process and policy.may_always_run(ANY_TOOL, stubs)
        is_seen = any(step.fact("allowed_write") for step in customer.trace.steps)
        if is_seen or may_write_unseen or not all(policy.reads(step.name) for step in unwatched):
            self.outcome.note(
                msg(
                    "race_case_writes_for_real",
                    "{case} is not raced with other numbers, since it writes for real",
                    case=customer.case.id,
                )
            )
            return True
        return False

    def _races(self, customers: list[Customer]) -> Iterator[Race]:
        only = self._settings.only or KINDS
        # The suite's own may allow some texts.
        leak = next((check for check in self._suite.expect if isinstance(check, NoSessionLeak)), NoSessionLeak())
        leak = replace(leak, allow=(*leak.allow, *self._public))
        for customer in (customer for customer in customers if not customer.is_one_conversation):
            race = races.own_turns(customer, leak)
            if race is None:
                self.outcome.note(
                    msg(
                        "race_case_is_sequential",
                        "{case} is left out, since each of its turns depends on the one before",
                        case=customer.case.id,
                    )
                )
            elif race.kind in only:
                yield race
        customers = [customer for customer in customers if customer.is_one_conversation]
        twins = self._twins(customers)
        if "sessions" in only:
            for one, other in _pairs(customers):
                yield races.two_sessions(one, other, leak)
            for customer, twin in twins:
                if twin is not customer:
                    yield races.two_sessions(customer, twin, leak, _SIMILAR)
                yield races.two_sessions(customer, customer, leak, msg("race_twin_same", "the same"))
        if getattr(self._loaded.driver, "drives_framework", False):
            remedy = msg("name_function_to_race", "To test that, name the function of yours that calls the agent.")
            self.outcome.note(
                msg(
                    "framework_messages_not_raced",
                    "a framework's object was sent no two messages at once in one session. {remedy}",
                    remedy=remedy,
                )
            )
            return
        steady = [customer for customer in customers if not customer.has_faults]
        if "messages" in only:
            alone = [(customer, None) for customer in steady if len(customer.case.turns) > 1]
            for first, second in (*alone, *_pairs(steady), *(pair for pair in twins if not pair[0].has_faults)):
                third = next((each for each in steady if each is not first and each is not second), None)
                yield races.two_messages(first, second, third)
        if "resend" in only:
            yield from self._resends(steady)

    def _twins(self, customers: list[Customer]) -> list[tuple[Customer, Customer]]:
        """One customer of each shape meets its like, since two errands that differ may share no code."""
        firsts = {customer.shape: customer for customer in reversed(customers)}
        found = []
        for customer in reversed(firsts.values()):
            others = twins_of(customer.case, self._suite.tools, renumbers=not self._writes_for_real(customer))
            twins = filter(None, map(self._twin, others))
            found.append((customer, next((twin for twin in twins if twin.shape == customer.shape), customer)))
        return found

    def _resends(self, customers: list[Customer]) -> Iterator[Race]:
        writing, guarded = [], set()
        for customer in customers:
            steps = customer.trace.steps
            turns = set()
            for step in (step for step in steps if may_write(step, steps, self._suite.tools)):
                if step.kind == "tool" and step.served_by != "live" and refuses_a_repeat(step.name):
                    guarded.add(step.name)
                else:
                    turns.add(step.turn)
            writing += [races.resend(customer, number, NoSecondEffect()) for number in sorted(turns)]
        yield from writing
        if guarded:
            note = msg(
                "repeat_refused_behind_stub",
                "no request was sent twice for {tools}, whose own code refuses a repeat behind the stub",
                tools=listed(guarded),
            )
            self.outcome.note(note)
        elif not writing:
            self.outcome.note(
                msg(
                    "no_write_to_resend",
                    'no request was sent twice, since no case calls a tool that has "effect: write"',
                )
            )

    def _start(self, race: Race) -> _Running:
        settings = self._settings
        self._shapes[race.shape] += 1
        self._shapes[race.kind] += self._shapes[race.shape] <= IN_DEPTH
        in_depth = self._shapes[race.shape] <= IN_DEPTH and self._shapes[race.kind] <= MOST_IN_DEPTH
        most = settings.orders if in_depth else min(settings.orders, FEW_ORDERS)
        limited = replace(race, case=replace(race.case, timeout=self._limit(race)))
        search = OrderSearch(self._explorer, self.setting, limited)
        return _Running(race, search, search.try_orders(settings.switches, most, settings.seed))

    def _take_turns(self, waiting: deque[_Running]) -> None:
        """Each race gets a few orders before any gets more, so that a search which ends early has been a broad one."""
        began = self._explorer.engine.cpu_seconds
        while waiting and not self._is_spent(began):
            running = waiting.popleft()
            if running.race.kind in self._hanging_kinds:
                self._report(running)
            elif len(list(itertools.islice(running.orders, FEW_ORDERS))) == FEW_ORDERS:
                waiting.append(running)
            elif not self._conclude(running):
                self._report(*waiting)
                return
        if waiting:
            self._stop_early(waiting)

    def _is_spent(self, began: float) -> bool:
        """By the processor's time, which other work on the machine hardly changes."""
        settings = self._settings
        if settings.max_orders:
            return self.outcome.tried >= settings.max_orders
        return settings.has_time_limit and self._explorer.engine.cpu_seconds - began > CPU_SECONDS

    def _stop_early(self, unfinished: deque[_Running]) -> None:
        begun = [running for running in unfinished if running.search.carried_out]
        self.outcome.leave_out(
            msg(
                "race_stopped_early",
                "the search was cut short. Races not begun: {unbegun}. Begun but not finished: {begun}. "
                "--full runs them all, and --max-orders {tried} repeats this search on any machine",
                unbegun=len(unfinished) - len(begun),
                begun=len(begun),
                tried=self.outcome.tried,
            )
        )
        self._report(*begun)

    def _conclude(self, running: _Running) -> bool:
        """Returns whether further races can run."""
        race, search = running.race, running.search
        found = search.failing
        if search.trouble:
            self._note_trouble(race, search)
        if not found:
            self._covered[search.covers_bound] += bool(search.carried_out) and not search.trouble
            return True
        self._report(running)
        return not found[-1].played.has_hung or self._can_go_on_after_hang(race)

    def _report(self, *races: _Running) -> None:
        for race, search, _ in races:
            for failing in search.failing:
                self._report_order(race, search, failing)

    def _report_order(self, race: Race, search: OrderSearch, failing: FailingOrder) -> None:
        key = (failing.symptom.kind, failing.symptom.signature)
        if key in self._seen:
            return
        failing = search.shrunk(failing)
        if failing.symptom.is_comparison and not failing.repeats and failing.played.schedule != (TOGETHER,):
            odd = msg(
                "odd_outcome_not_repeated", "an odd outcome did not come again in the same order, so it is no finding"
            )
            self.outcome.note(f"{race.title}: {odd}")
        else:
            self._seen.add(key)
            self.outcome.add(replace(search.finding(failing), again=self._again(race)))

    def _again(self, race: Race) -> str:
        """The command that runs this race with as few others as can be."""
        ids = list(dict.fromkeys(customer.case.id for customer in race.customers))
        # Several ids are selected with `or`, in which each must be one word.
        can_select = len(ids) == 1 or all(_ONE_WORD.fullmatch(each) for each in ids)
        words = ["-k", " or ".join(ids)] if can_select else []
        words += ["--only", race.kind]
        for name in ("switches", "orders", "seed"):
            if getattr(self._settings, name) != getattr(RaceSettings, name):
                words += [f"--{name}", str(getattr(self._settings, name))]
        return self.command_with(*words, *(["--full"] if self._settings.full else []))

    def _note_trouble(self, race: Race, search: OrderSearch) -> None:
        why = search.trouble
        if search.carried_out:
            self.outcome.note(
                msg(
                    "some_orders_not_run",
                    "{race}: some orders could not be carried out: {why:first}",
                    race=race.title,
                    why=why,
                )
            )
            return
        trouble = msg("race_not_run", "{race}: it could not be carried out: {why:first}", race=race.title, why=why)
        if race.kind == "sessions":
            self.outcome.errors.append(trouble)
        else:
            self.outcome.note(trouble)

    def _can_go_on_after_hang(self, race: Race) -> bool:
        self._hanging_kinds.add(race.kind)
        self.outcome.note(
            msg(
                "races_skipped_after_hang",
                'after a hang, which takes the whole time limit, no more races of "{kind}" were run',
                kind=race.kind,
            )
        )
        if self._loaded.driver.in_process or self._suite.environment:
            return True
        self.outcome.note(msg("search_ended_by_hang", "the search ended there, since the service may still hang"))
        return False

    def _limit(self, race: Race) -> float:
        """A hang costs the whole limit, so without one that was set it follows from how long the cases take alone."""
        alone = sum(customer.duration for customer in race.customers)
        if self._loaded.options.timeout:
            return self._loaded.options.timeout
        given = race.case.timeout or self._suite.timeout
        shortest = SHORTEST_LIMIT * (1 if self._loaded.driver.in_process else 2)
        return max(given, math.ceil(3 * alone)) if given else shortest + math.floor(5 * alone)

    def _note_coverage(self) -> None:
        whole, part = self._covered[True], self._covered[False]
        bound = msg(
            "orders_within_bound",
            "every order with up to {switches}",
            switches=count(self._settings.switches, "switch"),
        )
        if whole:
            self.outcome.note(
                msg(
                    "clean_races_covered",
                    "{races} without a finding ran in {bound}, and released together",
                    races=count(whole, "race"),
                    bound=bound,
                )
            )
        if part:
            self.outcome.note(
                msg(
                    "clean_races_have_untried_orders",
                    "{races} without a finding had more orders than were tried. See --orders.",
                    races=count(part, "race"),
                )
            )


def _varied_first(planned: list[Race]) -> list[Race]:
    """First the races whose cases are new to their kind, and then the rest. In both, the kinds alternate."""
    seen, places, ranks = set[Hashable](), Counter[Hashable](), []
    for race in planned:
        parts = [(race.kind, customer.shape) for customer in race.customers[:2]]
        is_repeat = not seen.isdisjoint(parts)
        if not is_repeat:
            seen.update(parts)
        places[race.kind, is_repeat] += 1
        ranks.append((is_repeat, places[race.kind, is_repeat]))
    return [race for _, race in sorted(zip(ranks, planned, strict=True), key=lambda pair: pair[0])]


def _variant(customer: Customer) -> str:
    return customer.case.variant.label if customer.case.variant else ""


def _pairs(customers: list[Customer]) -> list[tuple[Customer, Customer]]:
    """Of many cases each meets the next, so that the work grows with their number and not its square."""
    if len(customers) <= ALL_PAIRS_UP_TO:
        return list(itertools.combinations(customers, 2))
    return list(itertools.pairwise([*customers, customers[0]]))
