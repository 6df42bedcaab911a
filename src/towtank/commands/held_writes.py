"""Holding writes back: a written case runs once for real, and its results answer the writes of later trials.

`intercept.real_calls` decides what is a write, and holds back whatever these stubs do not cover.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from towtank.analysis.calls import tools_around
from towtank.commands.calls import calls_of, can_stub, stub_for, target_of, with_model_pinned
from towtank.core.errors import InputError
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.stub import Stub
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.intercept.real_calls import PLACEHOLDER, PROBLEM, listed
from towtank.intercept.tools.finder import uses_mcp


def as_written(case: Case, written: Suite) -> Case:
    """The case for its one real run. A suite that holds writes back by itself has none."""
    return replace(case, as_written=not written.hold_writes)


def run_as_written(engine: Engine, cases: Sequence[PreparedCase]) -> list[tuple[PreparedCase, TrialResult]]:
    """In the order of `cases`. Raises `InputError` as soon as one is stopped at a write that cannot be held back."""
    case_of = {id(prepared.info): prepared for prepared in cases}
    results = {}
    for result in engine.run(cases):
        _require_holdable(case_of[id(result.case)], result)
        results[id(result.case)] = result
    return [(prepared, results[key]) for key, prepared in case_of.items() if key in results]


def _require_holdable(prepared: PreparedCase, result: TrialResult) -> None:
    for problem in result.problems:
        if problem.check == PROBLEM:
            raise InputError(problem.sentence, prepared.case.source)
    loaded, trace = prepared.loaded, result.trace
    # Only now is it known what a factory makes. A tool that a model is offered has been checked already.
    if trace and not trace.of_kind("model") and loaded.suite.has_factory and not uses_mcp(loaded.driver.roots):
        loaded.policy.require_in_reach(trace.watched_tools, (*prepared.case.stubs, *loaded.suite.stubs))


def way_to_allow(tool: str) -> Sentence:
    return msg(
        "way_to_allow_tool",
        "If it changes nothing, add tools: {{{tool}: {{effect: read}}}}. To let it run all the same, "
        "add the stub {{tool: {tool}, forward: true}}, or give --real-writes",
        tool=tool,
    )


@dataclass
class HeldWrites:
    """What becomes of a written case's calls once its writes no longer run."""

    whole: Trace

    @property
    def trace(self) -> Trace:
        """Without the steps inside a held-back tool. The others keep their ids."""
        steps = self.whole.steps
        return structs.replace(self.whole, steps=[step for step in steps if not self._held_around(step)])

    @property
    def reached(self) -> list[Step]:
        return [step for step in calls_of(self.whole) if not self._held_around(step)]

    @property
    def tools(self) -> set[str]:
        return {step.name for step in self.reached if step.kind == "tool" and step.fact("writes")}

    @property
    def tools_with_calls(self) -> set[str]:
        """Held-back tools whose own calls are no longer made."""
        return {name for step in calls_of(self.whole) for name in self._held_around(step)[-1:]}

    @property
    def has_writes(self) -> bool:
        return any(step.fact("writes") for step in self.whole.steps)

    def without_inner_replies(self, case: Case) -> Case:
        """A script holds the replies to the model calls of a tool too, and would be out of step without them."""
        if not case.is_scripted or not any(map(self._held_around, self.whole.of_kind("model"))):
            return case
        turns = tuple(replace(turn, script=None) for turn in case.turns)
        return with_model_pinned(replace(case, script=None, turns=turns), self.trace)

    def stubs(self, own: Sequence[Stub], *, by_arguments: bool = False, with_reads: bool = False) -> list[Stub]:
        """They go after `own`, the user's. One stub shuts its whole host, so the reads that stay real are named.

        `by_arguments` ties each result to its arguments, for cases that will be mixed. `with_reads` names the reads
        even if no request is held back.
        """
        by_target: dict[str, list[Step]] = {}
        for step in self.reached:
            if step.kind != "model" and can_stub(step, self.whole):
                by_target.setdefault(target_of(step), []).append(step)
        answers: list[Stub] = []
        reads: list[Stub] = []
        for steps in by_target.values():
            is_real = any(step.served_by == "live" for step in steps)
            if any(step.fact("writes") for step in steps):
                answers += _answers(steps, own, by_arguments)
            elif is_real and steps[0].kind == "http":
                reads.append(stub_for(steps[0], forward=True, gives_consent=False))
            elif not is_real and not all(step.served_by == "fault" for step in steps):
                answers += _answers(steps, own, by_arguments)
        return answers + reads if with_reads or any(stub.http for stub in answers) else answers

    def explain(self, reason: Text) -> Sentence:
        """For a case that goes wrong only once its writes are held back."""
        if not self.tools:
            broken = msg("breaks_with_stubs", "with its requests or its recording as stubs, it no longer runs: ")
            return broken + reason
        broken = msg("breaks_when_held", "with {tools} held back, it no longer runs: ", tools=listed(self.tools))
        separator = " " if str(reason).endswith((".", "。")) else ". "
        return broken + reason + separator + way_to_allow(min(self.tools_with_calls or self.tools))

    def _held_around(self, step: Step) -> list[str]:
        return [tool.name for tool in tools_around(step, self.whole.steps) if tool.fact("writes")]


def _answers(steps: list[Step], own: Sequence[Stub], by_arguments: bool) -> Iterator[Stub]:
    """Each call gets the result that it had, and any further call, such as a retry, gets the last one."""
    lasting = [s for s in own if s.answers and not (s.fault or s.is_counted or s.probability)]
    uncovered = [(n, step) for n, step in enumerate(steps, 1) if not any(s.match.matches(step) for s in lasting)]
    if not uncovered:
        return
    known = [(number, step, _action(step)) for number, step in uncovered if step.served_by != "fault"]
    last = known[-1][2] if known else {"returns": PLACEHOLDER}
    for number, step, action in known:
        narrowing = _narrowing(number, step, steps)
        if action != last or (by_arguments and "args" in narrowing):
            yield stub_for(step, **narrowing, **action)
    yield stub_for(steps[-1], **last)
    if "fault" in last:
        # A fault alone leaves the call real.
        yield stub_for(steps[-1], returns=PLACEHOLDER)


def _narrowing(number: int, step: Step, steps: list[Step]) -> dict[str, Any]:
    """Arguments tell calls apart even after a retry has shifted their numbers."""
    if step.kind == "tool" and isinstance(step.input, dict) and [each.input for each in steps].count(step.input) == 1:
        return {"args": step.input}
    return {"on_call": (number,)}


def _action(step: Step) -> dict[str, Any]:
    if step.kind == "tool":
        if step.error:
            return {"fault": "error", "message": step.error}
        typed = step.fact("typed", step.output)
        return {"returns": step.output} if typed == step.output else {"returns": typed, "typed": True}
    if not step.output:
        return {"fault": "refused"}
    status, body = step.output["status"], step.output["body"]
    return {
        "status": None if status == 200 and body is not None else status,
        "returns": UNSET if body is None else body,
    }
