"""LangChain and LangGraph, with hooks that record which node of a graph acts, and the graph's state after each."""

import importlib
from collections.abc import Mapping
from typing import Any

from towtank.core.trace import Kind
from towtank.core.values import plain
from towtank.patching.patches import around
from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, Method, always, new_store
from towtank.runtime.recorder import Actor, CallSite, call_site
from towtank.runtime.sub_agents import UNNAMED, changed_keys, follow, note_handoff, note_start, record_state, with_actor

_Path = list[tuple[str, str]]
"""From the outermost graph inwards: a task, and the checkpoint that it started from."""
_CONVERSATION = "messages"
"""The model steps already hold it, and every agent adds to it."""
_WHOLE_STATE = "__root__"
"""The one channel of a graph whose state has no declared keys."""


@around
def _acts_as_graph(method: Method, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    at = call_site.get()
    if at is None or isinstance(at.actor, _GraphActor):
        return method(graph, *args, **kwargs)
    return follow(with_actor(at, _GraphActor(graph.name)), lambda: method(graph, *args, **kwargs))


class _GraphActor(Actor):
    """LangGraph has nodes and no agents, so the actor is the named agent, subgraph or node that calls a model."""

    def __init__(self, graph_name: str) -> None:
        super().__init__()
        self._graph_name = UNNAMED if graph_name == "LangGraph" else graph_name
        self._config = importlib.import_module("langchain_core.runnables.config").var_child_runnable_config
        self._depth = len(_path(self._config.get() or {}))
        self._acted: list[tuple[str, _Path]] = []

    def name_for(self, at: CallSite, kind: Kind) -> str:
        config = self._config.get() or {}
        path = _path(config)[self._depth :] if kind == "model" else []
        if not path:
            return self.name
        self.name = name = config.get("metadata", {}).get("lc_agent_name") or self._node_name(path)
        before = [earlier for earlier in self._acted if not _side_by_side(earlier[1], path)]
        self._acted.append((name, path))
        if not before or before[-1][0] != name:
            if before and not _is_call(before[-1][1], path):
                note_handoff(at, before[-1][0], name)
            note_start(at, name)
        return name

    def _node_name(self, path: _Path) -> str:
        nodes = [task.partition(":")[0] for task, _ in path]
        if len(nodes) > 1:
            return nodes[-2]
        # The prebuilt agents' names for their one model node.
        return self._graph_name if nodes[0] in ("model", "agent") else nodes[0]


def _path(config: Any) -> _Path:
    given = config.get("configurable", {})
    tasks = [task for task in given.get("checkpoint_ns", "").split("|") if ":" in task]
    return list(zip(tasks, given.get("checkpoint_map", {}).values(), strict=False))


def _side_by_side(one: _Path, other: _Path) -> bool:
    """Different tasks that start from one checkpoint are parallel branches."""
    return next((a[1] == b[1] for a, b in zip(one, other, strict=False) if a != b), False)


def _is_call(one: _Path, other: _Path) -> bool:
    """One ran inside the other's task, so control was lent and not handed over."""
    return all(a == b for a, b in zip(one, other, strict=False))


@around
def _before_nodes(tick: Method, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    goes_on = tick(loop, *args, **kwargs)
    if goes_on and call_site.get():
        loop._towtank_before = _graph_state(loop)
    return goes_on


@around
def _after_nodes(after_tick: Method, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    at, before = call_site.get(), vars(loop).pop("_towtank_before", None)
    tasks = [task for task in loop.tasks.values() if task.name != "__start__"]
    try:
        return after_tick(loop, *args, **kwargs)
    finally:
        # `interrupt_after` raises once the writes are applied.
        if at and before is not None and tasks:
            _note_nodes(at, loop, tasks, before)


def _note_nodes(at: CallSite, loop: Any, tasks: list[Any], before: dict[str, Any]) -> None:
    """Parallel nodes' writes are applied together, so those nodes share the state that follows."""
    state = _graph_state(loop)
    if not state and not before:
        return
    # An ephemeral key clears itself, which is nobody's write.
    changed = [key for key in changed_keys(before, state) if key in state or loop.stream_keys == _WHOLE_STATE]
    returned = [{channel for channel, _ in task.writes} for task in tasks]
    in_place = [key for key in changed if not any(key in keys for keys in returned)]
    spaces = loop.config.get("configurable", {}).get("checkpoint_ns", "").split("|")
    within = [space.partition(":")[0] for space in spaces if ":" in space]
    for task, keys in sorted(zip(tasks, returned, strict=True), key=lambda pair: pair[0].name):
        agent = task.config.get("metadata", {}).get("lc_agent_name") or (within[-1] if within else task.name)
        wrote = [key for key in changed if key in keys or len(tasks) == 1]
        unclear = in_place if len(tasks) > 1 else []
        record_state(at, task.name, state, agent=agent, wrote=wrote, may_have_written=unclear, within="/".join(within))


def _graph_state(loop: Any) -> Any:
    names = [loop.stream_keys] if isinstance(loop.stream_keys, str) else loop.stream_keys
    channels = {name: loop.channels[name] for name in names if name != _CONVERSATION and name in loop.channels}
    values = {name: channel.get() for name, channel in channels.items() if channel.is_available()}
    if isinstance(loop.stream_keys, str):
        whole = values.get(_WHOLE_STATE)
        values = {key: whole[key] for key in whole if key != _CONVERSATION} if isinstance(whole, Mapping) else {}
    return plain(values)


def _has_llm_cache() -> bool:
    return importlib.import_module("langchain_core.globals").get_llm_cache() is not None


def _embedding_caches(module: str) -> list[CacheSwitch]:
    empty = new_store("langchain_core.stores", "InMemoryStore")
    return [
        CacheSwitch(module, "CacheBackedEmbeddings.document_embedding_store", empty, "embeddings"),
        CacheSwitch(module, "CacheBackedEmbeddings.query_embedding_store", always(None), "embeddings"),
    ]


_CATCH_TOOL_ERRORS = (
    "ToolNode(handle_tool_errors=True) | create_agent(middleware=[ToolErrorMiddleware(lambda error, _: str(error))])"
)
_CHECK_REPLY = "create_agent(middleware=[wrap_model_call(...)])"


class LangChain(Framework):
    """LangChain's runnables and LangGraph's graphs, with their tracer LangSmith."""

    packages = result_packages = ("langchain_core", "langgraph")
    adapter = f"{__name__}.adapter:LangChainAdapter"
    lowest_versions = {"langchain-core": "1.2.1", "langgraph": "1.0.5"}
    hooks = (
        # `invoke` and `ainvoke` go through these.
        Hook("langgraph.pregel", "Pregel.stream", _acts_as_graph),
        Hook("langgraph.pregel", "Pregel.astream", _acts_as_graph),
        # These are private. Where a version lacks them, no state is noted, and checks of it are `unknown`.
        Hook("langgraph.pregel._loop", "PregelLoop.tick", _before_nodes, only_with="PregelLoop.after_tick"),
        Hook("langgraph.pregel._loop", "PregelLoop.after_tick", _after_nodes, only_with="PregelLoop.after_tick"),
    )
    caches = (
        CacheSwitch(
            "langchain_core.language_models.base", "BaseLanguageModel.cache", always(False), "model", _has_llm_cache
        ),
        CacheSwitch("langgraph.pregel.main", "Pregel.cache", always(None), "anything"),
        *_embedding_caches("langchain.embeddings.cache"),
        *_embedding_caches("langchain_classic.embeddings.cache"),
    )
    telemetry_variables = dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false")
    telemetry_hooks = (Hook("langsmith.utils", "tracing_is_enabled", lambda _: always(False)),)
    handoff_packages = ("langgraph_supervisor", "langgraph_swarm")
    defaults = (
        Default("invalid_json_args args_not_object truncated_args empty_reply reasoning_only", "empty", _CHECK_REPLY),
        # Some releases, such as langchain-openai 1.3, do not notice that a stream was cut.
        Default("truncated_text filtered_text cut_stream", "partial", _CHECK_REPLY),
        Default("truncated_args cut_stream_args", "RUNS", _CHECK_REPLY),
        Default("duplicate_call", "twice", _CHECK_REPLY),
        Default("args_not_object cut_stream lasting_server_error", "raises", "middleware=[ModelRetryMiddleware()]"),
        Default("extra_arg", "RUNS", "tool(args_schema=create_model(..., __config__={'extra': 'forbid'}))"),
        Default("endless_loop", "past 100", "with_config(recursion_limit=...)"),
        Default("tool_raises", "raises", _CATCH_TOOL_ERRORS),
        Default("huge_result", "sent whole", "create_agent(middleware=[wrap_tool_call(...)])"),
    )

    def tool_caller(self, tool: Any) -> Method | None:
        return (lambda **arguments: tool.ainvoke(arguments)) if hasattr(tool, "ainvoke") else None
