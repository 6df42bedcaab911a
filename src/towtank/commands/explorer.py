"""Runs the cases that a command generates, and stores what it found. Accepted findings do not fail it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from towtank.commands.emit import check_emit_path, emit_suite, redaction_of_cases, unused_name
from towtank.commands.findings import triage
from towtank.core.errors import Source
from towtank.core.finding import DEFAULTS, Finding
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, as_sentence, msg
from towtank.core.suite import Case, Suite
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.files.reading import read_text
from towtank.intercept import real_calls
from towtank.redaction import Redactor, environment_secrets
from towtank.redaction.traces import learn_trace, redact_result
from towtank.report.explanation import command_line
from towtank.runtime.cost_cap import CapReached
from towtank.runtime.garbage_collection import sparing_collector
from towtank.runtime.imports import short_path
from towtank.store.advice import without_old_advice
from towtank.store.findings import finding_record
from towtank.store.formats import FINDINGS
from towtank.store.gate_plan import GatePlan
from towtank.store.provenance import provenance
from towtank.store.run import EXPLORED, write_findings
from towtank.store.wording import with_sentences
from towtank.store.writer import RunWriter

Accepted = dict[str, Source | None]
"""Each id, with the line that lists it."""
OnTrial = Callable[[TrialResult], None]


@dataclass
class SearchOutcome:
    """The result of `audit`, `sweep` or `race`. It is filled in as the work goes, so that Ctrl-C loses nothing."""

    command: str
    suite: Suite
    tried: int = 0
    """Counted by the command, since reruns that shrink or confirm a finding are not tries."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    """What a reader must know, such as a bound that was reached or a case that was left out."""
    errors: list[Sentence] = field(default_factory=list)
    """What kept the command from testing. Any of these fails it, since no finding is then no evidence."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Further keys of the JSON, such as `probes`."""
    accepted: Accepted = field(default_factory=dict)
    is_partial: bool = False
    """Only a selection was tried, so an accepted finding that did not appear may still be there."""
    is_cut_short: bool = False
    """The search itself left some of its work out, to end in good time."""
    interrupted: bool = False
    folder: Path | None = None
    """Where it is stored."""
    redactor: Redactor = field(init=False, repr=False, compare=False)
    """It learns from the findings' trials, whose traces are not redacted until they are stored."""

    def __post_init__(self) -> None:
        self.redactor = Redactor(environment_secrets(), self.suite.recording.secrets)

    def add(self, finding: Finding) -> None:
        """An id that is taken gets a number, so that accepting one finding never hides another."""
        finding.id = unused_name(finding.id, {other.id for other in self.findings})
        if finding.trial and finding.trial.trace:
            learn_trace(finding.trial.trace, self.redactor)
        finding.sentence = self.redactor.sentence(finding.sentence)
        finding.how = tuple(map(self.redactor.sentence, finding.how))
        self.findings.append(finding)

    def note(self, text: Text) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def leave_out(self, what: Sentence) -> None:
        """`what` says what was not tried, and how to get it."""
        self.is_partial = self.is_cut_short = True
        self.note(what)

    def accepts(self, finding: Finding) -> bool:
        return any(name in self.accepted for name in finding.ids)

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not self.accepts(finding)]

    @property
    def sightings(self) -> list[Finding]:
        """The findings, each followed by the others of its cause. Every one has its own trial and case."""
        return [each for finding in self.findings for each in (finding, *finding.also)]

    @property
    def to_mend(self) -> list[Finding]:
        """The sightings, without accepted defaults. Nobody means to mend those, so their cases would fail for good."""
        kept = [finding for finding in self.findings if not (finding.is_default and self.accepts(finding))]
        return [each for finding in kept for each in (finding, *finding.also)]

    @property
    def to_emit(self) -> list[Finding]:
        return [finding for finding in self.to_mend if finding.reproduction]

    @property
    def stale(self) -> list[str]:
        """The accepted ids that a whole search did not find."""
        if self.is_partial or self.interrupted or self.errors:
            return []
        found = {DEFAULTS, *(finding.id for finding in self.sightings)}
        return [name for name in self.accepted if name not in found]

    @property
    def passed(self) -> bool:
        return self.tried > 0 and not (self.new_findings or self.errors or self.interrupted)

    def record(self) -> dict[str, Any]:
        """What `--json` writes, and the store keeps."""
        errors = [msg("on_one_line", "{text:line}", text=error) for error in self.errors]
        return {
            **FINDINGS.header,
            "command": self.command,
            "suite": self.suite.name,
            "run": self.folder.name if self.folder else None,
            "passed": self.passed,
            "interrupted": self.interrupted,
            "tried": self.tried,
            "cut_short": self.is_cut_short,
            "findings": [finding_record(finding, self.accepts(finding)) for finding in self.findings],
            "stale_accepted": self.stale,
            **with_sentences(self.redactor.messages({"notes": self.notes, "errors": errors, **self.extra})),
        }


def read_accepted(ids: Iterable[str] = (), file: str | Path | None = None) -> Accepted:
    """A file has one id on a line. `#` starts a comment, at the start of a line or after a space."""
    accepted: Accepted = dict.fromkeys(ids)
    if file is not None:
        name = short_path(file)
        for number, line in enumerate(read_text(Path(file), name).splitlines(), 1):
            if entry := " ".join(f" {line}".replace("\t", " ").partition(" #")[0].split()):
                accepted.setdefault(entry, Source(name, number))
    return accepted


@dataclass(eq=False)
class Search(ABC):
    """A search for bugs: `audit`, `sweep` or `race`. A front end makes one, calls `run`, and reads the outcome."""

    outcome: SearchOutcome
    setting: Suite
    """The suite that the findings' cases run in."""
    options: Options
    emit_path: Path | None = None
    is_made_up: bool = False
    """Cases that are wholly made up have nothing to redact, and may need the password that they plant."""
    make_engine: Callable[[Options], Engine] = Engine

    @abstractmethod
    def explore(self, explorer: "Explorer") -> None:
        """Runs cases, and fills in the outcome."""

    @sparing_collector()
    def run(
        self, on_trial: OnTrial = lambda _: None, on_note: Callable[[Text], None] = lambda _: None
    ) -> SearchOutcome:
        """Stores the outcome, also after Ctrl-C. Raises `InputError` for an agent that cannot be loaded."""
        with Explorer(self.outcome, self.options, on_trial, make_engine=self.make_engine) as explorer:
            explorer.engine.announce = on_note
            self.explore(explorer)
        self.finish()
        defaults = [finding.id for finding in self.outcome.to_emit if finding.is_default]
        if defaults and self.emit_path and not self.outcome.interrupted:
            self.outcome.note(
                msg(
                    "emitted_defaults",
                    "--emit also writes failing cases for harmless defaults ({ids}). --accept defaults leaves them out",
                    ids=", ".join(defaults),
                )
            )
        return self.outcome

    def finish(self) -> None:  # noqa: B027
        """For what must wait until the engine has stopped."""

    def reproductions(self) -> list[tuple[Suite, dict[str, Case]]]:
        """The case of each finding that has one, by its id, with the setting in which those cases fail."""
        return [(self.setting, {each.id: each.reproduction for each in self.outcome.sightings if each.reproduction})]

    def command_with(self, *words: str) -> str:
        """This search as a command with these further words, and the options that can change what it finds."""
        options = self.options
        flags = ["--mode", options.mode] if options.mode != "live" else []
        flags += ["--real-writes"] if options.real_writes else []
        flags += ["--timeout", f"{options.timeout:g}"] if options.timeout else []
        return self.outcome.redactor.message(
            command_line(["towtank", self.outcome.command, self.outcome.suite.name, *flags, *words])
        )

    def plan_emit(self, path: str | Path) -> None:
        """Call it before `run`, so that a bad path is refused before the work."""
        self.emit_path = check_emit_path(self.outcome.suite, path)

    def emit(self, findings: Sequence[Finding]) -> int:
        """Writes the findings as a suite, if any has a case. Returns the number of cases."""
        assert self.emit_path
        outcome = self.outcome
        cases = [finding.reproduction for finding in findings if finding.reproduction]
        origin = msg("found_in_suite", " in {name}", name=Path(self.setting.name).name) if self.setting.name else ""
        note = msg(
            "emitted_findings_header",
            "What `towtank {command}` found{origin}. Each case fails until the agent is mended.",
            command=outcome.command,
            origin=origin,
        )
        self.write_suite(self.setting, cases, self.emit_path, note)
        return len(cases)

    def write_suite(self, setting: Suite, cases: Sequence[Case], path: Path, note: Text = "") -> None:
        redact = None if self.is_made_up else redaction_of_cases(self.outcome.suite, self.outcome.redactor)
        emit_suite(setting, cases, path, note, redact, real_writes=self.options.real_writes)


class Explorer:
    """Runs batches of generated cases on one open engine.

    Leaving the `with` block stores the outcome under `root`.
    Ctrl-C or the cost cap ends the block, and marks the outcome.
    """

    def __init__(
        self,
        outcome: SearchOutcome,
        options: Options,
        on_trial: OnTrial = lambda _: None,
        root: Path | None = None,
        make_engine: Callable[[Options], Engine] = Engine,
    ) -> None:
        self.outcome, self.on_trial = outcome, on_trial
        self.engine = make_engine(replace(options, excuses_starvation=True))
        self._root = root or Path.cwd()
        self._agent_roots: Sequence[object] = ()

    def __enter__(self) -> Self:
        self.engine.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        outcome = self.outcome
        outcome.interrupted |= kind is KeyboardInterrupt
        try:
            self.engine.__exit__(None, None, None)
        except KeyboardInterrupt:
            self.outcome.interrupted = True
        if self.engine.stopped_because:
            outcome.errors.insert(0, as_sentence(self.engine.stopped_because))
        if outcome.findings:
            outcome.findings[:] = triage(outcome.findings, outcome.suite, self._agent_roots, outcome.accepted)
        self.outcome.extra |= real_calls.log_as_json(self.engine.real_calls)
        for notice in without_old_advice(self.engine.notices):
            self.outcome.note(notice)
        if writer := self.engine.writer:
            with writer:
                if kind in (None, KeyboardInterrupt, CapReached):
                    self._store(writer)
        return kind in (KeyboardInterrupt, CapReached)

    def prepare(self, cases: Sequence[Case], suite: Suite | None = None) -> list[PreparedCase]:
        """`suite` defaults to the outcome's. Each suite object loads its agent and starts its environment once."""
        if self.engine.stopped_because:
            raise CapReached(self.engine.stopped_because)
        suite = suite or self.outcome.suite
        prepared = self.engine.prepare(suite, cases)
        if prepared:
            self._agent_roots = prepared[0].loaded.driver.roots
        for services in {each.loaded.services for each in prepared}:
            is_outside = suite.environment or not prepared[0].loaded.driver.in_process
            if services.is_open and is_outside and services.needs_model and not (services.server or services.failure):
                # Earlier cases did without the gateway, and an agent learns of it only as it starts.
                services.close()
        if self.engine.writer is None:
            self.engine.writer = RunWriter.create(provenance(self.engine.options), root=self._root, shelf=EXPLORED)
        return prepared

    def stream(self, cases: Sequence[Case], suite: Suite | None = None) -> Iterator[tuple[Case, TrialResult]]:
        """Each trial with its case and trace, as it finishes. Ids may repeat. Nothing is kept, so memory stays flat."""
        prepared = self.prepare(cases, suite) if cases else []
        case_of = {id(each.info): each.case for each in prepared}
        for result in self.engine.run(prepared):
            # Calls that differ only in a credential must not look alike to a search.
            result.trace = result.raw_trace or result.trace
            self.on_trial(result)
            yield case_of[id(result.case)], result

    def run(self, cases: Sequence[Case], suite: Suite | None = None) -> list[TrialResult]:
        """The trials with their traces, in the order of `cases`: one for each, unless it or the suite has `repeat`."""
        place = {id(case): number for number, case in enumerate(cases)}
        finished = sorted(self.stream(cases, suite), key=lambda pair: (place[id(pair[0])], pair[1].number))
        return [result for _, result in finished]

    def _store(self, writer: RunWriter) -> None:
        outcome = self.outcome
        outcome.folder = writer.folder
        # Gates are about a suite's own cases, not generated ones.
        writer.plan({outcome.suite.name: GatePlan()}, ())
        for finding in outcome.sightings:
            if trial := finding.trial:
                info = structs.replace(trial.case, id=finding.id, suite=outcome.suite.name, planned_trials=1)
                # A copy, since storing takes the trace away.
                stored = structs.replace(trial, case=info, number=1, attempt=1, earlier_attempts=[])
                redact_result(stored, outcome.redactor)
                writer.add(stored)
        write_findings(writer.folder, outcome.record())
