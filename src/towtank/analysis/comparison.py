"""What changed between a baseline, A, and another run, B."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from towtank.analysis.divergence import PromptChanges, VolatileMask, find_call_divergence, find_divergence
from towtank.analysis.pairing import Pair, is_unfinished, pair_cases, pass_share
from towtank.analysis.sequential import LEAST_DROP, are_worse_together
from towtank.analysis.statistics import ALPHA, FEWEST, concentrations, mean_interval, pass_rate, sign_flip
from towtank.analysis.suspects import Suspect, find_suspects
from towtank.core.errors import InputError, unknown_name
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import Sentence, joined, msg
from towtank.store.formats import COMPARISON
from towtank.store.records import Record, reason_record
from towtank.store.repeats import stored_rounds
from towtank.store.run import Run, count_cases, first_few

_SIGNIFICANT = {
    (True, True): msg("and_b_worse", ", and B is significantly worse"),
    (True, False): msg("but_b_worse", ", but B is significantly worse"),
    (False, True): msg("but_b_better", ", but B is significantly better"),
    (False, False): msg("and_b_better", ", and B is significantly better"),
}
"""By whether B is worse, and whether any case regressed."""
_NEEDS_OLD_SERVICE = msg(
    "repeats_reach_one_service",
    "both sides now reach one service, which mostly fails there and may have changed since A ran. "
    "Deploy A's version too, and give its address with --a-env",
)


@dataclass
class Comparison:
    """Two runs, paired case by case."""

    a: Run
    b: Run
    pairs: list[Pair]
    """The cases that have a verdict in both runs. Every figure is over these."""
    unfinished: list[Pair]
    removed: list[CaseResult]
    added: list[CaseResult]
    p_value: float
    test: str
    """`mcnemar`, or with repeats `permutation` or `permutation_approximate`."""
    only_significant: bool = False
    suspects: list[Suspect] = field(default_factory=list)
    """Those of `regressed` that chance may explain."""

    @property
    def regressed(self) -> list[Pair]:
        """Passed only in A, whatever the cause."""
        return [pair for pair in self.pairs if pair.kind == "regressed"]

    @property
    def fixed(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.kind == "fixed"]

    @property
    def skipped(self) -> list[str]:
        """The ids of the cases that either run skipped, which are in no figure."""
        return list(dict.fromkeys(id for run in (self.a, self.b) for _, id in run.skipped))

    @property
    def unproven(self) -> list[Pair]:
        """Passed in A, and has no verdict in B."""
        return [pair for pair in self.unfinished if pair.a.status == "pass"]

    @property
    def difference(self) -> float:
        """B minus A, in the mean share of a case's trials that passed."""
        return float(sum(pair.change for pair in self.pairs) / len(self.pairs))

    @property
    def significant(self) -> bool:
        return self.p_value < ALPHA

    @property
    def verdict(self) -> Literal["passed", "failed", "undecided"]:
        if self._has_failed or any(suspect.is_presumed_regressed for suspect in self.suspects):
            return "failed"
        return "undecided" if self.open_suspects else "passed"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def open_suspects(self) -> list[Suspect]:
        """Those whose repeats could still change the verdict."""
        return [] if self._has_failed else [suspect for suspect in self.suspects if suspect.verdict == "undecided"]

    @property
    def _has_failed(self) -> bool:
        """For good: no repeat can change it."""
        if self.unproven or (self.significant and self.difference < 0):
            return True
        if self.only_significant:
            return False
        is_certain = len(self.regressed) > len(self.suspects)
        return is_certain or self._are_suspects_worse or any(each.verdict == "regressed" for each in self.suspects)

    @property
    def _are_suspects_worse(self) -> bool:
        return are_worse_together([suspect.tally for suspect in self.suspects])

    def sends_other_prompts(self, pairs: Sequence[Pair] | None = None) -> bool:
        """Whether the prompt, tools or model differ in any of these cases, by default the suspects."""
        prompts = PromptChanges()
        for pair in [suspect.pair for suspect in self.suspects] if pairs is None else pairs:
            self._divergence(pair, prompts)
        return bool(prompts.records())

    @property
    def suspects_sentence(self) -> Sentence:
        """How many of the cases that flipped are regressed, flaky and undecided."""
        verdicts = [suspect.record()["verdict"] for suspect in self.suspects]
        flaky, undecided = verdicts.count("flaky"), verdicts.count("undecided")
        parts = []
        if regressed := len(self.regressed) - flaky - undecided:
            parts.append(msg("cases_regressed", "{cases} regressed", cases=count_cases(regressed)))
        if self._are_suspects_worse:
            parts.append(msg("repeats_worse", "B did significantly worse in the repeats"))
        if undecided:
            parts.append(msg("cases_undecided", "{cases} may be flaky or regressed", cases=count_cases(undecided)))
        if any(suspect.needs_old_service for suspect in self.suspects):
            parts.append(_NEEDS_OLD_SERVICE)
        if flaky:
            parts.append(msg("cases_proved_flaky", "{cases} proved flaky", cases=count_cases(flaky)))
        return joined("; ", parts)

    @property
    def sentence(self) -> Sentence:
        is_worse, regressed = self.difference < 0, self.regressed
        reason = msg("no_case_regressed", "no case regressed")
        if regressed:
            reason = self.suspects_sentence
        if self.significant:
            reason += _SIGNIFICANT[is_worse, bool(regressed)]
        elif regressed and self.only_significant:
            reason += msg("change_not_significant", ", but the change is not significant")
        if self.unproven:
            cases = count_cases(len(self.unproven))
            reason += msg("passed_cases_unfinished", "; {cases} that passed in A did not finish in B", cases=cases)
        if skipped := self.skipped:
            facts = {"cases": count_cases(len(skipped)), "ids": first_few(skipped)}
            reason += msg("skipped_not_compared", "; {cases} skipped, and not compared ({ids})", **facts)
        return reason

    def record(self) -> Record:
        """Unlike the verdict, this reads traces."""
        prompts = PromptChanges()
        changed = [pair for pair in self.pairs if pair.change or pair.a.status != pair.b.status]
        return {
            **COMPARISON.header,
            "passed": self.passed,
            "verdict": self.verdict,
            **reason_record(self.sentence),
            "suspects": [suspect.record() for suspect in self.suspects],
            "error_rate": ALPHA,
            "least_drop": LEAST_DROP,
            "regressed": [pair.id for pair in self.regressed],
            "fixed": [pair.id for pair in self.fixed],
            "p_value": self.p_value,
            "test": self.test,
            "significant": self.significant,
            "difference": self.difference,
            "interval": mean_interval([pair.change for pair in self.pairs]),
            "paired": len(self.pairs),
            "a": _side(self.a, [pair.a for pair in self.pairs]),
            "b": _side(self.b, [pair.b for pair in self.pairs]),
            "added": [case.info.id for case in self.added],
            "removed": [case.info.id for case in self.removed],
            "unfinished": [pair.id for pair in self.unfinished],
            "skipped": self.skipped,
            "known_failures": [pair.id for pair in self.pairs if pair.b.is_known_failure],
            "measures": _measures(self.pairs),
            "concentrations": list(self._concentrations()),
            "cases": [self._case(pair, prompts) for pair in changed],
            "prompt_changes": prompts.records(),
        }

    def _case(self, pair: Pair, prompts: PromptChanges) -> Record:
        # Cases that only pass less often can fail a comparison too, so their prompts count.
        parting = self._divergence(pair, prompts) if pair.kind == "regressed" or pair.change < 0 else None
        return {
            "id": pair.id,
            "suite": pair.b.info.suite,
            "change": pair.kind,
            "a": _outcome(pair.a),
            "b": _outcome(pair.b),
            "parting": parting if pair.kind == "regressed" else None,
        }

    def _divergence(self, pair: Pair, prompts: PromptChanges) -> Record | None:
        """The first step that differs, and under `calls` the first tool call. Adds the case to `prompts`."""
        trials = _typical_trial(pair.a), _typical_trial(pair.b)
        traces = self.a.trace_of(trials[0]), self.b.trace_of(trials[1])
        mask = VolatileMask((self.a, self.b), traces)
        prompts.add(pair.id, *traces, mask)
        first = find_divergence(*traces, mask)
        calls = find_call_divergence(*traces, mask) if first and first["what"] != "call" else None
        for found in filter(None, (first, calls)):
            for side, trial in zip((found["a"], found["b"]), trials, strict=True):
                if side:
                    side["trial"] = trial.number
        return first and first | {"calls": calls}

    def _concentrations(self) -> Iterator[Record]:
        yield from map(structs.asdict, concentrations("tag", ((pair.b.info.tags, pair.change) for pair in self.pairs)))
        if sum(bool(pair.change) for pair in self.pairs) >= FEWEST:
            by_tool = ((_tools(self.a, pair.a) | _tools(self.b, pair.b), pair.change) for pair in self.pairs)
            yield from map(structs.asdict, concentrations("tool", by_tool))


def compare_runs(a: Run, b: Run, *, only_significant: bool = False) -> Comparison:
    """Every repeat of these two runs that the store holds is counted."""
    matched, removed, added = pair_cases(a.cases, b.cases)
    if not matched:
        ids = [", ".join(case.info.id for case in run.cases[:3]) or msg("no_case", "no case") for run in (a, b)]
        problem = msg("runs_share_no_case", "these runs have no case id in common. ")
        raise InputError(problem + msg("runs_begin_with", "A begins with {a}, and B with {b}.", a=ids[0], b=ids[1]))
    skipped = {id for run in (a, b) for _, id in run.skipped}
    removed, added = ([case for case in cases if case.info.id not in skipped] for cases in (removed, added))
    unfinished = [pair for pair in matched if is_unfinished(pair.a) or is_unfinished(pair.b)]
    pairs = [pair for pair in matched if not (is_unfinished(pair.a) or is_unfinished(pair.b))]
    if not pairs:
        problem = msg("no_case_finished_in_both", "no case finished in both runs, so there is nothing to compare. ")
        raise InputError(problem + msg("finish_both_runs", "Run them to the end."))
    p_value, is_exact = sign_flip(pair.change for pair in pairs)
    test = "permutation" if is_exact else "permutation_approximate"
    if all(len(pair.a.trials) == len(pair.b.trials) == 1 for pair in pairs):
        test = "mcnemar"
    comparison = Comparison(a, b, pairs, unfinished, removed, added, p_value, test, only_significant)
    if comparison.regressed and not only_significant:
        comparison.suspects = find_suspects(a, b, comparison.regressed, stored_rounds(a, b))
    return comparison


def _tools(run: Run, case: CaseResult) -> set[str]:
    return {step.name for trial in case.trials for step in run.trace_of(trial).tool_calls}


def _side(run: Run, cases: Sequence[CaseResult]) -> Record:
    return {
        "id": run.id,
        "pass": sum(case.status == "pass" for case in cases),
        "pass_rate": float(pass_rate(cases)),
        "trial_pass_rate": float(sum(map(pass_share, cases)) / len(cases)),
    }


def _outcome(case: CaseResult) -> Record:
    reason = reason_record(_typical_trial(case).sentence)
    return {"status": case.status, "passes": case.passes, "trials": len(case.trials), **reason}


def variant_run(run: Run, variant: str) -> Run:
    """One variant as a run of its own, so that two can be compared. Its ids lose their `[variant]`."""
    names = list(dict.fromkeys(case.info.variant for case in run.cases if case.info.variant))
    if not names:
        raise InputError(msg("run_has_no_variants", 'the run "{run}" has no variants.', run=run.id))
    if variant not in names:
        raise InputError(unknown_name(msg("noun_variant", "variant"), variant, names))
    part = replace(run, id=f"{run.id}[{variant}]", provenance=run.provenance | {"variant": variant})
    for case in run.cases:
        if case.info.variant == variant:
            info = structs.replace(case.info, id=case.info.written_id, variant="")
            part.plan([info])
            for trial in case.trials:
                part.add(structs.replace(trial, case=info))
    skipped = [info for info in run.skipped.values() if info.variant == variant]
    part.plan(structs.replace(info, id=info.written_id, variant="") for info in skipped)
    return part


def _measures(pairs: Sequence[Pair]) -> dict[str, Record]:
    """Means for one trial, over the cases that have the figure in both runs."""
    found = {}
    is_estimated = any(trial.usage.get("estimated") for pair in pairs for trial in (*pair.a.trials, *pair.b.trials))
    for name in ("seconds", "input_tokens", "output_tokens", "cost"):
        sides = [(_values(pair.a, name), _values(pair.b, name)) for pair in pairs]
        if both := [(statistics.fmean(a), statistics.fmean(b)) for a, b in sides if a and b]:
            a, b = map(statistics.fmean, zip(*both, strict=True))
            found[name] = {"a": a, "b": b, "change": b / a - 1 if a else None, "cases": len(both)}
            if is_estimated and name != "seconds":
                found[name]["estimated"] = True
    return found


def _values(case: CaseResult, measure: str) -> list[float]:
    values = [trial.duration if measure == "seconds" else trial.usage.get(measure) for trial in case.fair_trials]
    return [value for value in values if value is not None]


def _typical_trial(case: CaseResult) -> TrialResult:
    """The first that ended as its case did."""
    return next((trial for trial in case.trials if trial.status == case.status), case.trials[0])
