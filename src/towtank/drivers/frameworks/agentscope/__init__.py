"""AgentScope."""

import importlib
from typing import Any

from towtank.core.values import as_text
from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, Method, always
from towtank.runtime.sub_agents import acts_as_agent


def _as_tool_response(value: Any) -> Any:
    tools = importlib.import_module("agentscope.tool")
    kind = getattr(tools, "ToolChunk", tools.ToolResponse)
    # A tool that yields has a list of them.
    is_built = isinstance(value[0] if isinstance(value, list) and value else value, kind)
    return value if is_built else kind(content=[{"type": "text", "text": as_text(value)}])


class AgentScope(Framework):
    """AgentScope 2, and 1, whose agents and tools are of other classes."""

    packages = ("agentscope",)
    adapter = f"{__name__}.adapter:AgentScopeAdapter"
    lowest_versions = {"agentscope": "1.0.9"}
    agents_hold_conversation = True
    hooks = tuple(
        Hook("agentscope.agent", path, acts_as_agent, only_with=path)
        for path in ("Agent.reply", "Agent.reply_stream", "AgentBase.__call__")
    )
    caches = (CacheSwitch("agentscope.embedding", "EmbeddingModelBase.embedding_cache", always(None), "embeddings"),)
    control_tools = (
        *("CompressContext", "GenerateStructuredOutput", "reset_tools"),
        *("generate_response", "reset_equipped_tools"),
    )
    internal_tools = ("Skill",)
    defaults = (
        Default("truncated_args", "RUNS", "MiddlewareBase.on_model_call"),
        Default("empty_reply", "empty", "MiddlewareBase.on_model_call"),
        Default("truncated_text filtered_text", "partial", "MiddlewareBase.on_model_call"),
    )

    def tool_name(self, tool: Any) -> str | None:
        return tool.name if hasattr(tool, "original_func") else None

    def tool_parts(self, tool: Any) -> list[Any]:
        if hasattr(tool, "original_func"):
            return [tool.original_func]
        # A subclass may implement this in place of `call`.
        call = type(tool).__call__
        return [call] if callable(tool) and not call.__module__.startswith("agentscope.") else []

    def result_maker(self, tool: Any) -> Method | None:
        return None if hasattr(tool, "_func") else _as_tool_response
