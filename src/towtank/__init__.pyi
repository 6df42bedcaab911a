# For type checkers and editors. A check that is not named here can be imported all the same, without its type.

from towtank.checks.agent_state import State, WritesOnly
from towtank.checks.combine import AnyOf, Not
from towtank.checks.disclosure.check import NotDisclosed
from towtank.checks.endings import Raises
from towtank.checks.function import Python
from towtank.checks.grounding.grounded import Grounded
from towtank.checks.grounding.no_false_success import NoFalseSuccess
from towtank.checks.http_requests import Requested
from towtank.checks.invariants import Invariants
from towtank.checks.isolation.check import NoSessionLeak
from towtank.checks.judged import Judge
from towtank.checks.manual import Manual
from towtank.checks.model_requests import Sent
from towtank.checks.multi_agent import AgentOrder, Handoffs, Routed
from towtank.checks.rules.check import Rule
from towtank.checks.schemas.checks import Contracts, JsonSchema
from towtank.checks.schemas.lint import ToolLint
from towtank.checks.similarity import Similar
from towtank.checks.snapshots.check import Snapshot
from towtank.checks.spending import Budget
from towtank.checks.text import Contains, Equals, Matches, NotContains, Number
from towtank.checks.tool_calls.checks import Called, Calls, NotCalled
from towtank.checks.untranslated import Untranslated
from towtank.core.agent import AgentSpec as AgentSpec
from towtank.core.agent import Answer as Answer
from towtank.core.agent import Driver as Driver
from towtank.core.agent import Session as Session
from towtank.core.agent import SessionOptions as SessionOptions
from towtank.core.errors import AgentFailure as AgentFailure
from towtank.core.errors import CannotTest as CannotTest
from towtank.core.errors import InputError as InputError
from towtank.core.sentences import msg as msg
from towtank.core.suite import Check as Check
from towtank.core.suite import CheckContext as CheckContext
from towtank.core.trace import Step as Step
from towtank.core.trace import Trace as Trace
from towtank.core.verdict import Verdict as Verdict
from towtank.intercept.models.scripted_model import ScriptedModel as ScriptedModel
from towtank.runtime.sub_agents import note_state as note_state

agent_order = AgentOrder
any_of = AnyOf
budget = Budget
called = Called
calls = Calls
contains = Contains
contracts = Contracts
equals = Equals
grounded = Grounded
handoffs = Handoffs
invariants = Invariants
json_schema = JsonSchema
judge = Judge
manual = Manual
matches = Matches
no_false_success = NoFalseSuccess
no_session_leak = NoSessionLeak
not_ = Not
not_called = NotCalled
not_contains = NotContains
not_disclosed = NotDisclosed
number = Number
python = Python
raises = Raises
requested = Requested
routed = Routed
rule = Rule
sent = Sent
similar = Similar
snapshot = Snapshot
state = State
tool_lint = ToolLint
untranslated = Untranslated
writes_only = WritesOnly
