"""LlamaIndex."""

import importlib
from typing import Any

from towtank.core.values import as_text
from towtank.patching.patches import around, around_async, before_async
from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, Method, always
from towtank.runtime.recorder import Actor, call_site
from towtank.runtime.sub_agents import follow, note_handoff, note_start, with_actor

_AGENTS = "llama_index.core.agent.workflow"


@around
def _with_new_actor(method: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Each step of a run is a task of its own, and they share the actor that the run starts with."""
    at = call_site.get()
    return follow(with_actor(at, Actor()), lambda: method(*args, **kwargs)) if at else method(*args, **kwargs)


@before_async
def _takes_over(agent: Any, /, *_: Any, **__: Any) -> None:
    at = call_site.get()
    if at is None or at.actor is None or at.actor.name == agent.name:
        return
    # LlamaIndex refuses any other tool of this name.
    at.recorder.control_tools.add("handoff")
    previous, at.actor.name = at.actor.name, agent.name
    if previous:
        note_handoff(at, previous, agent.name)
    note_start(at, agent.name)


@around_async
async def _as_tool_output(method: Method, agent: Any, ctx: Any, tool: Any, tool_input: Any) -> Any:
    """A tool that is a class, such as a query engine's, returns a `ToolOutput`, and its stub a plain value."""
    result = await method(agent, ctx, tool, tool_input)
    kind = importlib.import_module("llama_index.core.tools").ToolOutput
    if isinstance(result, kind):
        return result
    return kind(content=as_text(result), tool_name=tool.metadata.name, raw_input=tool_input, raw_output=result)


_HOOKS = {
    **dict.fromkeys(("BaseWorkflowAgent.run", "AgentWorkflow.run"), _with_new_actor),
    **dict.fromkeys(("BaseWorkflowAgent._call_tool", "AgentWorkflow._call_tool"), _as_tool_output),
    **dict.fromkeys(("FunctionAgent.take_step", "ReActAgent.take_step", "CodeActAgent.take_step"), _takes_over),
}


class LlamaIndex(Framework):
    """LlamaIndex's agents, and its workflow of several."""

    packages = ("llama_index",)
    adapter = f"{__name__}.adapter:LlamaIndexAdapter"
    lowest_versions = {"llama-index-core": "0.14.10"}
    hooks = tuple(Hook(_AGENTS, path, wrap, only_with=path) for path, wrap in _HOOKS.items())
    caches = (
        CacheSwitch(
            "llama_index.core.base.embeddings.base", "BaseEmbedding.embeddings_cache", always(None), "embeddings"
        ),
        CacheSwitch("llama_index.core.ingestion.pipeline", "IngestionPipeline.disable_cache", always(True), "anything"),
    )
    defaults = (
        Default("truncated_args null_arg", "RUNS", "FunctionAgent.take_step"),
        Default("duplicate_call", "twice", "FunctionAgent.take_step"),
        Default("empty_reply reasoning_only", "empty", "FunctionAgent.take_step"),
        Default("truncated_text filtered_text", "partial", "FunctionAgent.take_step"),
        Default("huge_result", "sent whole", "FunctionAgent.handle_tool_call_results"),
    )

    def tool_name(self, tool: Any) -> str | None:
        return getattr(vars(tool).get("_metadata"), "name", None)

    def tool_parts(self, tool: Any) -> list[Any]:
        """Of a function tool's blocking and async functions, one is often a wrapper whose code all tools share."""
        held = filter(None, map(vars(tool).get, ("_fn", "_async_fn")))
        return [each for each in held if getattr(each, "__module__", "") != "llama_index.core.tools.function_tool"]
