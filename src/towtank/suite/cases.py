"""Completing and validating a suite's cases: their phrasings, their ids, and what each needs in order to run."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from towtank.core.check_lists import every_check, every_with_key, walk
from towtank.core.errors import InputError, notify, unknown_name
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Case, Check, Suite
from towtank.core.values import as_text
from towtank.protocols.apis import require_known_apis

NO_CASES = msg("no_cases_written", "there are no cases, so nothing would run.")
_LONGEST_STEM = 40
_BETWEEN_WORDS = re.compile(r"[\W_]+")


def assign_ids(cases: Sequence[Case]) -> None:
    """Refuses an id that is written twice, and fills in those that are missing."""
    taken: dict[str, Case] = {}
    for case in cases:
        if case.id and taken.setdefault(case.id, case) is not case:
            raise InputError(_duplicate_id(taken[case.id], case), case.source)
    uses: dict[str, int] = {}
    for case in cases:
        if not case.id:
            case.id = default = _default_id(case)
            while case.id in taken:
                uses[default] = uses.get(default, 1) + 1
                case.id = f"{default}-{uses[default]}"
            taken[case.id] = case


def _duplicate_id(first: Case, second: Case) -> Sentence:
    if not (first.source and second.source):
        where = msg("place_here", "here")
    elif first.source.file != second.source.file:
        where = msg("here_and_at", "here and at {source}", source=first.source)
    else:
        where = msg("on_two_lines", "on lines {first} and {line}", first=first.source.line, line=second.source.line)
    problem = msg(
        "duplicate_id", 'the id "{id}" is used twice, {where}. Give each case its own.', id=first.id, where=where
    )
    if first.input and second.input and first.expect == second.expect:
        problem += msg(
            "use_phrasings", ' Wordings of one question go under "phrasings", and a conversation under "turns".'
        )
    if first.rows and second.rows:
        problem += msg("merge_or_number_turns", ' For turns, merge the cells of the id, or add a "turn" column.')
    return problem


def each_phrasing(case: Case) -> list[Case]:
    """The case for its input, and one for each other wording. Their ids do not depend on their order."""
    cases = [replace(case, phrasings=(), input=text) for text in case.phrasings]
    taken: set[str] = set()
    for each in cases if case.id else ():
        each.id = f"{case.id}-{_default_id(each)}"
        # Wordings may differ only in punctuation or letter case, which an id drops.
        if each.id in taken:
            each.id += f"-{zlib.crc32(str(each.input).encode()):08x}"
        taken.add(each.id)
    return cases if case.input is None else [replace(case, phrasings=()), *cases]


def _default_id(case: Case) -> str:
    """Made from what the case says, not from its place, so that runs still pair up after cases are added or moved."""
    parts = [case.input] if case.input is not None else [turn.say for turn in case.turns] or case.logged_traces
    # Cases may ask the same about different files.
    parts = [*parts, *(path for turn in case.turns for path in turn.attach)]
    if not parts and case.simulated_user:
        parts = [case.simulated_user.goal]
    if not parts or not isinstance(parts[0], str):
        words = "trace"
    else:
        text = PurePath(parts[0]).stem if case.logged_traces else parts[0]
        words = _BETWEEN_WORDS.sub("-", unicodedata.normalize("NFKC", text)).strip("-").lower()
        if len(parts) == 1 and 0 < len(words) <= _LONGEST_STEM:
            return words
    return f"{words[:_LONGEST_STEM].rstrip('-') or 'case'}-{zlib.crc32(as_text(parts).encode()):08x}"


def require_runnable(suite: Suite) -> None:
    users = [case.simulated_user.model for case in suite.cases if case.simulated_user]
    require_known_apis(suite.judge, suite.embeddings, suite.gateway, *users)
    common = walk(suite.expect)
    reads_state = bool(every_with_key("state", common, suite.cases))
    for case in suite.cases:
        if case.skip:
            continue
        has_turns = case.input is not None or bool(case.turns) or case.simulated_user is not None
        if not has_turns and not case.logged_traces:
            problem = msg("case_has_no_input", 'this case has nothing to run. Give it "input", "turns" or "trace".')
            raise InputError(problem, case.source)
        if not (case.expect or suite.expect or any(turn.expect for turn in case.turns)):
            problem = msg("case_has_no_check", 'case "{id}" has no check, so it would test nothing.', id=case.id)
            raise InputError(problem + msg("add_expect", ' Add "expect" to it or to the suite.'), case.source)
        if has_turns:
            _require_agents(suite, case)
            if reads_state:
                _require_state(suite, case, common)


def _require_agents(suite: Suite, case: Case) -> None:
    for turn in case.turns:
        if turn.agent and turn.agent not in suite.agents:
            if suite.agents:
                raise InputError(unknown_name(msg("noun_agent", "agent"), turn.agent, suite.agents), turn.source)
            remedy = msg("add_agents", ' Add agents: {{{agent}: "module:attribute"}}.', agent=turn.agent)
            raise InputError(msg("suite_has_no_agents", 'the suite has no "agents".') + remedy, turn.source)
    if suite.agent is not None or (case.turns and all(turn.agent for turn in case.turns)):
        return
    if suite.agents:
        problem = msg("turn_has_no_agent", 'case "{id}" has a turn that names none of the "agents".', id=case.id)
        raise InputError(problem + msg("name_an_agent", ' Name one, or add a suite "agent".'), case.source)
    problem = msg("case_has_no_agent", 'case "{id}" needs an agent, but the suite names none.', id=case.id)
    raise InputError(problem + msg("add_an_agent", " Add one, such as agent: shop:agent."), case.source)


def _require_state(suite: Suite, case: Case, common: list[Check]) -> None:
    from towtank.checks.agent_state import State

    sessions = [name for name in case.graph.users if name] if case.graph else []
    for check in every_check((), (case,)) + common:
        if not isinstance(check, State):
            continue
        if check.within and suite.state is None:
            problem = msg("within_needs_probe", '"within" reads the state again and again, so it needs a probe.')
            raise InputError(problem + msg("add_state_probe", ' Add "state" to the suite.'), check.source)
        if check.session and check.session not in sessions:
            facts = {"id": case.id, "session": check.session}
            problem = msg("case_has_no_session", 'no turn of case "{id}" is in the session "{session}".', **facts)
            if sessions:
                problem = unknown_name(msg("noun_session", "session"), check.session, sessions)
            raise InputError(problem, check.source)


def note_unread_results(suite: Suite) -> None:
    """A declaration looks like a test, but only a check holds a tool to it."""
    name = next((name for name, facts in suite.tools.items() if facts.result), None)
    if name and not any(check.key in ("contracts", "snapshot") for check in every_check(suite.expect, suite.cases)):
        unread = msg("result_unchecked", 'no check reads the "result" of {tool}.', tool=name)
        notify(unread + msg("add_contracts", ' Add contracts: true to "expect".'), suite.tools[name].result_source)
