"""Test an unedited AI agent with a scripted, recorded or live model.

Every name is imported on first use, since pytest loads this package for each project that has it installed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from towtank.checks import (
        any_of,
        budget,
        called,
        calls,
        contains,
        equals,
        json_schema,
        matches,
        not_,
        not_called,
        not_contains,
        number,
        python,
        raises,
        requested,
        sent,
    )
    from towtank.core.check import Check
    from towtank.core.trace import Step, Trace
    from towtank.core.verdict import Verdict
    from towtank.stubs.scripted_model import ScriptedModel

__all__ = [
    "Check",
    "ScriptedModel",
    "Step",
    "Trace",
    "Verdict",
    "any_of",
    "budget",
    "called",
    "calls",
    "contains",
    "equals",
    "json_schema",
    "matches",
    "not_",
    "not_called",
    "not_contains",
    "number",
    "python",
    "raises",
    "requested",
    "sent",
]

_NEW = "grounded no_false_success judge similar manual routed rule contracts tool_lint state agent_order handoffs snapshot writes_only".split()  # noqa: SIM905, E501
_HOMES = {
    "Check": "towtank.core.check",
    "ScriptedModel": "towtank.stubs.scripted_model",
    "Step": "towtank.core.trace",
    "Trace": "towtank.core.trace",
    "Verdict": "towtank.core.verdict",
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in __all__ and name not in _NEW:
            raise AttributeError(f"module 'towtank' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES.get(name, "towtank.checks")), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
