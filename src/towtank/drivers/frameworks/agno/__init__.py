"""Agno."""

from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, always
from towtank.runtime.sub_agents import acts_as_agent


class Agno(Framework):
    """Agno's agents and teams."""

    packages = ("agno",)
    adapter = f"{__name__}.adapter:AgnoAdapter"
    lowest_versions = {"agno": "2.0.11"}
    hooks = (
        *(Hook("agno.agent.agent", path, acts_as_agent) for path in ("Agent.run", "Agent.arun")),
        *(Hook("agno.team.team", path, acts_as_agent) for path in ("Team.run", "Team.arun")),
    )
    caches = (
        # A hit there skips the tool calls of the reply too.
        CacheSwitch("agno.models.base", "Model.cache_response", always(False), "anything"),
        CacheSwitch("agno.tools.function", "Function.cache_results", always(False), "tool"),
    )
    telemetry_variables = {"AGNO_TELEMETRY": "false"}
    control_tools = ("delegate_task_to_member", "delegate_task_to_members")
    defaults = (
        Default("empty_reply reasoning_only", "empty", "Agent(post_hooks=[...])"),
        Default("truncated_text filtered_text", "partial", "Agent(post_hooks=[...])"),
        Default("duplicate_call", "twice", "Agent(tool_hooks=[...])"),
        Default("huge_result", "sent whole", "Agent(tool_hooks=[...])"),
    )
