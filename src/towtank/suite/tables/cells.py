"""What the text of a cell stands for in its column: nothing, a number, a switch, a list, arguments or JSON."""

import re
import unicodedata
from typing import Any

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.core.values import parse_json, show
from towtank.files.json import invalid_json, read_unlocated_json

_ALWAYS_TEXT = ("id", "description", "requirement", "today", "expected_result", "expected_reply", "precondition")
_NUMBERS = ("threshold", "weight", "timeout", "candidates_top", "repeat", "retries", "max_steps")
_SPOKEN = ("input", "phrasings", "turns", "script")
_LISTS_OF_WORDS = ("tags", "expected_answer_contains", "forbidden_keywords", "expected_route")
# Left to be compiled on first use, since its ranges of characters take longer than the rest of this module.
_NOT_ONE_WORD = r"""(?xi)
    [，、;；|｜\n\t\u3000]|,(?!\d{3})|(?<!\d),  # A list's separators, but not that of 1,000.
    |[\u4e00-\u9fff][ /／\\&+]+[\u4e00-\u9fff]|\s/\s|^[a-z]{3,}(/[a-z]{3,})+$
    |^["'“‘「《【\[].*["'”’」》】\]]$"""
_MEANT_AS_JSON = re.compile(r"""[\[{]\s*["'“‘\[{]|\[.*[,，、].*\]$|\{.*[:：].*\}$""", re.S)
_MEANT_AS_MESSAGES = re.compile(r"""\[\s*\{\s*["'“‘]?(role|content)\b""")
_ROUNDED = re.compile(r"\d(\.\d+)?E\+[1-9]\d")
_NOTHING = re.compile(r"[-—–－/／\\]+|n/a|无|暂无|[(（]无[)）]", re.IGNORECASE)
"""Unlike "null" or "NaN", these are not words that a tester looks for in a reply."""
_FILLER = re.compile(r"nan|null|none", re.IGNORECASE)
_NO_CALL = re.compile(r"不应?调用(任何)?(工具)?|无(工具)?调用|no (tool )?calls?", re.IGNORECASE)
_ITEM_NUMBER = re.compile(r"(?:^|(?<=[\s;；。]))[(（]?(\d{1,2})(?:[、)）]|[.．](?!\d))\s*")
_ARGUMENT = r"[^\W\d][\w.]*"
_SWITCH = re.compile(
    r"(?:(?P<yes>是|执行|启用|[√✓✔]|yes|y|true|1)|(?P<no>否|暂?不执行|跳过|禁用|废弃|[×✗✘]|no|n|x|false|0))"
    r"(?:\s*[(（](?P<aside>.*)[)）]|\s*[:：,，\n-]\s*(?P<reason>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_PRIORITIES = {"高": "core", "high": "core", "中": "normal", "medium": "normal", "低": "edge", "low": "edge"}
_SPEAKER = re.compile(r"^\s*(?:(用户|客户|user)|(?:客服|助手|机器人|ai|agent|assistant))\s*[:：]\s*", re.I | re.M)
_CELL_CUT_SHORT = msg(
    "cell_cut_short", "the cell ends too soon. Close each bracket, or check that the cell is complete."
)


def is_nothing(text: str) -> bool:
    return not text or bool(_NOTHING.fullmatch(text))


def cell_value(column: str, text: str, source: Source) -> Any:
    """None for an empty cell. A user may well say "无", so it is text as an input."""
    if is_nothing(text) and not (text and column in ("input", "phrasings")):
        return None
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
    if column in ("enabled", "skip", "known_failure"):
        return _mark(column, text, source)
    if column == "priority":
        return _priority(text)
    if column == "turn":
        return _turn_number(text, source)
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
    if column in ("expected_tools", "forbidden_tools"):
        return _tools(column, text, source)
    if column in _LISTS_OF_WORDS:
        return [_word(column, item, source) for item in _items(text)] or None
    if column == "expected_params":
        return _arguments(text) or text
    if column == "context":
        return _pairs(text) or text
    if column == "history":
        return conversation_in(text) or text
    return text


def conversation_in(text: str) -> list[dict[str, str]] | None:
    """The messages of lines such as `用户：你好` and `客服：您好`, if both sides speak."""
    before, *parts = _SPEAKER.split(text)
    speakers, said = parts[::2], parts[1::2]
    if before or all(speakers) or not any(speakers):
        return None
    roles = ["user" if speaker else "assistant" for speaker in speakers]
    return [{"role": role, "content": content.strip()} for role, content in zip(roles, said, strict=True)]


def _mark(column: str, text: str, source: Source) -> str | bool:
    """Whether the case is skipped, or known to fail. A reason stands for True."""
    found = _SWITCH.fullmatch(text)
    reason = found and (found["aside"] or found["reason"])
    if column == "enabled":
        if not found:
            problem = msg(
                "cell_not_yes_or_no",
                "{text} does not say whether to run this case. Write yes or no, or a reason as in: no (not built yet).",
                text=show(text, 60),
            )
            raise InputError(problem, source)
        return False if found["yes"] else reason or True
    if found and found["yes"] and not text[0].isdigit():
        return reason or True
    # A reason may begin with any word, as "no, the service is down" does.
    if found and not reason:
        return bool(found["yes"]) or text == "跳过"
    return text


def _priority(text: str) -> str:
    word = unicodedata.normalize("NFKC", text).lower()
    level = re.match(r"p\d(?!\d)", word)
    return level[0].upper() if level else _PRIORITIES.get(word, word)


def _turn_number(text: str, source: Source) -> int:
    found = re.fullmatch(r"第?\s*(\d{1,4}|[一二三四五六七八九十])(\.0)?\s*轮?", text)
    if not found:
        problem = msg("cell_not_turn", "{text} is not the number of a turn, such as 2.", text=show(text, 60))
        raise InputError(problem, source)
    return int(unicodedata.numeric(found[1])) if len(found[1]) == 1 else int(found[1])


def _items(text: str) -> list[str]:
    """Of a list that is written with 、, on several lines, or numbered from 1."""
    before, *parts = _ITEM_NUMBER.split(text)
    numbers, items = list(map(int, parts[::2])), parts[1::2]
    is_numbered = not before and numbers == list(range(1, len(numbers) + 1))
    # "1、2、3" is a list of numbers.
    if is_numbered and (len(items) > 1 or not items[0][:1].isdigit()):
        text = "\n".join(item.strip().rstrip(";；。") for item in items)
    return [item.strip() for item in re.split("[、\n]", text) if not is_nothing(item.strip())]


def _tools(column: str, text: str, source: Source) -> list[str]:
    """No tool has a separator in its name, so any will do."""
    if column == "expected_tools" and _NO_CALL.fullmatch(text):
        return []
    names = [name.strip() for item in _items(text) for name in re.split("[,，;；|]", item) if name.strip()]
    if not names or any(_FILLER.fullmatch(name) or re.search(r"[\s\[(（→>]", name) for name in names):
        facts = {"column": column, "text": show(text, 60)}
        problem = msg("cell_not_one_tool", '"{column}" is {text}, which is not one tool\'s name.', **facts)
        remedy = msg(
            "list_tools", ' Write several as ["a", "b"], no call as [], and leave the cell empty to check nothing.'
        )
        raise InputError(problem + remedy, source)
    return names


def _word(column: str, text: str, source: Source) -> str:
    """Refuses or notes an item that may be meant as several, or as none."""
    facts = {"column": column, "text": show(text, 60)}
    # No reply holds such a cell as it stands, so its check could never fail.
    if column == "forbidden_keywords" and re.search(_NOT_ONE_WORD, text):
        problem = msg("cell_not_one_phrase", '"{column}" is {text}, which may not be one word or phrase.', **facts)
        remedy = msg("list_phrases", ' Write several as ["a", "b"], and one phrase as ["a, b"].')
        raise InputError(problem + remedy, source)
    if column != "forbidden_keywords" and (_FILLER.fullmatch(text) or re.search(r"[，;；|]|,(?!\d{3})", text)):
        doubt = msg("cell_read_as_one", '{text} in "{column}" is read as one item.', column=column, text=show(text, 40))
        remedy = msg("list_several", ' For several, write ["a", "b"].')
        if _FILLER.fullmatch(text):
            remedy = msg("leave_cell_empty", " For none, leave the cell empty.")
        notify(doubt + remedy + msg("list_gets_no_notice", ' In ["..."] it gets no notice.'), source)
    return text


def _pairs(text: str) -> dict[str, str] | None:
    """Those of `region=华东, month=3`. A value runs up to the next name, so it may hold commas."""
    sign = "[=＝]" if re.search("[=＝]", text) else "[:：]"
    before, *parts = re.split(rf"(?:^|[\s,，、;；]+)({_ARGUMENT})\s*{sign}[^\S\n]*", text)
    names, values = parts[::2], [value.strip().rstrip(",，、;；") for value in parts[1::2]]
    if before or len(set(names)) < len(names):
        return None
    return dict(zip(names, values, strict=True))


def _arguments(text: str) -> dict[str, Any] | None:
    """A dot leads into a mapping, or from a tool to its arguments."""
    arguments: dict[str, Any] = {}
    for path, value in (_pairs(text) or {}).items():
        *outer, name = path.split(".")
        inner = arguments
        for key in outer:
            inner = inner.setdefault(key, {})
            if not isinstance(inner, dict):
                return None
        inner[name] = _argument(value)
    return arguments


def _argument(text: str) -> Any:
    """`n=5` does not say whether the tool takes a number or text, so both match. In quotes it is text."""
    if quoted := re.fullmatch(r"""["'“‘](.*)["'”’]""", text, re.DOTALL):
        return quoted[1]
    value = parse_json(text.lower() if text.lower() in ("true", "false") else text)
    if isinstance(value, bool | int | float):
        return {"$any_of": [text, value]}
    return value if isinstance(value, list | dict) else text
