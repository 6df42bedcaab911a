"""Keeps a tool that must not run from being handed to a task queue's worker, where no hook is in front of it."""

import sys
from types import FunctionType, ModuleType

from towtank.core.sentences import lines, msg
from towtank.intercept.context import TrialContext, possible_contexts
from towtank.intercept.real_calls import PROBLEM, let_it_run
from towtank.intercept.tools.finder import innermost
from towtank.intercept.tools.hook_reach import CALL_DEPTH, leads_to_hook
from towtank.intercept.tools.namesakes import has_arguments
from towtank.patching.function_code import names_in
from towtank.patching.task_queues import Job
from towtank.runtime.recorder import call_site, own_work


def admit(job: Job) -> None:
    """Ends the trial if the job could run such a tool."""
    at = call_site.get()
    running = {at.parent.name} if at and at.parent else set()
    # A tool that runs for real may hand its own work over, also to a task that could run any tool.
    if own_work.get() or running & _names_with(job):
        return
    for context in possible_contexts():
        for tool in filter(context.must_not_run, sorted(context.tools.hooked - running)):
            if _leads_to(job, tool) or (not running and _is_call(job, tool, context)):
                raise _refusal(job, tool, context)


def _leads_to(job: Job, tool: str) -> bool:
    function = innermost(job.function)
    is_named = job.name == tool or bool(function and _mentions(function, tool))
    return is_named or leads_to_hook([job.function], tool, CALL_DEPTH)


def _mentions(task: FunctionType, tool: str) -> bool:
    """A task often imports what it calls inside its body, where only the name shows. But `re.search` is no tool."""
    names = names_in(task.__code__)
    used = [task.__globals__.get(name) for name in names & sys.stdlib_module_names]
    return tool in names and not any(isinstance(each, ModuleType) and tool in vars(each) for each in used)


def _is_call(job: Job, tool: str, context: TrialContext) -> bool:
    """Whether it carries the name or the arguments of a call of the tool that the model is waiting for."""
    waiting = [each.call["args"] for each in context.tools.requested if each.call["name"] == tool]
    if named := _names_with(job) & (context.tools.offered | context.tools.hooked):
        return bool(waiting) and tool in named
    values = [job.kwargs, *job.args, *job.kwargs.values()]
    return any(has_arguments(value, asked, CALL_DEPTH) for asked in waiting if asked for value in values)


def _names_with(job: Job) -> set[str]:
    """Its own, and the texts among its arguments."""
    return {job.name, *(value for value in (*job.args, *job.kwargs.values()) if isinstance(value, str))}


def _refusal(job: Job, tool: str, context: TrialContext) -> BaseException:
    reason = msg(
        "job_could_run_tool",
        '"{tool}" must not run for real, but the {queue} job "{job}" could run it in a worker, so it was not sent\n'
        'Name the function that sends the job: tools: {{{tool}: {{at: "module:function"}}}}\n'
        "If the job does other work, list that function under tools by its own name.",
        tool=tool,
        queue=job.queue,
        job=job.name,
    )
    if context.blocker:
        return context.recorder.stop("error", PROBLEM, lines(reason, let_it_run(tool)))
    return context.recorder.stop("error", "stub", reason)
