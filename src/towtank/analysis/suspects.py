"""The cases that passed only in A but may have done so by chance, and what their repeats show."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from towtank.analysis.pairing import Pair
from towtank.analysis.sequential import SuspectVerdict, Tally, rules_out_drop, verdict_of
from towtank.core.result import CaseResult
from towtank.core.trace import is_model_call
from towtank.store.agent_version import changed_code
from towtank.store.records import Record
from towtank.store.repeats import Round
from towtank.store.run import Run


@dataclass
class Suspect:
    """A case that flipped. It was chosen for that, so its first trials are not in its tally."""

    pair: Pair
    tally: Tally = field(default_factory=Tally)
    verdict: SuspectVerdict = "undecided"
    needs_repeats: bool = True
    """False for an agent in towtank's process that called no model. The flip stands unless repeats clear it."""
    has_one_service: bool = False
    """Both sides were repeated against one service, which may have been deployed anew since A ran."""

    @property
    def needs_old_service(self) -> bool:
        """One service always agrees with itself. If it mostly fails, A's pass may be that of a better version."""
        tally = self.tally
        passes = 2 * tally.both + tally.only_a + tally.only_b
        return self.has_one_service and rules_out_drop(tally) and passes < tally.trials

    @property
    def is_presumed_regressed(self) -> bool:
        return not (self.needs_repeats or self.tally.trials)

    def record(self) -> Record:
        tally = self.tally
        return {
            "id": self.pair.id,
            "suite": self.pair.b.info.suite,
            "verdict": "regressed" if self.is_presumed_regressed else self.verdict,
            "trials": tally.trials,
            "a_passes": tally.both + tally.only_a,
            "b_passes": tally.both + tally.only_b,
        }


def find_suspects(a: Run, b: Run, flipped: Sequence[Pair], rounds: Sequence[Round]) -> list[Suspect]:
    suspects = []
    for pair in flipped:
        if not (_can_repeat(a, pair.a) and _can_repeat(b, pair.b)):
            continue
        sources = _model_sources(a, pair.a) | _model_sources(b, pair.b)
        if "live" in sources or not sources:
            suspects.append(Suspect(pair, needs_repeats=bool(sources) or pair.a.is_flaky or pair.b.is_flaky))
    counted = (each for each in rounds if has_working_baseline(each) and not files_of_other_code(each, a, b))
    for repeated in counted:
        for suspect in suspects:
            in_a = repeated.a.find(*written_key(a, suspect.pair.a))
            in_b = repeated.b.find(*written_key(b, suspect.pair.b))
            if not (in_a and in_b):
                continue
            service = _service_of(repeated.a, in_a)
            is_one_service = service is not None and service == _service_of(repeated.b, in_b)
            if suspect.has_one_service and not is_one_service:
                # Those rounds had no A in them.
                suspect.tally = Tally()
            suspect.has_one_service = is_one_service
            for of_a, of_b in zip(in_a.trials, in_b.trials, strict=False):
                suspect.tally.add(of_a.status == "pass", of_b.status == "pass")
    for suspect in suspects:
        if not suspect.needs_old_service:
            suspect.verdict = verdict_of(suspect.tally, len(suspects))
    return suspects


def has_working_baseline(repeated: Round) -> bool:
    """Beside an A that only crashes, as one without its key does, any B would look good."""
    trials = (trial for case in repeated.a.cases for trial in case.trials)
    return any(trial.status in ("pass", "fail") and not trial.problems for trial in trials)


def files_of_other_code(repeated: Round, a: Run, b: Run) -> list[str]:
    """Of the modules in which A and B differ, those that a side did not repeat as it first had them."""
    files = []
    for file in changed_code(a.provenance, b.provenance):
        first = [run.provenance["code"][file] for run in (a, b)]
        if first != [run.provenance.get("code", {}).get(file) for run in repeated]:
            files.append(file)
    return files


def written_key(run: Run, case: CaseResult) -> tuple[str, str]:
    """The suite and id that select the case again, also where the run is one variant of another."""
    variant = run.provenance.get("variant")
    return case.info.suite, f"{case.info.id}[{variant}]" if variant else case.info.id


def _service_of(run: Run, case: CaseResult) -> tuple[str, str] | None:
    digest = run.provenance.get("services", {}).get(case.info.suite)
    return (digest, case.info.variant) if digest else None


def _can_repeat(run: Run, case: CaseResult) -> bool:
    """Only a suite's own cases can: not a log's, nor those of a test in Python."""
    return "inputs" in run.provenance and not case.info.suite.endswith(".py")


def _model_sources(run: Run, case: CaseResult) -> set[str]:
    """What answered the case's model calls. A model that could not be seen counts as live."""
    if run.options.get("mode") == "replay":
        return {"replay"}
    is_remote = case.info.suite in run.provenance.get("remote_suites", ())
    sources: set[str] = set()
    for trial in case.trials:
        trace = run.trace_of(trial)
        seen = {step.served_by for step in trace.steps if is_model_call(step)}
        may_hide_model = is_remote or any(step.served_by == "live" for step in trace.of_kind("http"))
        sources |= seen or ({"live"} if may_hide_model else set())
    # A fault says nothing of what the other calls would have reached.
    return sources - {"fault"}
