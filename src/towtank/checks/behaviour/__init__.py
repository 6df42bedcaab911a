"""Rules over steps, and the contracts of tools."""

from towtank.checks.behaviour.lint import ToolLint as tool_lint
from towtank.checks.behaviour.rules import Rule as rule
from towtank.checks.behaviour.tool_contracts import Contracts as contracts

__all__ = ["contracts", "rule", "tool_lint"]
