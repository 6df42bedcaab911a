"""From a trace to a trial's verdicts and status."""

import asyncio

from towtank.core.check import Check, CheckContext
from towtank.core.errors import CannotTest, InputError, describe_exception
from towtank.core.imports import failure_place
from towtank.core.recorder import own_work
from towtank.core.result import TrialResult
from towtank.core.trace import Step, Trace
from towtank.core.usage import sum_usage
from towtank.core.verdict import Verdict, worst
from towtank.engine.jobs import Job


async def evaluate_all(job: Job, number: int, trace: Trace, problems: list[Verdict]) -> list[Verdict]:
    """One verdict for each written check, the case's own first."""
    broken = any(problem.status == "error" for problem in problems)
    reached = {step.turn for step in trace.steps}
    verdicts = []
    for check, turn in (*job.case.own_checks(), *((check, None) for check in job.suite.expect)):
        context = job.context(number, turn)
        if broken:
            verdicts.append(_signed(Verdict("error", "not checked: the test could not be carried out"), check, turn))
        elif turn is not None and turn not in reached:
            verdicts.append(_signed(Verdict("unknown", f"not checked: turn {turn} was not reached"), check, turn))
        else:
            verdicts.append(await evaluate(check, trace if turn is None else trace.of_turn(turn), context, job.timeout))
    return verdicts


async def evaluate(check: Check, trace: Trace, context: CheckContext, seconds: float) -> Verdict:
    token = own_work.set(True)
    try:
        async with asyncio.timeout(seconds):
            verdict = await check.evaluate(trace, context)
        if not isinstance(verdict, Verdict):
            verdict = Verdict("error", f"the check returned {type(verdict).__name__} in place of a Verdict")
    except (CannotTest, InputError) as error:
        verdict = Verdict("error", str(error))
    except TimeoutError:
        verdict = Verdict("error", f"the check did not finish within {seconds:g} s")
    except (Exception, SystemExit) as error:
        verdict = Verdict("error", f"the check itself raised {describe_exception(error)}{failure_place(error)}")
    finally:
        own_work.reset(token)
    return _signed(verdict, check, context.turn)


def conclude(
    job: Job, number: int, trace: Trace, verdicts: list[Verdict], problems: list[Verdict], duration: float
) -> TrialResult:
    usage = sum_usage(step.usage for step in trace.steps)
    if broken := [problem for problem in problems if problem.status == "error"]:
        # Whatever else went wrong may follow from the fault of the test.
        return TrialResult(job.info, number, "error", verdicts, broken, [], duration, usage, "", trace)
    excused = {verdict.excuses for verdict in verdicts if verdict.status == "pass"}
    crashes = [crash(s) for s in trace.steps if s.kind == "reply" and s.fact("raised") and s.id not in excused]
    problems = [*crashes, *problems]
    statuses = [verdict.status for verdict in (*problems, *verdicts) if not verdict.soft]
    status = worst(statuses) if statuses or not verdicts else "pass"
    return TrialResult(job.info, number, status, verdicts, problems, [], duration, usage, "", trace)


def crash(reply: Step) -> Verdict:
    verb = "failed:" if "AgentFailure" in reply.fact("raised") else "raised"
    place = f"\nat {reply.fact('place')}" if reply.fact("place") else ""
    return Verdict("fail", f"the agent {verb} {reply.error}{place}", reply.id, check="crash")


def _signed(verdict: Verdict, check: Check, turn: int | None) -> Verdict:
    return verdict._replace(check=check.key, soft=check.soft, turn=turn, source=str(check.source or ""))
