"""The `sweep`, `race` and `load` that a suite's gates ask for. Each runs as its own command would."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from towtank.analysis.statistics import percent
from towtank.commands.explorer import Search, read_accepted
from towtank.commands.load.command import Load, LoadPlan
from towtank.commands.race.command import RaceSearch, RaceSettings
from towtank.commands.selection import Selected
from towtank.commands.sweep.command import Sweep
from towtank.commands.sweep.faults import SweepSettings
from towtank.core.errors import InputError
from towtank.core.gate import Gate, LoadGoal, RaceGoal, SweepGoal
from towtank.core.options import Options
from towtank.core.sentences import Sentence, Text, joined, msg, msg_count
from towtank.core.suite import Case, Suite
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.imports import find_file
from towtank.store.records import Record
from towtank.store.run import count_cases, first_few
from towtank.store.searches import SearchResult
from towtank.store.wording import with_sentences

Notify = Callable[[Text], None]


@dataclass
class GateSearch:
    """One search of one gate, over that gate's cases. Bad settings are refused as it is made."""

    suite: Suite
    name: str
    gate: Gate
    command: str
    cases: Sequence[Case]

    def __post_init__(self) -> None:
        self._goal = goal = self.gate.searches[self.command]
        if isinstance(goal, LoadGoal):
            return
        file = find_file(goal.accept_file, self.suite.folder, self.gate.source) if goal.accept_file else None
        self._accepted = read_accepted((), file) | dict.fromkeys(goal.accept, self.gate.source)
        try:
            self._finder(goal, Options())
        except InputError as error:
            raise InputError(error.sentence, error.source or self.gate.source) from None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.suite.name, self.name, self.command

    def run(self, options: Options, notify: Notify) -> SearchResult:
        """Raises `KeyboardInterrupt` if it was cut short, since a part of a search proves nothing."""
        cases = count_cases(len(self.cases))
        notify(
            msg(
                "gate_search_begins",
                "{suite}: running {command} on {cases} for a gate",
                suite=self.suite.name,
                command=self.command,
                cases=cases,
            )
        )
        try:
            if isinstance(self._goal, LoadGoal):
                return self._load(self._goal, options, notify)
            return self._find(self._goal, options, notify)
        except InputError as error:
            why = self._redactor().sentence(error.sentence)
            said = msg("gate_search_refused", "{command} could not run: {why}", command=self.command, why=why)
            return SearchResult(*self.key, False, None, said)

    def _finder(self, goal: SweepGoal | RaceGoal, options: Options) -> Search:
        if isinstance(goal, RaceGoal):
            settings = RaceSettings(goal.switches, goal.orders, goal.seed, goal.only, full=goal.full)
            return RaceSearch(self.suite, self.cases, settings, options)
        faults = SweepSettings(goal.faults, goal.at, goal.invariants, goal.max_pairs, goal.seed, goal.answer_within)
        return Sweep(self.suite, self.cases, replace(faults, full=goal.full), options)

    def _find(self, goal: SweepGoal | RaceGoal, options: Options, notify: Notify) -> SearchResult:
        search = self._finder(goal, options)
        search.outcome.accepted = self._accepted
        search.outcome.is_partial |= bool(self.gate.tags)
        outcome = search.run(on_note=notify)
        if outcome.interrupted:
            raise KeyboardInterrupt
        record, found, command = outcome.record(), [finding.id for finding in outcome.new_findings], self.command
        if found:
            said = msg_count(
                "gate_search_found",
                "{command} has {count} finding ({ids})",
                "{command} has {count} findings ({ids})",
                count=len(found),
                command=command,
                ids=first_few(found),
            )
            return SearchResult(*self.key, False, len(found), said, record)
        if outcome.passed:
            said = msg_count(
                "gate_search_clean",
                "{command} is clean in {count} try",
                "{command} is clean in {count} tries",
                count=outcome.tried,
                command=command,
            )
            return SearchResult(*self.key, True, 0, said, record)
        why = next(map(outcome.redactor.sentence, outcome.errors), msg("gate_nothing_tried", "nothing was tried"))
        said = msg("gate_search_undecided", "{command} has no verdict: {why:first}", command=command, why=why)
        return SearchResult(*self.key, False, None, said, record)

    def _load(self, goal: LoadGoal, options: Options, notify: Notify) -> SearchResult:
        least = next((share for share in (goal.min_success, self.gate.pass_rate) if share is not None), 1)
        plan = LoadPlan(goal.duration, goal.rate, goal.stubs(self.suite.folder), least, goal.max_p95)
        load = Load(self.suite, plan, replace(options, concurrency=goal.concurrency))
        load.run(self.cases, notify)
        if load.interrupted:
            raise KeyboardInterrupt
        record = self._redactor().messages(load.record())
        missed = [variant for variant in record["variants"] if not variant["passed"]]
        said = joined("; ", map(_load_sentence, missed or record["variants"]))
        return SearchResult(*self.key, record["passed"], len(missed), said, with_sentences(record))

    def _redactor(self) -> Redactor:
        return Redactor(environment_secrets(), self.suite.recording.secrets)


def gate_searches(chosen: Selected) -> Iterator[GateSearch]:
    """Only for gates whose cases are all selected: a search of some of them could not meet the gate."""
    for suite, selected in chosen:
        for name, gate in suite.named_gates.items():
            cases = [case for case in selected if gate.is_over(case.tags)]
            if cases and len(cases) == sum(gate.is_over(case.tags) for case in suite.cases_to_run()):
                yield from (GateSearch(suite, name, gate, command, cases) for command in gate.searches)


def search_options(options: Options, max_cost: float | None) -> Options:
    """Of the run's options, those that its searches share. They replay what it recorded, and write no file."""
    mode = "replay" if options.mode == "record" else options.mode
    unwritten = replace(options, only_missing=False, prune=False, update_snapshots=False)
    return replace(unwritten, mode=mode, repeat=None, baseline=None, max_cost=max_cost)


def _load_sentence(variant: Record) -> Sentence:
    load = msg("gate_load", "load")
    if variant["variant"]:
        load = msg("gate_load_on", "load on {variant}", variant=variant["variant"])
    if not variant["passed"]:
        return msg("gate_load_missed", "{load} missed its goal: {why}", load=load, why=joined(", ", variant["misses"]))
    return msg(
        "gate_load_met",
        "{load} met its goal, with {success} success in {trials:,} trials",
        load=load,
        success=percent(variant["success_rate"]),
        trials=variant["trials"],
    )
