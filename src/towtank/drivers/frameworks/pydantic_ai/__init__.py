"""Pydantic AI."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from towtank.patching.patches import around
from towtank.runtime.frameworks import Default, Framework, Hook, Method
from towtank.runtime.recorder import CallSite, at_call_site, call_site
from towtank.runtime.sub_agents import start_agent


@around
def _acts_while_entered(method: Method, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    at, manager = call_site.get(), method(agent, *args, **kwargs)
    return _entered(at, agent, manager) if at else manager


@asynccontextmanager
async def _entered(at: CallSite, agent: Any, manager: Any) -> AsyncIterator[Any]:
    with at_call_site(start_agent(at, agent.name)):
        async with manager as run:
            yield run


class PydanticAI(Framework):
    """Pydantic AI, in which every run is inside the context manager `Agent.iter`."""

    packages = ("pydantic_ai",)
    adapter = f"{__name__}.adapter:PydanticAIAdapter"
    lowest_versions = {"pydantic-ai-slim": "1.32.0"}
    hooks = (Hook("pydantic_ai.agent", "Agent.iter", _acts_while_entered),)
    telemetry_variables = {"PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    defaults = (
        Default("duplicate_call", "raises", "Hooks(after_model_request=...)"),
        Default("truncated_text filtered_text cut_stream", "partial", "Hooks(after_model_request=...)"),
        Default("tool_raises", "raises", "Hooks(tool_execute_error=...)"),
        Default("huge_result", "sent whole", "Hooks(after_tool_execute=...)"),
        Default("lasting_server_error cut_stream", "raises", "FallbackModel(...)"),
    )
