"""Google's Agent Development Kit."""

from typing import Any

from towtank.core.values import plain
from towtank.patching.patches import around
from towtank.runtime.frameworks import Default, Framework, Hook, Method
from towtank.runtime.recorder import call_site
from towtank.runtime.sub_agents import acts_as_agent, record_state


def _transfer_target(agent: Any, event: Any) -> Any:
    # A sub-agent's events pass through its parents too.
    return event.author == agent.name and not event.partial and event.actions.transfer_to_agent


@around
def _noting_state(commit: Method, /, service: Any, session: Any, event: Any) -> Any:
    committed = commit(service, session, event)
    at = call_site.get()
    if at and event.author != "user" and event.actions and event.actions.state_delta:
        wrote = list(event.actions.state_delta)
        record_state(at, event.author, plain(dict(session.state)), agent=event.author, wrote=wrote)
    return committed


_COMMIT = "BaseSessionService._commit_event_to_session"


_CHECK_CALL, _CHECK_REPLY = "LlmAgent(before_tool_callback=...)", "LlmAgent(after_model_callback=...)"


class Adk(Framework):
    """Google's Agent Development Kit."""

    packages = ("google.adk",)
    adapter = f"{__name__}.adapter:AdkAdapter"
    lowest_versions = {"google-adk": "1.21.0"}
    hooks = (
        Hook("google.adk.agents.base_agent", "BaseAgent.run_async", lambda run: acts_as_agent(run, _transfer_target)),
        Hook("google.adk.sessions.base_session_service", _COMMIT, _noting_state, only_with=_COMMIT),
    )
    control_tools = ("transfer_to_agent", "exit_loop", "set_model_response")
    most_model_calls = 500
    defaults = (
        Default("extra_arg null_arg object_for_string array_for_string", "RUNS", _CHECK_CALL),
        Default("text_for_number bad_enum bad_nested_field bad_array_item", "RUNS", _CHECK_CALL),
        Default("duplicate_call", "twice", _CHECK_REPLY),
        Default("empty_reply cut_stream_args", "empty", _CHECK_REPLY),
        Default("truncated_text filtered_text cut_stream", "partial", _CHECK_REPLY),
        Default("endless_loop", "past 100", "RunConfig(max_llm_calls=...)"),
        Default("tool_raises", "raises", "LlmAgent(on_tool_error_callback=...)"),
        Default("huge_result", "sent whole", "LlmAgent(after_tool_callback=...)"),
        Default("rate_limit server_error", "raises", "Gemini(retry_options=HttpRetryOptions(...))"),
        Default("lasting_server_error cut_stream", "raises", "LlmAgent(on_model_error_callback=...)"),
    )
