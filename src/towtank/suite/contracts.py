"""Ties the results that a suite declares for its tools to the checks that hold tools to them."""

import warnings

from towtank.checks.behaviour.tool_contracts import Contracts
from towtank.core.check import walk
from towtank.core.errors import Notice
from towtank.core.suite import Suite


def bind_results(suite: Suite) -> None:
    """The checks load them when they are prepared: a model's module is often the agent's, which must come first."""
    if not (declared := {name: facts for name, facts in suite.tools.items() if facts.result}):
        return
    checks = list(walk([*suite.expect, *(check for case in suite.cases for check, _ in case.own_checks())]))
    for check in checks:
        if isinstance(check, Contracts):
            check.declared = declared
    if not any(check.key in ("contracts", "snapshot") for check in checks):
        name, facts = next(iter(declared.items()))
        message = f'{facts.result_source}: no check reads the "result" of {name}. Add contracts: true to "expect".'
        warnings.warn(message, Notice, stacklevel=2)
