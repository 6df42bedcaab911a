"""Keeps a tool that must not run from being handed to a task queue's worker, where no hook is in front of it.

A known queue shows the job's function, so `admit` can refuse it. Of any other, `admit_data` sees only bytes, and an
audit log's are the same as a job's. What tells them apart is whether the agent goes on to call the tool itself.
"""

import re
import sys
import traceback
from types import FrameType, FunctionType, ModuleType
from typing import Any

from towtank.core.sentences import Sentence, lines, msg
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, context_of, possible_contexts
from towtank.intercept.network.guard import is_housekeeping
from towtank.intercept.real_calls import PROBLEM, let_it_run
from towtank.intercept.tools.finder import innermost
from towtank.intercept.tools.hook_reach import CALL_DEPTH, leads_to_hook, may_come_to_hook
from towtank.intercept.tools.namesakes import has_arguments, holder_of, is_asking_model
from towtank.intercept.tools.tracker import Act, RequestedCall, is_beside
from towtank.patching.function_code import names_in
from towtank.patching.task_queues import Job
from towtank.runtime.imports import is_user_file, place_of
from towtank.runtime.recorder import CallSite, call_site, own_work

_MODEL_MESSAGE = re.compile(rb"assistant(?![\w:/ .-])|AIMessage|role\W+model|tool_calls\W+\[")
"""Chat histories and checkpoints hold the call inside the model's whole message."""
_READ = re.compile(rb"(?is).{0,12}\b(select|[hm]?get(all)?|exists|sismember)\s")
_SAVE = re.compile(rb"(?i)\*\d+\r\n\$\d+\r\n(h?set|setex)\r\n")
"""Redis keeps the value and wakes no worker, as for a call that awaits approval."""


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
                reason = msg(
                    "job_could_run_tool",
                    '"{tool}" must not run for real, but the {queue} job "{job}" could run it in a worker, '
                    "so it was not sent",
                    tool=tool,
                    queue=job.queue,
                    job=job.name,
                )
                raise _refusal(reason, tool, context)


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


def admit_data(data: bytes, at: CallSite) -> None:
    """For what is sent on a socket while calls are waiting. Ends the trial if it can only be a job for one of them."""
    context = context_of(at.recorder)
    if child.config or _MODEL_MESSAGE.search(data) or _READ.match(data) or is_asking_model(context):
        return
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if any(map(is_housekeeping, frames)):
        return
    for requested in context.tools.requested:
        tool = requested.call["name"]
        if is_beside(requested, at) and context.tools.is_guessed(tool) and context.must_not_run(tool):
            _judge_data(data, requested, frames, context)


def _judge_data(data: bytes, requested: RequestedCall, frames: list[FrameType], context: TrialContext) -> None:
    tool, tools = requested.call["name"], context.tools
    asked = requested.call["args"]
    is_named = tool.encode() in data
    # Without the tool's name, the names of its parameters must show that these are its arguments.
    words = _words_in(asked if is_named or not isinstance(asked, dict) else [list(asked), asked])
    carries_call = (is_named or words) and all(word.encode() in data for word in words)
    # Where only a library has the call at hand, it is tracing or saving its own state.
    sender = holder_of(requested, frames) if carries_call else None
    if sender is None:
        return
    place = place_of(sender)
    own_frames = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
    has_bypassed = is_named and (tool, place) in tools.bypasses
    if tool not in tools.trusted and (has_bypassed or not may_come_to_hook(own_frames, tool, tools.roots)):
        reason = msg(
            "call_sent_to_worker",
            '"{tool}" must not run for real, but the agent hands its call to another process at {place}, '
            "so it was not sent",
            tool=tool,
            place=place,
        )
        raise _refusal(reason, tool, context)
    if is_named and not _SAVE.match(data):
        # The trial is `unknown` unless the call now comes to its hook.
        requested.acts.append(Act(place, leaves_process=True))


def _words_in(value: Any) -> list[str]:
    """The ASCII words of the texts in it, which JSON, forms, pickle and MessagePack all leave as they are."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [word for member in value for word in _words_in(member)]
    return re.findall(r"[A-Za-z0-9]+", value) if isinstance(value, str) else []


def _refusal(what: Sentence, tool: str, context: TrialContext) -> BaseException:
    advice = msg(
        "name_job_sender",
        'Name the function that sends the job: tools: {{{tool}: {{at: "module:function"}}}}\n'
        "If the job does other work, list that function under tools by its own name.",
        tool=tool,
    )
    reason = lines(what, advice)
    if context.blocker:
        return context.recorder.stop("error", PROBLEM, lines(reason, let_it_run(tool)))
    return context.recorder.stop("error", "stub", reason)
