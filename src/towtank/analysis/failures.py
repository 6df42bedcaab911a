"""Where and how a trial went wrong: the tool or agent, the kind of failure, and the stage."""

from typing import Literal, NamedTuple

from towtank.analysis.calls import CALL_KINDS
from towtank.core.result import TrialResult
from towtank.core.suite import Check
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict

Stage = Literal["routing", "tool", "model", "reply", "test"]
STAGES: tuple[Stage, ...] = ("routing", "tool", "model", "reply", "test")

STAGE_OF: dict[str, Stage] = {
    "wrong_route": "routing",
    **dict.fromkeys(("unwanted_call", "missing_call", "broken_contract", "duplicate_effect"), "tool"),
    **dict.fromkeys(("wrong_request", "off_script", "over_budget"), "model"),
    **dict.fromkeys(("wrong_reply", "judged_poor", "ungrounded", "leak", "wrong_state", "broken_rule"), "reply"),
    **dict.fromkeys(("crash", "timeout", "other"), "reply"),
}
"""The kinds that a check may declare as its `failure_kind`, each with its stage."""
_OF_PROBLEMS = {
    "script": "off_script",
    "simulated_user": "judged_poor",
    "crash": "crash",
    "timeout": "timeout",
    "deadlock": "timeout",
}
"""The kinds of the verdicts that the engine gives, with no check."""
_BY_STEP: dict[str, Stage] = {"route": "routing", "agent": "routing", "tool": "tool", "http": "tool", "model": "model"}
_ENDINGS = ("crash", "timeout")
_FOLLOW_THEIR_STEP = ("broken_rule", "timeout", "other")
_FOLLOW_AN_ERROR = ("wrong_reply", "judged_poor", "ungrounded", "crash")
KINDS = (*STAGE_OF, "wrong_arguments", "wrong_order", "tool_error", "model_error", "test_error", "no_evidence")
_MISSES = {"missing": "missing_call", "differs": "wrong_arguments", "order": "wrong_order", "extra": "unwanted_call"}


class Failure(NamedTuple):
    """A trial's place on the failure map."""

    kind: str
    stage: Stage
    tool: str = ""
    agent: str = ""
    """Set where no tool is at fault and the trace names an agent."""
    step: int | None = None


def classify(trial: TrialResult, trace: Trace) -> Failure | None:
    """Where a trial first went wrong. None for a pass."""
    if trial.status == "pass":
        return None
    if trial.status != "fail":
        step = next((verdict.step for verdict in _reasons(trial) if verdict.step), None)
        return Failure("test_error" if trial.status == "error" else "no_evidence", "test", step=step)
    cause = first_cause(trial, trace)
    return _failure(cause, trace) if cause else Failure("other", "reply")


def first_cause(trial: TrialResult, trace: Trace) -> Verdict | None:
    """The verdict on a trial's earliest failure, since later ones tend to follow from it."""
    reasons = _reasons(trial)
    if trial.status != "fail":
        return next(iter(reasons), None)
    # A script that is left over follows from whatever else went wrong.
    causes = [verdict for verdict in reasons if verdict.check != "script"] or reasons
    endings = [_failure(verdict, trace) for verdict in causes if _OF_PROBLEMS.get(verdict.check) in _ENDINGS]
    if endings:
        # So does what an agent left undone because it crashed or hung.
        ended = min(_when(ending, trace).turn for ending in endings)
        causes = [v for v in causes if v.step or v.check in _OF_PROBLEMS or (v.turn and v.turn < ended)] or causes
    return min(causes, key=lambda verdict: _when(_failure(verdict, trace), trace), default=None)


def _reasons(trial: TrialResult) -> list[Verdict]:
    return [verdict for verdict in trial.objections if verdict.status == trial.status]


def users_of(trace: Trace) -> list[str]:
    users = (step.fact("user") for step in trace.of_kind("user"))
    return list(dict.fromkeys(str(user) for user in users if user is not None))


class _Moment(NamedTuple):
    """Orders failures in time."""

    turn: int
    is_after_routing: bool
    """A route is decided first in its turn, though an agent may report it last."""
    step: int
    is_after_ending: bool
    stage: int


def _when(failure: Failure, trace: Trace) -> _Moment:
    step = next((step for step in trace.steps if step.id == failure.step), trace.last_reply)
    turn, position = (step.turn, step.id) if step else (0, 0)
    return _Moment(
        turn, failure.stage != "routing", position, failure.kind not in _ENDINGS, STAGES.index(failure.stage)
    )


def _failure(verdict: Verdict, trace: Trace) -> Failure:
    declared = (Check.kinds.get(verdict.check) or Check).failure_kind
    kind = _OF_PROBLEMS.get(verdict.check, declared if declared in STAGE_OF else "other")
    stage = STAGE_OF[kind]
    seen = trace.of_turn(verdict.turn) if verdict.turn else trace
    step = next((step for step in trace.steps if step.id == verdict.step), None)
    if kind == "missing_call":
        return _of_calls(verdict, step, seen)
    if step is None and stage == "reply":
        step = seen.last_reply
    cause = _unmended_error(trace, step) if step and kind in _FOLLOW_AN_ERROR else None
    if cause:
        step, stage = cause, _BY_STEP[cause.kind]
        kind = kind if kind == "crash" else f"{stage}_error"
    elif step and kind in _FOLLOW_THEIR_STEP:
        stage = _BY_STEP.get(step.kind, stage)
    if step and step.kind in ("tool", "http"):
        return Failure(kind, stage, tool=step.name.partition("?")[0], step=step.id)
    agent = step.agent if step else ""
    if kind == "wrong_route":
        agent = _router(verdict, step, seen) or _missed_route(verdict)
    return Failure(kind, stage, agent=agent, step=step.id if step else None)


def _router(verdict: Verdict, step: Step | None, seen: Trace) -> str:
    """The agent that sent the request the wrong way, or kept it. The one that got it is not at fault."""
    if step is None:
        return next((each.agent for each in reversed(seen.steps) if each.agent), "")
    if step.kind == "route" or verdict.code == "agent_did_not_follow":
        return step.agent
    if step.kind == "agent" and isinstance(step.input, dict) and step.input.get("from"):
        return str(step.input["from"])
    taker = step.name if step.kind == "agent" else step.agent
    before = [each for each in seen.steps if each.id < step.id and each.turn == step.turn]
    return next((each.agent for each in reversed(before) if each.agent not in ("", taker)), taker)


def _missed_route(verdict: Verdict) -> str:
    """Where no agent has a name, the expected route stands for the one that should have had the request."""
    data = verdict.data or {}
    expected = list(data.get("expected", ()))
    top = data.get("top", len(expected))
    ranks = zip(expected, data.get("ranks", ()), strict=False)
    missed = [route for route, rank in ranks if rank is None or rank > top]
    return str(next(iter(missed or data.get("unsure") or expected), ""))


def _of_calls(verdict: Verdict, step: Step | None, seen: Trace) -> Failure:
    """A call that was never made has no step, so it is placed at the reply."""
    miss = (verdict.data or {}).get("miss", {})
    kind, tool, at = miss.get("kind"), miss.get("tool", ""), miss.get("step")
    if step and step.id == at and step.name != tool:
        # The verdict points at the nearest call, which is of another tool.
        kind, at = "missing", None
    if at is None and seen.last_reply:
        at = seen.last_reply.id
    return Failure(_MISSES.get(kind, "missing_call"), "tool", tool=tool, step=at)


def _unmended_error(trace: Trace, reply: Step) -> Step | None:
    """The first call of the reply's turn that failed, and that no later call of the same name made good."""
    turn = [s for s in trace.steps if (s.turn, s.session) == (reply.turn, reply.session)]
    last = {(s.kind, s.name): s for s in turn if s.kind in CALL_KINDS}
    return min((step for step in last.values() if step.error), key=lambda step: step.id, default=None)
