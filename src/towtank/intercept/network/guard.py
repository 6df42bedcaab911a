"""Decides whether the running code may reach a host, and who hears of a refusal.

Code is free if it is towtank's own, a test's own, a live trial's, or inside a tool that runs for real. All other code
may reach only this machine and `allow_hosts`.

A refusal in a thread that runs the user's code is an `error` of the case that started it. If that is unknown, it is one
of every scripted or replayed case under way.
"""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

from towtank.core.errors import CannotTest, NetworkRefused, TrialOver
from towtank.core.matching.http import covers, is_this_machine
from towtank.core.sentences import Sentence, Text, lines, msg, sentence_of
from towtank.intercept import guards
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, active_contexts, context_of
from towtank.intercept.tools.tracker import advice_to_hook
from towtank.patching.patches import Function, Patches
from towtank.patching.threads import before_thread_start, wrap_pool_tasks
from towtank.runtime.imports import is_user_file, place_of
from towtank.runtime.recorder import CallSite, Recorder, call_site, for_agent, own_work

_ORIGIN = "_towtank_origin"
"""The attribute of a thread that holds its `Origin`."""
_DOWNLOADS = {
    "tiktoken": msg(
        "tiktoken_download",
        "This is tiktoken, which downloads a vocabulary on first use and then keeps it. Or fetch that beforehand:\n"
        "python -c \"import tiktoken; [tiktoken.get_encoding(name) for name in ('cl100k_base', 'o200k_base')]\"\n"
        "In CI, set TIKTOKEN_CACHE_DIR to a folder that is kept between runs.",
    ),
    "huggingface_hub": msg(
        "hugging_face_download",
        "This may be the download of a model or tokenizer. Or load it once outside towtank, which fills its cache, "
        "and then set HF_HUB_OFFLINE=1.",
    ),
}
"""Advice for libraries that fetch their data on first use."""
_DOWNLOADED_BY = {"openaipublic.blob.core.windows.net": "tiktoken", "huggingface.co": "huggingface_hub"}
"""A framework often calls them, and is then the library that a refusal names."""


class Loading(NamedTuple):
    """The import of an agent that will be scripted or replayed."""

    allowed: Sequence[str]
    refusals: list[Sentence]


class Origin(NamedTuple):
    """Where a thread was started."""

    at: CallSite | None
    loading: Loading | None
    line: str
    """Empty unless the user's own code started it."""


class Limit(NamedTuple):
    """What holds for code that is not free."""

    allowed: Sequence[str]
    contexts: Sequence[TrialContext] = ()
    """The trials that the code may be working for."""
    loading: Loading | None = None
    is_agents_work: bool = False
    """The code is known to do the agent's work, where a thread might be a library's own business."""


class Caller(NamedTuple):
    """The code that tried to reach a host."""

    line: str
    """The innermost line of the user's own code, if any."""
    library: Text
    """The installed package that this line called, or else the outermost one."""
    is_library_import: bool


_for_owner: ContextVar[bool] = ContextVar("towtank_for_owner", default=False)
"""Set in a pool's thread while it works for one of `_owners`."""
_submitted_by: ContextVar[Caller | None] = ContextVar("towtank_submitted_by", default=None)
"""Set in a pool's thread while it works for a trial."""
_owners: set[threading.Thread] = set()
"""Outside a trial, these threads run towtank or the user's test."""
_loading: Loading | None = None
_in_background: dict[str, Text] = {}


def own_this_thread() -> None:
    _owners.update((threading.main_thread(), threading.current_thread()))


def disown_threads() -> None:
    _owners.clear()


def _is_owner() -> bool:
    return not (_loading or for_agent.get()) and (_for_owner.get() or threading.current_thread() in _owners)


def forget() -> None:
    guards.lasting_allow_hosts = None
    _owners.clear()


@contextmanager
def loading(allowed: Sequence[str]) -> Iterator[None]:
    """Raises `NetworkRefused` if the user's code was refused meanwhile, whatever that code made of it."""
    global _loading
    outer, _loading = _loading, Loading(allowed, [])
    refusals = _loading.refusals
    try:
        yield
    except Exception as error:
        if refusal := NetworkRefused.behind(error):
            refusals.append(sentence_of(refusal))
        if not refusals:
            raise
    finally:
        _loading = outer
    if refusals:
        raise NetworkRefused(refusals[0])


def own_refusals() -> AbstractContextManager[None]:
    """As `loading`, for one part of a load that may be under way."""
    return loading(_loading.allowed) if _loading else nullcontext()


def install(patches: Patches) -> None:
    """Threads do not inherit context variables, so it is noted on whose behalf each works."""
    before_thread_start(patches, _note_origin)
    wrap_pool_tasks(patches, _on_behalf_of_submitter)


def _note_origin(thread: threading.Thread, starter: FrameType) -> None:
    # towtank's own threads are handed a context with each piece of work.
    if package_of(starter) != "towtank":
        inherited = _origin()
        line = place_of(starter) if is_user_file(starter.f_code.co_filename) else ""
        setattr(thread, _ORIGIN, Origin(call_site.get() or inherited.at, _loading or inherited.loading, line))


def _on_behalf_of_submitter(task: Function) -> Function:
    """asyncio looks names up in a pool, also for the judge and for a test's own code."""
    if own_work.get():
        return _with_variable(task, own_work, True)
    if for_agent.get():
        return _with_variable(task, for_agent, True)
    if call_site.get() is None:
        return _with_variable(task, _for_owner, True) if _is_owner() else task
    return _with_variable(task, _submitted_by, caller()) if limit() else task


def _with_variable(task: Function, variable: ContextVar[Any], value: object) -> Function:
    def work(*args: Any, **kwargs: Any) -> Any:
        token = variable.set(value)
        try:
            return task(*args, **kwargs)
        finally:
            variable.reset(token)

    return work


def limit() -> Limit | None:
    """None if the running code is free, or if that is for the parent process to say."""
    if own_work.get() or _is_in_child():
        return None
    if at := call_site.get():
        return _limit_at(at, is_agents_work=True)
    if _is_owner():
        return None
    origin = _origin()
    if origin.at and not origin.at.recorder.over:
        return _limit_at(origin.at, is_agents_work=False)
    if _loading:
        return Limit(_loading.allowed, (), _loading, is_agents_work=threading.current_thread() in _owners)
    if active := active_contexts():
        offline = [context for context in active if context.is_offline]
        allowed = [host for context in offline for host in context.allow_hosts]
        return Limit(allowed, offline, is_agents_work=for_agent.get()) if offline else None
    if guards.lasting_allow_hosts is not None:
        return Limit(guards.lasting_allow_hosts)
    return Limit(origin.loading.allowed) if origin.loading else None


def is_in_force() -> bool:
    return bool(_loading) or any(context.is_offline for context in active_contexts())


def _is_in_child() -> bool:
    return bool(child.config and child.config.is_offline)


def _limit_at(at: CallSite, *, is_agents_work: bool) -> Limit | None:
    context = context_of(at.recorder)
    # Code is inside a tool's step only while that tool's real body runs.
    if at.parent or not (context and context.is_offline):
        return None
    return Limit(context.allow_hosts, () if at.recorder.over else (context,), is_agents_work=is_agents_work)


def _origin() -> Origin:
    origin: Origin = getattr(threading.current_thread(), _ORIGIN, None) or Origin(None, None, "")
    return origin


def admit(host: str, *aliases: str, step: int | None = None, by: Caller | None = None) -> None:
    """Raises unless the running code may reach this `plain_host`. `aliases` are other names for the same place."""
    if own_work.get() or is_this_machine(host):
        return
    if _is_in_child():
        if reason := child.ask(_refusal_for_child, (host, *aliases), caller(), needs_trial=False):
            raise NetworkRefused(reason)
        return
    held = limit()
    if held and not any(covers(held.allowed, name) for name in (host, *aliases)):
        raise refusal(held, host, by or caller(), step)


def _refusal_for_child(names: tuple[str, ...], by: Caller) -> Text:
    """Empty if the child may reach it."""
    try:
        admit(*names, by=by)
    except (CannotTest, TrialOver) as error:
        return sentence_of(error)
    return ""


def admit_model_request(recorder: Recorder, host: str, path: str, step: int | None = None) -> None:
    """A tool that runs for real is not free to ask a model either."""
    context = context_of(recorder)
    if context.is_offline and not (is_this_machine(host) or covers(context.allow_hosts, host)):
        reason = msg(
            "model_request_refused",
            "a script cannot answer the model request to {host}{path}{where}, and it may not leave this machine\n"
            'Stub the request or the tool that makes it, or add allow_hosts: ["{host}"].',
            host=host,
            path=path,
            where=where(caller()),
        )
        raise recorder.stop("error", "network", reason, step)


def refusal(held: Limit, host: Text, by: Caller, step: int | None = None) -> BaseException:
    """Tells those whom it concerns. Returns the exception to raise in the code that tried."""
    reason = msg(
        "host_refused",
        "the agent tried to reach {host}{where}{when}, but under a script or replay nothing leaves this machine\n"
        'To let it through, add allow_hosts: ["{host}"] to the suite.',
        host=host,
        where=where(by),
        when=msg("while_imported", " as it was imported") if held.loading else "",
    )
    library = _DOWNLOADED_BY.get(str(host), str(by.library))
    reason = lines(reason, _DOWNLOADS.get(library) or _other_way(held))
    is_background = by.is_library_import or not (held.is_agents_work or by.line)
    if held.loading and not is_background:
        held.loading.refusals.append(reason)
    elif is_background or not held.contexts:
        _in_background.setdefault(str(host), where(by))
    else:
        endings = [context.recorder.stop("error", "network", reason, step) for context in held.contexts]
        if call_site.get():
            return endings[0]
    # At exit, an exporter that took it for an outage would hold the process with its retries.
    return NetworkRefused(reason) if _owners else CannotTest(reason)


def take_notices() -> list[Sentence]:
    """About refusals that count against no trial, such as of telemetry."""
    notices = []
    for host in list(_in_background):
        tried = msg(
            "background_connection_refused",
            "a connection in the background to {host}{where} was refused",
            host=host,
            where=_in_background.pop(host),
        )
        notices.append(
            msg(
                "refusal_counts_against_no_case",
                '{refusal}, which counts against no case. To let it through, add allow_hosts: ["{host}"]',
                refusal=tried,
                host=host,
            )
        )
    return notices


def _other_way(held: Limit) -> Text:
    for context in held.contexts:
        for name in [requested.call["name"] for requested in context.tools.requested]:
            if not context.tools.is_hooked(name):
                return msg("name_tool_instead", 'This may be the tool "{tool}". ', tool=name) + advice_to_hook(name)
    if held.contexts and not any(step.kind == "model" for context in held.contexts for step in context.recorder.steps):
        return msg(
            "model_client_unsupported",
            "If it is the agent's model, towtank cannot answer this client or API. Use an OpenAI-compatible one.",
        )
    return ""


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    library, is_import = "", False
    while frame and not is_user_file(frame.f_code.co_filename):
        package = package_of(frame)
        if package and package != "towtank" and package not in sys.stdlib_module_names and not is_import:
            library, is_import = package, frame.f_code.co_name == "<module>"
        frame = frame.f_back
    if frame:
        return Caller(place_of(frame), library, is_import)
    if by := _submitted_by.get():
        return Caller(by.line, by.library or library, is_import)
    return Caller(_origin().line, library, is_import)


def where(by: Caller) -> Text:
    place = msg("caller_line", " at {place}", place=by.line) if by.line else ""
    return place + msg("caller_library", " (through {library})", library=by.library) if by.library else place


def is_housekeeping(frame: FrameType) -> bool:
    """Whether it imports or logs, which writes files without being the agent's work."""
    return package_of(frame) in ("importlib", "_frozen_importlib", "_frozen_importlib_external", "logging")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
