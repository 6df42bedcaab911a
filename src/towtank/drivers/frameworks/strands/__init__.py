"""Strands Agents."""

from collections.abc import AsyncIterator
from typing import Any

from towtank.core.values import as_text
from towtank.patching.patches import around, before
from towtank.runtime.frameworks import Default, Framework, Hook, Method
from towtank.runtime.recorder import call_site
from towtank.runtime.sub_agents import acts_as_agent


def inner_agent(tool: Any) -> Any:
    """The agent in this process that a tool stands for, or None."""
    inner = tool._agent if type(tool).__name__ == "_AgentAsTool" else None
    return inner if hasattr(inner, "tool_registry") else None


@before
def _note_control_tools(agent: Any, /, *_: Any, structured_output_model: Any = None, **__: Any) -> None:
    """The form for a structured answer goes by its class's name, and an agent that is a tool by its own."""
    if at := call_site.get():
        tools = agent.tool_registry.registry
        at.recorder.control_tools.update(name for name, tool in tools.items() if inner_agent(tool))
        form = structured_output_model or getattr(agent, "_default_structured_output_model", None)
        if form and form.__name__ not in tools:
            at.recorder.control_tools.add(form.__name__)


@around
async def _as_tool_result(method: Method, tool: Any, use: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """A tool that is written as a spec returns a whole result with the call's id, and its stub a plain value."""
    at, call_id = call_site.get(), use.get("toolUseId")
    async for event in method(tool, use, *args, **kwargs):
        steps = at.recorder.steps if at else ()
        if any(step.kind == "tool" and step.fact("call_id") == call_id and step.served_by != "live" for step in steps):
            result = event["tool_result"]
            if not (isinstance(result, dict) and result.keys() >= {"status", "content"}):
                result = {"status": "success", "content": [{"text": as_text(result)}]}
            event["tool_result"] = result | {"toolUseId": call_id}
        yield event


class Strands(Framework):
    """AWS's Strands Agents, in which every run goes through `Agent.stream_async`."""

    packages = ("strands",)
    adapter = f"{__name__}.adapter:StrandsAdapter"
    lowest_versions = {"strands-agents": "1.17.0"}
    agents_hold_conversation = True
    hooks = (
        Hook("strands.agent.agent", "Agent.stream_async", lambda run: _note_control_tools(acts_as_agent(run))),
        Hook("strands.tools.tools", "PythonAgentTool.stream", _as_tool_result),
    )
    control_tools = ("handoff_to_agent",)
    defaults = (
        Default("extra_arg", "RUNS", "Agent(hooks=[...]): BeforeToolCallEvent"),
        Default("duplicate_call", "twice", "Agent(hooks=[...]): BeforeToolCallEvent"),
        Default("endless_loop", "past 100", "agent(..., limits={'turns': ...})"),
        Default("huge_result", "sent whole", "Agent(hooks=[...]): AfterToolCallEvent"),
        Default("empty_reply reasoning_only", "empty", "Agent(hooks=[...]): AfterModelCallEvent"),
        Default("filtered_text", "partial", "Agent(hooks=[...]): AfterModelCallEvent"),
    )

    def tool_name(self, tool: Any) -> str | None:
        name: str | None = vars(tool).get("_tool_name")
        return name

    def tool_parts(self, tool: Any) -> list[Any]:
        return [tool._tool_func] if "_tool_func" in vars(tool) else []
