"""Telling whether a tool call worked. Many tools return their failure in place of raising it."""

import re
from typing import Any, Literal

from towtank.core.trace import Step
from towtank.core.values import is_number, parse_json

Outcome = Literal["worked", "failed", "empty", "unseen"]

_ERROR = re.compile(
    r"""(?ix) \W* (?: (?:tool\ |an\ )?error\b(?!s|\ (?:rate|count)) | [\w.]*(?:error|exception)\s*[:(] | traceback
    | fail(?:ed|ure)\b | (?:\w+\ ){1,2}(?:failed|timed\ out)\b | timeout\b | timed\ out | unable\ to | could\ not
    | permission\ denied | service\ unavailable
    | 错误 | [^\W\d无没未]{0,6}(?:失败|超时|出错|异常|繁忙|不可用)(?!\w) )"""
)
_NOTHING = re.compile(
    r"""(?ix) \W* (?: (?:none|null)\W*$ | no\ (?:results?|records?|data|match\w*)\b | (?:\w+\ ){0,3}not\ found\b
    | no\ (?:\w+\ ){1,2}found | 未[找查]询?到 | 没有[找查]询?到 | 查无 | 暂无(?:数据|记录|结果) | \w{0,12}不存在 )"""
)
_FAILED_STATUS = {"error", "fail", "failed", "failure", "timeout", "denied", "rejected", "declined", "失败"}
_PAYLOADS = ("data", "result", "results", "items", "records", "rows", "hits", "content")
_ENVELOPE = {"code", "status", "success", "ok", "msg", "message", "error", "total", "count", "page", "query"}


def outcome_of(step: Step) -> Outcome:
    if step.error:
        return "failed"
    return "unseen" if step.fact("unanswered") else outcome_of_result(step.output)


def outcome_of_result(result: Any) -> Outcome:
    value = parse_json(result)
    if isinstance(value, str):
        if _ERROR.match(value[:200]):
            return "failed"
        return "empty" if not value.strip() or _NOTHING.match(value[:200]) else "worked"
    if isinstance(value, dict):
        if _reports_failure(value):
            return "failed"
        payloads = [value[key] for key in _PAYLOADS if key in value]
        # `{"ok": true, "data": null}` acknowledges a write, where an empty list answers a search.
        is_hollow = all(payload == [] or (len(value) == 1 and payload in (None, "", {})) for payload in payloads)
        if payloads and is_hollow and value.keys() <= {*_PAYLOADS, *_ENVELOPE}:
            return "empty"
    return "empty" if value in (None, [], {}) else "worked"


def _reports_failure(result: dict[str, Any]) -> bool:
    codes = [result.get(key) for key in ("code", "status", "status_code", "statusCode")]
    return (
        any(result.get(key) not in (None, False, "", "0", [], {}) for key in ("error", "errors", "errcode", "isError"))
        or any(result.get(key) is False for key in ("success", "ok"))
        or any(str(result.get(key)).lower() in _FAILED_STATUS for key in ("status", "result"))
        or any(is_number(code) and code is not None and (code < 0 or 400 <= code < 600) for code in codes)
    )
