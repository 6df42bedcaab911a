"""Tells the tools that steer a run from those that do work."""

from collections.abc import Iterable

from towtank.core.trace import Step

_CONTROL_NAMES = frozenset(
    (
        "final_answer",
        "final_result",
        "exit_loop",
        "set_model_response",
        "delegate_task_to_member",
        "delegate_task_to_members",
    )
)


def is_control_tool(name: str) -> bool:
    """Frameworks end a run or hand it over through tools of their own, which do no work."""
    return name in _CONTROL_NAMES or name.startswith(("transfer_to_", "transfer_back_to_", "final_result_"))


def only_steers(name: str, arguments: Iterable[str]) -> bool:
    """A handoff takes an agent's name at most, which tells it from a tool such as transfer_to_account."""
    return is_control_tool(name) and not (name.startswith("transfer") and set(arguments) - {"agent_name"})


def does_work(call: Step) -> bool:
    return bool(call.name) and not only_steers(call.name, call.input if isinstance(call.input, dict) else ())
