"""Google ADK's eval files: the EvalSet, and the older lists of turns and of named conversations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.shape import LocatedDict
from towtank.core.values import show
from towtank.files.documents import located_items, read_document
from towtank.runtime.imports import short_path

_ORDER = {"EXACT": {}, "IN_ORDER": {"allow_extra": True}, "ANY_ORDER": {"allow_extra": True, "ordered": False}}


def is_adk(document: Any, path: Path) -> bool:
    if isinstance(document, dict):
        return "eval_cases" in document or "evalCases" in document
    rows = [row for row in document if isinstance(row, dict)] if isinstance(document, list) else []
    if not rows or not ("query" in rows[0] or ("name" in rows[0] and isinstance(rows[0].get("data"), list))):
        return False
    has_its_name = path.name.endswith((".test.json", ".evalset.json"))
    return has_its_name or "query" not in rows[0] or any("expected_tool_use" in row for row in rows)


def adk_cases(document: Any, path: Path, file: str) -> Iterator[tuple[Any, Source]]:
    """Each conversation as a written case."""
    reader, top = _Reader(path), Source(file, 1)
    if isinstance(document, list) and not any(isinstance(row, dict) and "data" in row for row in document):
        turns = [reader.older_turn(turn, at) for turn, at in _mappings({"turns": document}, "turns", top)]
        yield {"id": re.sub(r"(\.test|\.evalset)?\.\w+$", "", path.name), "turns": turns}, top
        return
    is_older = isinstance(document, list)
    for case, at in _mappings({"eval_cases": document} if is_older else document, "eval_cases", top):
        read, key = (reader.older_turn, "data") if is_older else (reader.turn, "conversation")
        name = case.get("name") if is_older else _get(case, "eval_id")
        turns = [read(turn, place) for turn, place in _mappings(case, key, at)]
        if not turns:
            problem = msg("adk_no_turns", 'the eval case {name} has no turns under "{key}".', name=show(name), key=key)
            raise InputError(problem + msg("add_turns", " Add them, or remove it."), at)
        session = _get(case, "session_input") or case.get("initial_session")
        state = _get(session, "state") or _get(case.get("initial_state"), "session")
        yield {"id": name or "", "turns": turns, **({"context": state} if state else {})}, at


class _Reader:
    """Reads turns, with the criteria of the `test_config.json` beside their file."""

    def __init__(self, path: Path) -> None:
        config = path.with_name("test_config.json")
        criteria = _get(read_document(config, short_path(config)), "criteria") if config.is_file() else None
        wording = _get(criteria, "response_match_score")
        threshold = _get(wording, "threshold") if isinstance(wording, dict) else wording
        self._wording = {"threshold": threshold} if threshold else {}
        match_type = _get(_get(criteria, "tool_trajectory_avg_score"), "match_type")
        self._order = _ORDER.get(str(match_type).upper(), {})

    def older_turn(self, turn: Any, source: Source) -> Any:
        uses = _mappings(turn, "expected_tool_use", source)
        calls = [(use.get("tool_name"), use.get("tool_input")) for use, _ in uses]
        return self._turn(turn.get("query"), calls, turn.get("reference"), source)

    def turn(self, turn: Any, source: Source) -> Any:
        # Only its tool uses become checks. Its intermediate replies are not used.
        between = _get(turn, "intermediate_data")
        uses = [use for use, _ in _mappings(between, "tool_uses", source)]
        for event, at in _mappings(between, "invocation_events", source):
            parts = _mappings(event.get("content"), "parts", at)
            uses += filter(None, (_get(part, "function_call") for part, _ in parts))
        asked, reference = (_get(turn, key) for key in ("user_content", "final_response"))
        if any(_get(part, "inline_data") or _get(part, "file_data") for part, _ in _mappings(asked, "parts", source)):
            problem = msg("adk_sends_file", "this turn sends a file, and only text can be sent. Remove that part.")
            raise InputError(problem, source)
        calls = [(_get(use, "name"), _get(use, "args")) for use in uses]
        return self._turn(_text(asked, source), calls, _text(reference, source), source)

    def _turn(self, say: Any, calls: list[tuple[Any, Any]], reference: Any, source: Source) -> Any:
        if not say:
            problem = msg("adk_no_text", "this turn has no text from the user. Add it, or remove the turn.")
            raise InputError(problem, source)
        tools = [{"tool": name, "args": args or {}, "exact": True} for name, args in calls]
        expect: list[Any] = [{"calls": {"tools": tools, **self._order}}] if tools or not self._order else []
        if isinstance(reference, str) and re.search(r"[^\W_]", reference):
            similar = {"text": reference, "method": "lexical", **self._wording}
            expect.append({"similar": similar, "soft": not self._wording})
        turn = LocatedDict(say=say, expect=expect)
        turn.lines = [source.line] * 2
        return turn


def _get(mapping: Any, key: str) -> Any:
    """ADK reads a key in either spelling, and writes both."""
    camel = re.sub("_(.)", lambda letter: letter[1].upper(), key)
    return mapping.get(key, mapping.get(camel)) if isinstance(mapping, dict) else None


def _mappings(holder: Any, key: str, source: Source) -> list[tuple[Any, Source]]:
    items = _get(holder, key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        facts = {"key": key, "value": show(items, 60)}
        problem = msg(
            "adk_not_list", 'in an ADK eval file, "{key}" is a list of mappings, but here is {value}.', **facts
        )
        raise InputError(problem, source)
    return located_items(items, source)


def _text(content: Any, source: Source) -> str:
    parts = _mappings(content, "parts", source)
    return "\n".join(str(part["text"]) for part, _ in parts if part.get("text") and not part.get("thought"))
