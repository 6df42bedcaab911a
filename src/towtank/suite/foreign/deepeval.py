"""DeepEval's goldens. Their metrics are in Python and not in the file, so the checks are chosen here."""

from collections.abc import Iterable, Iterator
from typing import Any

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.core.values import as_text, parse_json
from towtank.files.tables import header_key, trimmed
from towtank.suite.foreign.drafts import (
    LIKE_AN_EXPECTATION,
    MATCHES_REFERENCE,
    MISSHAPEN,
    NO_COUNTERPART,
    Draft,
    Test,
    Untranslatable,
    call_with,
    listed,
    mapping_at,
    shaped,
    unknown_text,
)

_READ = "id name description comments additionalmetadata input expectedoutput expectedtools context"
_OF_CONVERSATIONS = "scenario expectedoutcome userdescription persona turns"
_NOT_EXPECTATIONS = "actualoutput toolscalled retrievalcontext sourcefile customcolumnkeyvalues multimodal tokencost"
_KNOWN = frozenset(f"{_READ} {_OF_CONVERSATIONS} {_NOT_EXPECTATIONS}".split())
_AGREES_WITH_FACTS = "The reply answers the user, and contradicts none of the facts in the reference."


def golden_tests(rows: Iterable[tuple[Any, Source]], text: str | None, has_judge: bool) -> Iterator[Test]:
    noted: set[str] = set()
    for row, source in rows:
        filled = {name: _trimmed(value) for name, value in mapping_at(row, source).items()}
        filled = {name: value for name, value in filled.items() if value not in (None, "")}
        if text:
            if text not in filled:
                raise unknown_text(text, filled, source)
            filled["input"] = filled.pop(text)
        draft = _draft({header_key(name): value for name, value in filled.items()}, source, has_judge)
        for name in [name for name in filled if header_key(name) not in _KNOWN]:
            if LIKE_AN_EXPECTATION.search(name):
                draft.leave(name, filled[name], NO_COUNTERPART)
            elif name not in noted:
                noted.add(name)
                notify(msg("column_not_read", 'the column "{name}" is not read.', name=name), source)
        yield [draft]


def _trimmed(value: Any) -> Any:
    return trimmed(value) if isinstance(value, str) else value


def _draft(golden: dict[str, Any], source: Source, has_judge: bool) -> Draft:
    draft = Draft(source)
    draft.label(
        name=golden.get("name", golden.get("id")),
        description=golden.get("comments", golden.get("description")),
        metadata=parse_json(golden.get("additionalmetadata")),
    )
    if "input" in golden:
        draft.case["input"] = as_text(golden["input"])
        if "[DEEPEVAL:" in draft.case["input"]:
            draft.leave("input", golden["input"], NO_COUNTERPART)  # It stands for an image or a PDF.
    elif "scenario" in golden:
        _converse(draft, golden)
    else:
        problem = msg("golden_without_input", 'this golden has neither "input" nor "scenario".')
        raise InputError(problem + msg("golden_name_text", " Fill one in, or name the column with --text."), source)
    if "expectedtools" in golden:
        with draft.translating("expected_tools", golden["expectedtools"]):
            draft.expect(*_calls(golden["expectedtools"]))
    draft.expect(*_judged(golden, has_judge))
    return draft


def _converse(draft: Draft, golden: dict[str, Any]) -> None:
    persona = parse_json(golden.get("persona", golden.get("userdescription")))
    if isinstance(persona, dict):
        persona = persona.get("characteristics", persona)
    draft.case["simulated_user"] = {"goal": as_text(golden["scenario"]), "persona": as_text(persona or "")}
    with draft.translating("turns", golden.get("turns")):
        turns = [shaped(turn, dict) for turn in shaped(parse_json(golden.get("turns", [])), list)]
        # The agent answers these anew. As `history`, another agent's answers could earn it the outcome.
        said = [shaped(turn.get("content"), str) for turn in turns if turn.get("role") != "assistant"]
        draft.case["turns"] = said


def _calls(written: Any) -> list[dict[str, Any]]:
    tools = parse_json(written)
    if isinstance(tools, str):
        if tools.startswith(("[", "{")):
            raise Untranslatable(MISSHAPEN)
        tools = [name.strip() for name in tools.split(";") if name.strip()]
    calls = [_call(tool) for tool in listed(tools)]
    if len({call["tool"] for call in calls}) < len(calls):
        # One call must not answer for two entries.
        return [{"calls": {"tools": calls, "ordered": False, "allow_extra": True}}]
    return [{"called": call} for call in calls] or [{"calls": []}]


def _call(tool: Any) -> dict[str, Any]:
    if isinstance(tool, str):
        return {"tool": tool}
    name = shaped(shaped(tool, dict).get("name"), str)
    args = tool.get("input_parameters") or tool.get("inputParameters")
    return call_with(name, args) if args else {"tool": name}


def _judged(golden: dict[str, Any], has_judge: bool) -> Iterator[dict[str, Any]]:
    """The golden names no metric, so where the suite has no judge, a person is asked."""

    def graded(rubric: str, reference: str) -> dict[str, Any]:
        if has_judge:
            return {"judge": {"rubric": rubric, "reference": reference or None}}
        return {"manual": f"{rubric}\n{reference}".strip()}

    context = golden.get("context")
    facts = "\n".join(context.split("|") if isinstance(context, str) else map(as_text, listed(context)))
    if "expectedoutput" in golden:
        ideal = as_text(golden["expectedoutput"])
        # The ideal answer itself needs no judge.
        yield {"any_of": [{"equals": ideal}, graded(MATCHES_REFERENCE, ideal)]}
    if "expectedoutcome" in golden:
        yield graded(f"The conversation reaches this outcome: {as_text(golden['expectedoutcome'])}", facts)
    elif facts and "expectedoutput" not in golden:
        yield graded(_AGREES_WITH_FACTS, facts)
