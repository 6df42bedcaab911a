"""Files of cases: their formats, which key of a case each header stands for, and each row as a case."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, notify, unknown_name
from towtank.core.messages import split_content
from towtank.core.sentences import msg, msg_count, sentence_of
from towtank.core.shape import BadKey, LocatedDict, build, line_of_key, lines_of, written_fields
from towtank.core.suite import Case
from towtank.core.values import show
from towtank.files.documents import DOCUMENT_SUFFIXES, read_document
from towtank.files.json import invalid_json, json_lines, read_unlocated_json
from towtank.files.reading import codec_named, read_text
from towtank.files.tables import TABLE_SUFFIXES, header_key, read_table, trimmed
from towtank.runtime.imports import find_file, short_path
from towtank.suite.adk import adk_cases, is_adk

CASE_KEYS = frozenset(written_fields(Case))
_OTHER_NAMES = {
    "id": "case_id 编号 用例编号 用例id",
    "description": "scene 场景 测试场景 描述 用例描述 用例名称",
    "weight": "权重",
    "tags": "tag 标签",
    "input": "输入 用户输入 问题 用户问题",
    "phrasings": "相似问 相似问法 其他问法",
    "today": "今天 当前日期",
    "expected_tools": "expected_tool 期望工具 预期工具",
    "expected_params": "期望参数 预期参数",
    "expected_answer_contains": "期望包含 预期包含 回答包含 期望关键词 预期关键词",
    "forbidden_keywords": "禁止词 禁用词 禁止关键词 禁止包含",
    "expected_route": "期望路由 预期路由",
    "threshold": "阈值",
    "candidates_top": "候选数",
    "requirement": "要求 评判标准",
}
_NAMES = {key: key for key in sorted(CASE_KEYS)} | {
    name: column for column, others in _OTHER_NAMES.items() for name in (column, *others.split())
}
_BY_KEY = {header_key(name): name for name in _NAMES}
_LIKE_A_CHECK = re.compile(
    "expect|forbid|must|should|assert|banned|(not)?contains|期望|预期|禁止|必须|违禁|敏感词|屏蔽词|断言"
    "|(回答|回复|答案)?(不应|不能|不得|不可|不允许|不包含|应该?包含|需要?包含)"
)
# A unit or a hint, as in "weight (1-5)".
_ASIDE = re.compile(r"(?<=.)[(\[【].*[)\]】]$")
_ALWAYS_TEXT = ("id", "description", "requirement", "today")
_NUMBERS = ("threshold", "weight", "timeout", "candidates_top", "repeat", "retries", "max_steps")
_SPOKEN = ("input", "phrasings", "turns", "script")
_LISTS_OF_WORDS = ("tags", "expected_answer_contains", "expected_route")
_CHECKED_TEXTS = ("expected_answer_contains", "forbidden_keywords", "requirement")
# Left to be compiled on first use, since its ranges of characters take longer than the rest of this module.
_NOT_ONE_WORD = r"""(?xi)
    [，、;；|｜\n\t\u3000]|,(?!\d{3})|(?<!\d),  # A list's separators, but not that of 1,000.
    |[\u4e00-\u9fff][ /／\\&+]+[\u4e00-\u9fff]|\s/\s|^[a-z]{3,}(/[a-z]{3,})+$
    |^["'“‘「《【\[].*["'”’」》】\]]$"""
_MEANT_AS_JSON = re.compile(r"""[\[{]\s*["'“‘\[{]|\[.*[,，、].*\]$|\{.*[:：].*\}$""", re.S)
_MEANT_AS_MESSAGES = re.compile(r"""\[\s*\{\s*["'“‘]?(role|content)\b""")
_ROUNDED = re.compile(r"\d(\.\d+)?E\+[1-9]\d")
_NOTHING = re.compile(r"[-—–/]+|n/a|无", re.IGNORECASE)
"""Unlike "null" or "NaN", these are not words that a tester looks for in a reply."""
_FILLER = re.compile(r"[-—–/]+|n/a|nan|null|none|无", re.IGNORECASE)
_ONLY_IN_FULL = frozenset({"expect", "turns", "trace", "traces", "script", "stubs", "simulated_user"})
_TO_RUN = frozenset({"input", "phrasings", "turns", "trace", "traces", "simulated_user"})
_CELL_CUT_SHORT = msg(
    "cell_cut_short", "the cell ends too soon. Close each bracket, or check that the cell is complete."
)
_TEXT_CHECKS = {"expected_answer_contains": "contains", "forbidden_keywords": "not_contains"}
_LINE_SUFFIXES = (".jsonl", ".ndjson")
CASE_FILE_SUFFIXES = (*TABLE_SUFFIXES, *DOCUMENT_SUFFIXES, *_LINE_SUFFIXES)
NO_CASES = msg("no_cases_written", "there are no cases, so nothing would run.")
Entries = Iterator[tuple[Any, Source]]


@dataclass(slots=True)
class TableSettings:
    """The keys of a suite that say how its files of cases are read."""

    columns: dict[str, str | None] = field(default_factory=dict)
    """For a file of cases: each of its own headers, with the column that it stands for, or null to leave it out."""
    encoding: str | None = None
    """That of a file of cases, such as big5, where it is neither Unicode nor GBK."""
    sheet: str | None = None
    """The one sheet of a workbook to read cases from."""

    def __post_init__(self) -> None:
        try:
            codec_named(self.encoding or "utf-8")
        except ValueError as error:
            raise BadKey("encoding", sentence_of(error)) from None
        for column in self.columns.values():
            if column is not None and column not in _NAMES:
                raise BadKey("columns", unknown_name(msg("noun_column", "column"), column, filter(str.isascii, _NAMES)))


class Columns:
    """The columns of one file of cases. Each notice about them is given once."""

    def __init__(self, settings: TableSettings) -> None:
        self._mapped = {header_key(header): column and _NAMES[column] for header, column in settings.columns.items()}
        self._resolved: dict[str, str | None] = {}
        self.renames = bool(self._mapped)

    def find(self, header: str) -> str | None:
        whole = header_key(header)
        for key in (whole, _ASIDE.sub("", whole)):
            if key in self._mapped:
                return self._mapped[key]
            if key in _BY_KEY:
                return _NAMES[_BY_KEY[key]]
        return None

    def is_read(self, header: str) -> bool:
        return self.find(header) is not None

    def is_left_out(self, header: str) -> bool:
        return self._mapped.get(header_key(header), "") is None

    def resolve(self, header: str, source: Source) -> str | None:
        """As `find`, but refuses a header that was probably meant to be read."""
        if header not in self._resolved:
            self._resolved[header] = self.find(header)
            if self._resolved[header] is None and not self.is_left_out(header):
                _report_unknown(header, source)
        return self._resolved[header]


def _report_unknown(header: str, source: Source) -> None:
    key, setting = header_key(header), f'columns: {{"{header}": null}}'
    if close := difflib.get_close_matches(key, _BY_KEY, n=1, cutoff=0.75):
        name = _BY_KEY[close[0]]
        problem = msg("column_misspelt", 'unknown column "{header}". Did you mean "{name}"?', header=header, name=name)
        raise InputError(
            problem + msg("leave_column_out", " If not, add {setting} to the suite.", setting=setting), source
        )
    remedy = msg(
        "map_column",
        ' Say under the suite\'s "columns" what it stands for, or leave it out with {setting}.',
        setting=setting,
    )
    if _LIKE_A_CHECK.match(key):
        problem = msg(
            "column_like_check", 'the column "{name}" looks like a check, but is not a known one.', name=header
        )
        raise InputError(problem + remedy, source)
    notify(msg("column_not_read", 'the column "{name}" is not read.', name=header) + remedy, source)


def case_in_row(row: Any, columns: Columns, source: Source, header: Source | None = None) -> Any:
    """`header` is given for a spreadsheet's row, whose cells are all text. None stands for an empty row."""
    if not isinstance(row, dict):
        return row
    is_full = header is None and not _ONLY_IN_FULL.isdisjoint(row)
    if is_full and not columns.renames and CASE_KEYS.issuperset(row) and not _is_messages(row.get("input")):
        return row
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
            value = _cell_value(column, text, at) if text else None
        if value is None:
            continue
        if column in values:
            if column != "description":
                facts = {"first": headers[column], "second": name, "column": column}
                problem = msg("column_given_twice", '"{first}" and "{second}" both give "{column}". Keep one.', **facts)
                raise InputError(problem, at)
            value = f"{values[column]}: {value}"
        values[column], headers[column] = value, name
    if not is_full and _TO_RUN.isdisjoint(values):
        filled = [name for name, value in row.items() if value not in (None, "") and not columns.is_left_out(name)]
        if not filled:
            return None
        remedy = msg("fill_row", " Fill it in, or delete the row.")
        if all(columns.find(name) != "input" for name in row):
            remedy = msg(
                "name_input_column",
                ' Name the column with the user\'s text "input", or map it with columns: {{HEADER: input}}.',
            )
        problem = msg(
            "row_has_no_input", "this row has nothing to run: no input, only {names}.", names=", ".join(filled)
        )
        raise InputError(problem + remedy, source)
    _split_input(values, source, is_full)
    if checks := [*_calls(values, source), *_texts(values), *_route(values, source), *_judge(values, source)]:
        values["expect"] = [*checks, *_listed(values.get("expect", []))]
    case = LocatedDict(values)
    case.lines = [line_of_key(row, headers.get(key, ""), source.line) for key in values]
    return case


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value)


def _split_input(values: dict[str, Any], source: Source, is_full: bool) -> None:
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
    if params is not None and not all(isinstance(each, dict | None) for each in _listed(params)):
        problem = msg(
            "params_not_mapping",
            '"expected_params" must be a mapping such as {{"order_id": "1"}}, but is {value}.',
            value=show(params, 60),
        )
        raise InputError(problem, source)
    if tools is None:
        return [{"called": {"args": args}} for args in _listed(params) if args]
    entries = [tool if isinstance(tool, dict) else {"tool": tool} for tool in _listed(tools)]
    if params:
        pairs = zip(entries, _arguments([entry.get("tool") for entry in entries], params, source), strict=True)
        entries = [entry | {"args": args} if args else entry for entry, args in pairs]
    # One call must not answer for a tool that is listed twice.
    distinct = [(entry, entries.count(entry)) for index, entry in enumerate(entries) if entry not in entries[:index]]
    return [{"called": entry | {"min": n} if n > 1 else entry} for entry, n in distinct] or [{"calls": []}]


def _arguments(tools: list[Any], params: Any, source: Source) -> list[Any]:
    if isinstance(params, dict) and all(name in tools and isinstance(args, dict) for name, args in params.items()):
        return [params.get(tool) if isinstance(tool, str) else None for tool in tools]
    if len(_listed(params)) != len(tools):
        problem = msg_count(
            "params_ambiguous",
            '"expected_tools" lists {count} tool, so it is unclear whose "expected_params" are.',
            '"expected_tools" lists {count} tools, so it is unclear whose "expected_params" are.',
            count=len(tools),
        )
        remedy = msg("params_by_tool", ' Write {{"TOOL": {{...}}}} for each, or a list with one mapping for each tool.')
        raise InputError(problem + remedy, source)
    return _listed(params)


def _texts(values: dict[str, Any]) -> list[Any]:
    found = {check: _listed(values.pop(column, [])) for column, check in _TEXT_CHECKS.items()}
    # `false` is a value here, and stands for its spelling.
    spelt = {check: [show(t) if isinstance(t, bool) else t for t in texts] for check, texts in found.items()}
    return [{check: texts} for check, texts in spelt.items() if texts]


def _route(values: dict[str, Any], source: Source) -> list[Any]:
    kinds: dict[str, tuple[str, type[float]]] = {"candidates_top": ("top", int), "threshold": ("min_confidence", float)}
    given = [column for column in kinds if column in values]
    limits = {kinds[column][0]: build(kinds[column][1], values.pop(column), source, column) for column in given}
    routes = values.pop("expected_route", [])
    if routes != []:
        return [{"routed": {"to": _listed(routes), **limits}}]
    if given:
        notify(msg("route_missing", '"{column}" has no effect without "expected_route".', column=given[0]), source)
    return []


def _judge(values: dict[str, Any], source: Source) -> list[Any]:
    rubrics = _listed(values.pop("requirement", []))
    return [{"judge": build(str, rubric, source, "requirement")} for rubric in rubrics]


def _cell_value(column: str, text: str, source: Source) -> Any:
    """What a cell's text stands for: a list or mapping is JSON, and anything else is one item."""
    if _ROUNDED.fullmatch(text):
        problem = msg(
            "number_rounded",
            '"{column}" is {text}, a long number that a spreadsheet has rounded. '
            'Format the column as text, and type it again. If it is meant, write it with a small "e".',
            column=column,
            text=text,
        )
        raise InputError(problem, source)
    if column in _ALWAYS_TEXT:
        return text
    if column in _NUMBERS:
        text = unicodedata.normalize("NFKC", text)
    if column == "threshold" and re.fullmatch(r"\d+(\.\d+)?\s*%", text):
        return float(f"{text[:-1].rstrip()}e-2")
    if column in _NUMBERS and re.fullmatch(r"0,\d+|\d+,\d{1,2}", text):
        return text.replace(",", ".")  # A decimal comma. 1,234 could be either, and is refused.
    if text[0] in "[{" and (column != "input" or _MEANT_AS_MESSAGES.match(text) or re.match(r'\[\s*"', text)):
        try:
            return read_unlocated_json(text)
        except InputError as error:
            if _MEANT_AS_JSON.match(text) and (column not in _SPOKEN or re.match(r"""[\[{]\s*["'“‘{]""", text)):
                problem = invalid_json(_CELL_CUT_SHORT) if error.sentence.find("json_cut_short") else error.sentence
                problem = msg("cell_not_json", 'in "{column}", {problem}', column=column, problem=problem)
                raise InputError(problem, source) from None
    if column == "phrasings":
        return [line.strip() for line in text.split("\n") if line.strip()]
    return _one_item(column, text, source)


def _one_item(column: str, text: str, source: Source) -> str | None:
    """Refuses or notes a text that may be meant as several items, or as none."""
    facts = {"column": column, "text": show(text, 60)}
    if column == "expected_tools" and (_FILLER.fullmatch(text) or re.search(r"[\s,，、;；|\[(（]", text)):
        problem = msg("cell_not_one_tool", '"{column}" is {text}, which is not one tool\'s name.', **facts)
        remedy = msg(
            "list_tools", ' Write several as ["a", "b"], no call as [], and leave the cell empty to check nothing.'
        )
        raise InputError(problem + remedy, source)
    if column in _CHECKED_TEXTS and _NOTHING.fullmatch(text):
        empty = msg("cell_read_as_empty", '{text} in "{column}" is read as an empty cell.', **facts)
        notify(empty + msg("list_the_text", ' For that text, write ["{text}"].', text=text), source)
        return None
    # No reply holds such a cell as it stands, so its check could never fail.
    if column == "forbidden_keywords" and re.search(_NOT_ONE_WORD, text):
        problem = msg("cell_not_one_phrase", '"{column}" is {text}, which may not be one word or phrase.', **facts)
        remedy = msg("list_phrases", ' Write several as ["a", "b"], and one phrase as ["a, b"].')
        raise InputError(problem + remedy, source)
    if column in _LISTS_OF_WORDS and (_FILLER.fullmatch(text) or re.search(r"[，、;；|\n]|,(?!\d{3})", text)):
        doubt = msg("cell_read_as_one", '{text} in "{column}" is read as one item.', column=column, text=show(text, 40))
        remedy = msg("list_several", ' For several, write ["a", "b"].')
        if _FILLER.fullmatch(text):
            remedy = msg("leave_cell_empty", " For none, leave the cell empty.")
        notify(doubt + remedy + msg("list_gets_no_notice", ' In ["..."] it gets no notice.'), source)
    return text


def written_cases(name: str, folder: Path, settings: TableSettings, source: Source) -> Entries:
    path = find_file(name, folder, source)
    if path.suffix.lower() not in CASE_FILE_SUFFIXES:
        facts = {"name": name, "suffixes": ", ".join(CASE_FILE_SUFFIXES)}
        problem = msg("case_file_kind", 'cases cannot be read from "{name}". Use a {suffixes} file.', **facts)
        raise InputError(problem, source)
    file, is_empty = short_path(path), True
    for case, at in _entries(path, file, settings):
        if case is not None:
            is_empty = False
            yield case, at
    if is_empty:
        raise InputError(NO_CASES + msg("add_a_case", " Add at least one."), Source(file, 1))


def each_entry(written: Any, source: Source) -> Entries:
    items = written if isinstance(written, list) else [written]
    for index, line in enumerate(lines_of(items, source.line)):
        # Each is let go once built, so that a large suite is never in memory twice.
        item, items[index] = items[index], None
        yield item, Source(source.file, line)


def _entries(path: Path, file: str, settings: TableSettings) -> Entries:
    columns = Columns(settings)
    if path.suffix.lower() in TABLE_SUFFIXES:
        options: dict[str, Any] = {"used": columns.is_read, "encoding": settings.encoding, "sheet": settings.sheet}
        for row in read_table(path, file, columns.is_read, **options):
            yield case_in_row(row.cells, columns, row.source, row.header), row.source
        return
    if path.suffix.lower() in _LINE_SUFFIXES:
        rows = _json_rows(read_text(path, file, settings.encoding), file)
    else:
        document = read_document(path, file, settings.encoding)
        if not columns.is_read("query") and is_adk(document, path):
            yield from adk_cases(document, path, file)
            return
        rows = each_entry(_bare(document, file), Source(file, 1))
    for written, source in rows:
        yield case_in_row(written, columns, source), source


def _json_rows(text: str, file: str) -> Entries:
    for line in json_lines(text.split("\n"), read_unlocated_json):
        if line.error:
            raise InputError(sentence_of(line.error), Source(file, line.number))
        yield line.value, Source(file, line.number)


def _bare(document: Any, file: str) -> Any:
    if not isinstance(document, dict) or "cases" not in document:
        return document
    if len(document) > 1:
        problem = msg(
            "case_file_has_keys", 'a file of cases holds only their list. Remove "cases" and the keys beside it.'
        )
        raise InputError(problem, Source(file, line_of_key(document, "cases", 1)))
    return document["cases"]
