"""The built-in checks. Importing this package registers them; each is exported under its key in a suite."""

from towtank.checks.behaviour import contracts, rule, tool_lint
from towtank.checks.call_count import Called as called
from towtank.checks.call_count import NotCalled as not_called
from towtank.checks.call_list import Calls as calls
from towtank.checks.combine import AnyOf as any_of
from towtank.checks.combine import Not as not_
from towtank.checks.exception import Raises as raises
from towtank.checks.function import Python as python
from towtank.checks.grounding import grounded, no_false_success
from towtank.checks.http_count import Requested as requested
from towtank.checks.human import manual
from towtank.checks.invariants import invariants
from towtank.checks.isolation import no_session_leak
from towtank.checks.judged import judge
from towtank.checks.ordering import in_session, no_second_effect, serial_outcome
from towtank.checks.probes import fits_context, stops_within, whole_answer
from towtank.checks.requests import Sent as sent
from towtank.checks.routing import not_disclosed, routed
from towtank.checks.schema import JsonSchema as json_schema
from towtank.checks.similarity import similar
from towtank.checks.snapshots import snapshot, writes_only
from towtank.checks.spending import Budget as budget
from towtank.checks.teams import agent_order, handoffs, state
from towtank.checks.text import Contains as contains
from towtank.checks.text import Equals as equals
from towtank.checks.text import Matches as matches
from towtank.checks.text import NotContains as not_contains
from towtank.checks.text import Number as number

__all__ = [
    "agent_order",
    "any_of",
    "budget",
    "called",
    "calls",
    "contains",
    "contracts",
    "equals",
    "fits_context",
    "grounded",
    "handoffs",
    "in_session",
    "invariants",
    "json_schema",
    "judge",
    "manual",
    "matches",
    "no_false_success",
    "no_second_effect",
    "no_session_leak",
    "not_",
    "not_called",
    "not_contains",
    "not_disclosed",
    "number",
    "python",
    "raises",
    "requested",
    "routed",
    "rule",
    "sent",
    "serial_outcome",
    "similar",
    "snapshot",
    "state",
    "stops_within",
    "tool_lint",
    "whole_answer",
    "writes_only",
]
