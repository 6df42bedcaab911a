"""What a case must have, given its suite, to be worth running."""

from towtank.core.errors import InputError
from towtank.core.suite import Suite


def require_runnable(suite: Suite) -> None:
    for case in suite.cases:
        has_turns = case.input is not None or bool(case.turns)
        if not has_turns and not case.logged_traces:
            raise InputError('this case has nothing to run. Give it "input", "turns" or "trace".', case.source)
        if not (case.expect or suite.expect or any(turn.expect for turn in case.turns)):
            message = f'case "{case.id}" has no check, so it would test nothing. Add "expect" to it or to the suite.'
            raise InputError(message, case.source)
        if has_turns and suite.agent is None:
            message = f'case "{case.id}" needs an agent, but the suite names none. Add one, such as agent: shop:agent.'
            raise InputError(message, case.source)
