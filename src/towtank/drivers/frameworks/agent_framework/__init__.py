"""Microsoft Agent Framework."""

from typing import Any
from weakref import WeakKeyDictionary

from towtank.patching.patches import around
from towtank.runtime.frameworks import Default, Framework, Hook, Method
from towtank.runtime.recorder import CallSite, call_site
from towtank.runtime.sub_agents import follow, start_agent

_streams: WeakKeyDictionary[Any, CallSite] = WeakKeyDictionary()
"""A streamed run does its work only as it is read, outside `Agent.run`."""


@around
def _acts(method: Method, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    at = call_site.get()
    if at is None:
        return method(agent, *args, **kwargs)
    at.recorder.control_tools.update(tool.name for tool in agent.default_options.get("tools") or () if _hands_off(tool))
    inside = start_agent(at, agent.name)
    result = follow(inside, lambda: method(agent, *args, **kwargs))
    if kwargs.get("stream"):
        _streams[result] = inside
    return result


def _hands_off(tool: Any) -> bool:
    """A handoff workflow adds one empty function for each agent that may take over."""
    return getattr(getattr(tool, "func", None), "__module__", "") == "agent_framework_orchestrations._handoff"


@around
def _acts_while_read(method: Method, stream: Any, /) -> Any:
    return follow(_streams[stream], lambda: method(stream)) if stream in _streams else method(stream)


class AgentFramework(Framework):
    """Microsoft Agent Framework, the successor of AutoGen and Semantic Kernel."""

    packages = ("agent_framework",)
    adapter = f"{__name__}.adapter:AgentFrameworkAdapter"
    lowest_versions = {"agent-framework-core": "1.0.0"}
    hooks = (
        Hook("agent_framework._agents", "Agent.run", _acts, only_with="Agent"),
        Hook("agent_framework._types", "ResponseStream.__anext__", _acts_while_read, only_with="ResponseStream"),
    )
    telemetry_variables = {"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"}
    defaults = (
        Default("extra_arg", "RUNS", "middleware=[chat_middleware(...)]"),
        Default("duplicate_call", "twice", "middleware=[chat_middleware(...)]"),
        Default("empty_reply reasoning_only", "empty", "middleware=[chat_middleware(...)]"),
        Default("truncated_text filtered_text", "partial", "middleware=[chat_middleware(...)]"),
        Default("huge_result", "sent whole", "middleware=[function_middleware(...)]"),
    )
