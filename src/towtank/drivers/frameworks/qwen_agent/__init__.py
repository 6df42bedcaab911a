"""Qwen-Agent."""

import functools
import json
from typing import Any

from towtank.runtime.frameworks import CacheSwitch, Default, Framework, Hook, Method, always
from towtank.runtime.sub_agents import acts_as_agent


def _acts_unless_memory(run: Method) -> Method:
    """An assistant's retrieval is an agent too, and runs before each turn."""
    acting = acts_as_agent(run)

    @functools.wraps(run)
    def wrapper(agent: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_memory = type(agent).__module__.startswith("qwen_agent.memory")
        return (run if is_memory else acting)(agent, *args, **kwargs)

    return wrapper


class QwenAgent(Framework):
    """Qwen-Agent."""

    packages = ("qwen_agent",)
    adapter = f"{__name__}.adapter:QwenAgentAdapter"
    lowest_versions = {"qwen-agent": "0.0.31"}
    hooks = (Hook("qwen_agent.agent", "Agent.run", _acts_unless_memory),)
    caches = (CacheSwitch("qwen_agent.llm.base", "BaseChatModel.cache", always(None), "model"),)
    # Every assistant holds these, to search the files that it is given.
    internal_tools = (
        *("retrieval", "doc_parser", "simple_doc_parser", "storage"),
        *("hybrid_search", "keyword_search", "front_page_search", "vector_search"),
    )
    defaults = (
        Default("truncated_args extra_arg null_arg", "RUNS", "Agent._call_tool"),
        Default("duplicate_call", "twice", "Agent._call_llm"),
        Default("reasoning_only", "empty", "Agent._call_llm"),
        Default("truncated_text filtered_text", "partial", "Agent._call_llm"),
    )

    def tool_caller(self, tool: Any) -> Method | None:
        if not hasattr(tool, "_verify_json_format_args"):
            return None
        return lambda **arguments: tool.call(json.dumps(arguments, ensure_ascii=False))
