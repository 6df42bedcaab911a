"""One flat row as a case: its columns become the case's keys and checks."""

from typing import Any

from towtank.core.errors import InputError, Source, notify, unknown_name
from towtank.core.messages import split_content
from towtank.core.sentences import msg, msg_count
from towtank.core.shape import LocatedDict, build, line_of_key, lines_of
from towtank.core.values import show
from towtank.files.tables import trimmed
from towtank.suite.tables.cells import cell_value, conversation_in
from towtank.suite.tables.columns import CASE_KEYS, Columns

_ONLY_IN_FULL = frozenset({"expect", "turns", "trace", "traces", "script", "stubs", "simulated_user"})
_TO_RUN = frozenset({"input", "phrasings", "turns", "trace", "traces", "simulated_user"})
_TEXT_CHECKS = {"expected_answer_contains": "contains", "forbidden_keywords": "not_contains"}
_ADD_UP = ("tags", "forbidden_tools", *_TEXT_CHECKS)
"""Several columns may give these."""
_NO_TOOLS_CHECKED = msg(
    "no_tools_checked", '"无" is an empty cell, so the calls are not checked. To expect no call, write "不调用" or [].'
)
_PRECONDITION_NOT_SET_UP = msg(
    "precondition_not_set_up",
    'preconditions in words are shown with a failure, but not set up. Arrange them with "stubs" or "context".',
)
_NO_JUDGE = msg(
    "expected_result_needs_review",
    'the suite has no "judge", so an expected result in words is unknown until a person labels the reply. '
    "Run with --xlsx FILE and label it there, or use `towtank review`.",
)


def row_values(
    row: dict[str, Any], columns: Columns, source: Source, header: Source | None = None, *, is_full: bool = False
) -> tuple[dict[str, Any], dict[str, str]]:
    """The value and the header of each filled column. `header` is given for a table's row, whose cells are all text."""
    values: dict[str, Any] = {}
    headers: dict[str, str] = {}
    for (name, value), line in zip(row.items(), lines_of(row, source.line), strict=True):
        at = Source(source.file, line)
        if is_full and not columns.is_read(name) and not columns.is_left_out(name):
            raise InputError(unknown_name(msg("noun_key", "key"), name, CASE_KEYS), at)
        column = columns.resolve(name, header or at)
        if column is None:
            continue
        if isinstance(value, str) and (header or column not in CASE_KEYS or not value.strip()):
            text = trimmed(value)
            value = cell_value(column, text, at)
            if column == "expected_tools" and text == "无":
                columns.notify_once(_NO_TOOLS_CHECKED, at)
        elif column == "enabled" and value is not None:
            value = cell_value(column, str(value), at)
        if value is None:
            continue
        if column in _ADD_UP and column in values:
            value = [*listed(values[column]), *listed(value)]
        elif column in values:
            if column != "description":
                facts = {"first": headers[column], "second": name, "column": column}
                problem = msg("column_given_twice", '"{first}" and "{second}" both give "{column}". Keep one.', **facts)
                raise InputError(problem, at)
            value = f"{values[column]}: {value}"
        values[column], headers[column] = value, name
    return values, headers


def case_in_row(row: Any, columns: Columns, source: Source) -> Any:
    """For an entry of a JSON or YAML file, which is a flat row or a case in full. None stands for an empty row."""
    if not isinstance(row, dict):
        return row
    is_full = not _ONLY_IN_FULL.isdisjoint(row)
    if is_full and not columns.renames and CASE_KEYS.issuperset(row) and not _is_messages(row.get("input")):
        return row
    values, headers = row_values(row, columns, source, is_full=is_full)
    if not is_full and not has_something_to_run(row, values, columns, source):
        return None
    split_input(values, source, is_full)
    add_checks(values, columns, source, is_skipped=bool(skip_of(values)))
    case = LocatedDict(with_case_keys(values, columns, source))
    case.lines = [line_of_key(row, headers.get(key, ""), source.line) for key in case]
    return case


def has_something_to_run(row: dict[str, Any], values: dict[str, Any], columns: Columns, source: Source) -> bool:
    """False for an empty row. Any other is refused if it has no input, unless it is skipped, as a draft may be."""
    if not _TO_RUN.isdisjoint(values) or skip_of(values):
        return True
    filled = [name for name, value in row.items() if value not in (None, "") and not columns.is_left_out(name)]
    if not filled:
        return False
    remedy = msg("fill_row", " Fill it in, or delete the row.")
    if all(columns.find(name) != "input" for name in row):
        remedy = msg(
            "name_input_column",
            ' Name the column with the user\'s text "input", or map it with columns: {{HEADER: input}}.',
        )
    problem = msg("row_has_no_input", "this row has nothing to run: no input, only {names}.", names=", ".join(filled))
    raise InputError(problem + remedy, source)


def add_checks(values: dict[str, Any], columns: Columns, source: Source, *, is_skipped: bool) -> None:
    """Puts checks under `expect`, in place of the columns that ask for them."""
    checks = [*_calls(values, source), *_texts(values), *_route(values, source)]
    checks += _judged(values, columns, source, is_skipped)
    checks += [{"not_called": tool} for tool in listed(values.pop("forbidden_tools", []))]
    if checks:
        values["expect"] = [*checks, *listed(values.get("expect", []))]


def with_case_keys(values: dict[str, Any], columns: Columns, source: Source) -> dict[str, Any]:
    """The values, without the columns that only a table has."""
    case = {key: value for key, value in values.items() if key not in ("enabled", "skip", "turn")}
    if skip := skip_of(values):
        case["skip"] = skip
    precondition = case.get("precondition")
    if isinstance(precondition, str) and "history" not in case and (messages := conversation_in(precondition)):
        case["history"] = messages
        del case["precondition"]
    elif precondition and not skip:
        columns.notify_once(_PRECONDITION_NOT_SET_UP, source)
    return case


def skip_of(values: dict[str, Any]) -> Any:
    """A case that is switched on runs, although the reason for which it was once skipped is still there."""
    is_off, reason = values.get("enabled"), values.get("skip")
    if is_off is False and reason is not True:
        return False
    return reason if isinstance(reason, str) else is_off or reason


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value)


def split_input(values: dict[str, Any], source: Source, is_full: bool = False) -> None:
    messages = values.get("input")
    if not isinstance(messages, list) or (is_full and not _is_messages(messages)):
        return
    if not messages or not all(isinstance(message, dict) and "role" in message for message in messages):
        problem = msg("input_not_messages", '"input" is a list, but not one of {{role, content}} messages.')
        remedy = msg("use_turns", ' Put a conversation under "turns", or wordings of one question under "phrasings".')
        raise InputError(problem + remedy, source)
    *history, last = messages
    if last["role"] != "user":
        problem = msg(
            "input_ends_without_user",
            'the last message of "input" is the turn, so its role must be "user", but is {role}.',
            role=show(last["role"]),
        )
        raise InputError(problem, source)
    content = last.get("content")
    text, others = split_content(content) if isinstance(content, list) else (content, [])
    if text in (None, "") or others:
        problem = msg("input_not_text", 'the last message of "input" needs text, and only text, as its "content".')
        raise InputError(problem, source)
    if history and "history" in values:
        problem = msg("history_given_twice", '"input" holds earlier messages, and so does "history". Keep one.')
        raise InputError(problem, source)
    values["input"] = text
    if history:
        values["history"] = history


def _calls(values: dict[str, Any], source: Source) -> list[Any]:
    tools, params = values.pop("expected_tools", None), values.pop("expected_params", None)
    if params is not None and not all(isinstance(each, dict | None) for each in listed(params)):
        problem = msg(
            "params_not_mapping",
            '"expected_params" must be a mapping such as {{"order_id": "1"}}, but is {value}.',
            value=show(params, 60),
        )
        raise InputError(problem, source)
    if tools is None:
        return [{"called": {"args": args}} for args in listed(params) if args]
    entries = [tool if isinstance(tool, dict) else {"tool": tool} for tool in listed(tools)]
    if params:
        pairs = zip(entries, _arguments([entry.get("tool") for entry in entries], params, source), strict=True)
        entries = [entry | {"args": args} if args else entry for entry, args in pairs]
    # One call must not answer for a tool that is listed twice.
    checks: list[Any] = []
    for index, entry in enumerate(entries):
        if entry not in entries[:index]:
            times = entries.count(entry)
            checks.append({"called": entry | {"min": times} if times > 1 else entry})
    return checks or [{"calls": []}]


def _arguments(tools: list[Any], params: Any, source: Source) -> list[Any]:
    if isinstance(params, dict) and all(name in tools and isinstance(args, dict) for name, args in params.items()):
        return [params.get(tool) if isinstance(tool, str) else None for tool in tools]
    if len(listed(params)) != len(tools):
        problem = msg_count(
            "params_ambiguous",
            '"expected_tools" lists {count} tool, so it is unclear whose "expected_params" are.',
            '"expected_tools" lists {count} tools, so it is unclear whose "expected_params" are.',
            count=len(tools),
        )
        remedy = msg("params_by_tool", ' Write {{"TOOL": {{...}}}} for each, or a list with one mapping for each tool.')
        raise InputError(problem + remedy, source)
    return listed(params)


def _texts(values: dict[str, Any]) -> list[Any]:
    found = {check: listed(values.pop(column, [])) for column, check in _TEXT_CHECKS.items()}
    # `false` is a value here, and stands for its spelling.
    spelt = {check: [show(t) if isinstance(t, bool) else t for t in texts] for check, texts in found.items()}
    return [{check: texts} for check, texts in spelt.items() if texts]


def _route(values: dict[str, Any], source: Source) -> list[Any]:
    kinds: dict[str, tuple[str, type[float]]] = {"candidates_top": ("top", int), "threshold": ("min_confidence", float)}
    given = [column for column in kinds if column in values]
    limits = {kinds[column][0]: build(kinds[column][1], values.pop(column), source, column) for column in given}
    routes = values.pop("expected_route", [])
    if routes != []:
        return [{"routed": {"to": listed(routes), **limits}}]
    if given:
        notify(msg("route_missing", '"{column}" has no effect without "expected_route".', column=given[0]), source)
    return []


def _judged(values: dict[str, Any], columns: Columns, source: Source, is_skipped: bool) -> list[Any]:
    """An expected result is prose, which only a judge or a person can hold a reply to."""
    rubrics, results, replies = (
        [build(str, text, source, column) for text in listed(values.pop(column, []))]
        for column in ("requirement", "expected_result", "expected_reply")
    )
    checks: list[Any] = [{"judge": rubric} for rubric in rubrics]
    if columns.has_judge:
        checks += [{"judge": result} for result in results]
        checks += [{"judge": {"preset": "answer", "reference": reply}} for reply in replies]
    elif results or replies:
        if not is_skipped:
            columns.notify_once(_NO_JUDGE, source)
        checks += [{"manual": text} for text in (*results, *replies)]
    return checks
