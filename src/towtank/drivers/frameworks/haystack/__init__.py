"""Haystack."""

from typing import Any

from towtank.runtime.frameworks import Default, Framework, Hook, Method, always


class Haystack(Framework):
    """Haystack's `Agent`. A pipeline has no one input for the user's text, and so is reached through a function."""

    packages = ("haystack",)
    adapter = f"{__name__}.adapter:HaystackAdapter"
    lowest_versions = {"haystack-ai": "2.21.0"}
    telemetry_variables = {"HAYSTACK_TELEMETRY_ENABLED": "False"}
    # The variable is read only at import.
    telemetry_hooks = (
        Hook("haystack.telemetry._telemetry", "Telemetry.send_event", lambda _: always(None), only_with="Telemetry"),
    )
    defaults = (
        Default("null_arg", "RUNS", "Agent(hooks={'before_tool': [...]})"),
        Default("duplicate_call", "twice", "Agent(hooks={'before_tool': [...]})"),
        Default("huge_result", "sent whole", "Agent(hooks={'after_tool': [...]})"),
        Default("truncated_args", "empty", "Agent(hooks={'on_exit': [...]})"),
        Default("truncated_text filtered_text", "partial", "Agent(hooks={'on_exit': [...]})"),
    )

    def tool_parts(self, tool: Any) -> list[Any]:
        functions = (getattr(tool, name, None) for name in ("function", "async_function"))
        return [function for function in functions if function]

    def tool_caller(self, tool: Any) -> Method | None:
        if not hasattr(tool, "outputs_to_state"):
            return None
        return tool.invoke if tool.function else tool.invoke_async  # type: ignore[no-any-return]
