"""A log's columns: the names that logs give to the same facts, and the numbers, durations and days in their cells."""

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from towtank.core.settings.today import as_today
from towtank.core.shape import BadKey
from towtank.core.values import is_number
from towtank.language.words import letters_and_digits

# Each fact's own name comes first, and the earliest that a row has a value for wins.
NAMES = {
    "input": "input user_input user_message query question prompt utterance text message 输入 用户输入 问题 提问 "
    "instruction",
    "reply": "reply output answer response completion assistant_message 回复 回答 答案 输出",
    "tool_calls": "tool_calls function_calls calls 工具调用",
    "history": "history chat_history 历史",
    "route": "route 路由",
    "error": "error exception 错误",
    "id": "id request_id trace_id 编号",
    "rating": "rating stars star user_rating csat score 评分 星级 满意度",
    "feedback": "feedback user_feedback thumbs thumb vote liked helpful satisfied 反馈 用户反馈 评价",
    "comment": "comment feedback_text feedback_comment 评论",
    "complaint": "complaint complained thumbs_down disliked 投诉 点踩",
    "praise": "thumbs_up 点赞",
    "latency": "latency latency_s latency_seconds duration duration_s elapsed 耗时",
    "latency_ms": "latency_ms duration_ms elapsed_ms response_time_ms 耗时ms 耗时毫秒",
    "arm": "arm variant experiment_arm ab_group bucket 实验组 分组",
    "category": "category product_category 品类 类目 类别 分类",
    "user": "user user_id uid customer_id 用户 用户id",
    "session": "session session_id conversation_id thread_id 会话 会话id",
    "time": "time timestamp ts created_at 时间",
}
_BLANKS = frozenset({"", "-", "--", "—", "/", "none", "null", "n/a", "#n/a", "na", "nan", "无", "未评价", "未评分"})
# 1,234 fits none of these, since it could be a thousand or a little over one.
_POINT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_COMMA = re.compile(r"[+-]?(0,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,})|\d{1,3}(\.\d{3})+,\d+)(e[+-]?\d{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})")
_GROUP_SPACE = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_CLOCK = re.compile(r"(?:0 days )?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)")
_WITH_UNIT = re.compile(r"(.*\d\.?) *(\D*)")
_UNITS = {
    0.001: "ms msec millisecond milliseconds 毫秒",
    1: "s sec secs second seconds 秒 秒钟",
    60: "min mins minute minutes 分钟",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_YEAR_LAST = re.compile(r"\w+[-/. ]\w+,?[-/. ]\d{4}(?!\d)")
_DAY_FORMS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y")


def fold(name: object) -> str:
    return letters_and_digits(str(name))


_FOLDED = {fact: [fold(name) for name in names.split()] for fact, names in NAMES.items()}
KNOWN_COLUMNS = {"messages", *(name for names in _FOLDED.values() for name in names)}


def first(holder: Mapping[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def without(holder: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in holder.items() if key not in keys}


@functools.lru_cache(maxsize=4096)
def columns_for(fact: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, since the rows of a log have few shapes."""
    return tuple(key for name in _FOLDED.get(fact) or [fold(fact)] for key in keys if fold(key) == name)


def has_column(row: Mapping[str, Any], fact: str) -> bool:
    """A table's empty cell counts, and a null does not."""
    return any(row[key] is not None for key in columns_for(fact, tuple(row)))


def take_column(row: dict[str, Any], fact: str) -> Any:
    """Removes the column that `look_up` would read, and gives its value."""
    key = next((key for key in columns_for(fact, tuple(row)) if row[key] not in (None, "")), None)
    return None if key is None else row.pop(key)


def look_up(row: Mapping[str, Any], fact: str) -> Any:
    """A fact by any of its names, a column by its own, or a nested value by a path such as `metadata.arm`."""
    if row.get(fact) not in (None, ""):
        return row[fact]
    for key in columns_for(fact, tuple(row)):
        if row[key] not in (None, ""):
            return row[key]
    head, dot, rest = fact.partition(".")
    return look_up(row[head], rest) if dot and isinstance(row.get(head), dict) else None


def normalized_cell(value: Any) -> str:
    """In lower case, with full-width letters and digits as plain ones."""
    return unicodedata.normalize("NFKC", str(value)).strip().casefold().replace("−", "-")


def is_blank(value: Any) -> bool:
    return normalized_cell(value) in _BLANKS


def number_in(value: Any) -> float | None:
    if is_number(value):
        return float(value) if abs(value) < 1e300 else None
    text = _GROUP_SPACE.sub("", normalized_cell(value))
    if _POINT.fullmatch(text):
        return float(text)
    if _COMMA.fullmatch(text):
        return float(text.replace(".", "").replace(",", "."))
    if _GROUPED.fullmatch(text):
        return float(text.replace(",", ""))
    return None


def seconds_in(value: Any, unit: str) -> float | None:
    """A unit in the cell wins over `unit`, which is that of the column."""
    if isinstance(value, str):
        text = normalized_cell(value)
        if clock := _CLOCK.fullmatch(text):
            return float(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if found := _WITH_UNIT.fullmatch(text):
            value, unit = found[1], found[2] or unit
    number = number_in(value)
    if number is None or unit not in _SECONDS or not 0 <= number < 1e12:
        return None
    return round(number * _SECONDS[unit], 9)


def day_in(value: Any) -> str | None:
    """The day as it is written. UTC is seldom the agent's own zone, so a time in UTC gives this machine's day."""
    text = normalized_cell(value).upper()
    number = number_in(text)
    try:
        if number is not None and number >= 1e8:
            # From 1970, in seconds, or in thousandths, millionths or billionths of one.
            while 1e11 <= number < 1e20:
                number /= 1000
            return as_today(str(datetime.date.fromtimestamp(number)))
        if number is not None and 36_526 <= number < 73_051:
            # A spreadsheet's count of days, in this century.
            return str(datetime.date(1899, 12, 30) + datetime.timedelta(int(number)))
        if found := _YEAR_LAST.match(text):
            return _only_reading(found[0])
        if re.search(r":.*(Z|UTC|\+00:?00)$", text):
            moment = datetime.datetime.fromisoformat(re.sub(" ?UTC$", "Z", text))
            return as_today(str(moment.astimezone().date()))
        return as_today(re.split(r"[ T]|(?<=日)", text)[0])
    except (BadKey, ValueError, OverflowError, OSError):
        return None


def _only_reading(text: str) -> str | None:
    """None for 03/04/2025, which has two."""
    days = set()
    for form in _DAY_FORMS:
        with contextlib.suppress(ValueError):
            days.add(datetime.datetime.strptime(re.sub(",?[- ]", "/", text), form).date())
    return as_today(str(days.pop())) if len(days) == 1 else None
