"""CrewAI."""

import sys
from typing import Any

from towtank.patching.patches import around
from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, Method, always
from towtank.runtime.recorder import call_site
from towtank.runtime.sub_agents import follow, start_agent

_RUNS = ("Agent.execute_task", "Agent.aexecute_task", "Agent.kickoff", "Agent.kickoff_async")
_LISTENS = "TraceCollectionListener.setup_listeners"


@around
def _acts_in_its_role(method: Method, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    at, role = call_site.get(), agent.role.strip()
    # These methods call each other, and themselves to retry.
    if at is None or (at.actor and at.actor.name == role):
        return method(agent, *args, **kwargs)
    return follow(start_agent(at, role), lambda: method(agent, *args, **kwargs))


class CrewAI(Framework):
    """CrewAI's crews and agents."""

    packages = ("crewai",)
    adapter = f"{__name__}.adapter:CrewAIAdapter"
    lowest_versions = {"crewai": "0.186.1"}
    hooks = tuple(Hook("crewai.agent", path, _acts_in_its_role, only_with=path) for path in _RUNS)
    caches = (CacheSwitch("crewai.agents.tools_handler", "ToolsHandler.cache", always(None), "tool"),)
    telemetry_variables = {
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
    }
    # `Crew(tracing=True)` overrides the variable. The second is how earlier releases trace.
    telemetry_hooks = (
        Hook("crewai.execution", "_tracing_disabled", lambda _: always(True), only_with="_tracing_disabled"),
        Hook("crewai.events.listeners.tracing.trace_listener", _LISTENS, lambda _: always(None), only_with=_LISTENS),
    )
    control_tools = (
        *("delegate_work_to_coworker", "ask_question_to_coworker"),
        *("Delegate work to coworker", "Ask question to coworker"),
    )
    defaults = (
        Default("extra_arg", "RUNS", "@before_tool_call"),
        Default("duplicate_call", "twice", "@before_tool_call"),
        Default("truncated_text filtered_text", "partial", "Task(guardrail=...)"),
    )

    def tool_name(self, tool: Any) -> str | None:
        """Later releases offer "Look Up Order" to the model as `look_up_order`."""
        sanitize = getattr(sys.modules.get("crewai.utilities.string_utils"), "sanitize_tool_name", str)
        name = vars(tool).get("name")
        return sanitize(name) if isinstance(name, str) else None

    def tool_parts(self, tool: Any) -> list[Any]:
        """A run wraps each tool in another, around a method that all function tools share."""
        wrapped = getattr(vars(tool).get("func"), "__self__", None)
        return [wrapped] if hasattr(wrapped, "to_structured_tool") else []
