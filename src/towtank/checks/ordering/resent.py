"""A request that is sent again has no second effect."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

from towtank.checks.invariants.effects import Facts, is_write, key_of, key_of_tool_around, took_effect
from towtank.core.attempts import may_be_alike, outermost_tool, purpose
from towtank.core.check import Check, CheckContext
from towtank.core.shape import BadKey
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict


@dataclass
class NoSecondEffect(Check):
    """Turns of one session that say the same do not each make the same write, unless under one idempotency key."""

    key: ClassVar[str] = "no_second_effect"
    shorthand: ClassVar[str] = "enabled"

    enabled: bool = True

    def __post_init__(self) -> None:
        if not self.enabled:
            raise BadKey("enabled", f'"{self.key}: false" checks nothing. Remove it.')

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        trace, tools = trace.whole or trace, context.suite.tools
        said = {step.turn: (step.session, step.input) for step in trace.of_kind("user") if step.turn}
        if len(set(said.values())) == len(said):
            return Verdict("unknown", f"{self.key} cannot tell: no request was sent twice in one session")
        undecided = None
        for first, second in itertools.combinations(_effects(trace, tools), 2):
            is_resent = first.turn != second.turn and said.get(first.turn) == said.get(second.turn)
            if is_resent and may_be_alike(first, second):
                undecided = first.name
            elif is_resent and _purpose(first, tools) == _purpose(second, tools):
                keys = [_key(step, trace, tools) for step in (first, second)]
                if not keys[0] or keys[0] != keys[1]:
                    why = "under two idempotency keys" if keys[0] else "with no idempotency key"
                    reason = f"{first.describe()} took effect twice for one request sent twice, {why}"
                    return Verdict("fail", reason, second.id)
        if undecided:
            return Verdict("unknown", f'{self.key} cannot tell: the trace holds no arguments for "{undecided}"')
        writes = [name for name, facts in tools.items() if facts.effect == "write"]
        if unseen := next((name for name in writes if not trace.sees_tool(name)), None):
            return Verdict("unknown", f'{self.key} cannot tell: the calls of "{unseen}" cannot be seen')
        if not writes and "http" not in trace.observed:
            return Verdict("unknown", f'{self.key} cannot tell: no tool has "effect: write" under "tools"')
        return Verdict("pass", "the request that was sent again had no second effect")


def _effects(trace: Trace, tools: Facts) -> list[Step]:
    writes = [step for step in trace.steps if is_write(step, trace.steps, tools)]
    # What a tool sent tells more than its arguments do: it may have added a key, or sent nothing the second time.
    sending = {outermost_tool(step, trace.steps).name for step in writes if step.kind == "http"}
    own = (s for s in writes if not (s.name.startswith(("PUT ", "DELETE ")) if s.kind == "http" else s.name in sending))
    return list(filter(took_effect, own))


def _declared(step: Step, tools: Facts) -> str | None:
    return tools[step.name].idempotency_key if step.name in tools else None


def _purpose(step: Step, tools: Facts) -> object:
    return purpose(step, _declared(step, tools))


def _key(step: Step, trace: Trace, tools: Facts) -> str:
    return key_of(step, _declared(step, tools)) or key_of_tool_around(step, trace.steps, tools)
