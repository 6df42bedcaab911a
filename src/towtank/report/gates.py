"""The gates of a run, as plain text."""

from towtank.report.text import one_line
from towtank.runs import GateResult, Run, check_gates


def gate_lines(run: Run) -> list[str]:
    """A line for each gate, and for failures that no gate allows. Without any gate, the totals say it all."""
    results = check_gates(run)
    if not any(result.gate for result in results):
        return []
    return [one_line(_line(result)) for result in results if result.gate or not result.met]


def _line(result: GateResult) -> str:
    if result.gate is None:
        return f"not passed: {result.suite}: {result.reason}"
    name = f' "{result.name}"' if result.name else ""
    return f"gate{name} {'met' if result.met else 'not met'}: {result.suite}: {result.reason}"
