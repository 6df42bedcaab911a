"""Whether a tool call worked, by the flags, codes, statuses, counts and messages in its result."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any, Literal

from towtank.checks.grounding.actions import (
    action_of,
    actions_in,
    done_words,
    is_named_as_write,
    is_own_work,
    stems_in,
    topics_in,
    words_of,
)
from towtank.core.sentences import Text, msg
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, is_number, parse_json
from towtank.language.words import simplified

Outcome = Literal["worked", "failed", "empty", "pending", "partial", "unclear", "unseen"]
"""Only "worked" is success. "unclear" is a result that was not understood, and "unseen" one that the trace lacks."""
Sign = Literal[
    "failed",
    "pending",
    "partial",
    "worked",
    "delivered",  # A code such as 0 or 200. It may only mean that the request arrived.
    "bad code",  # 404 or -1, unless the result also says in words that the call worked.
    "refusal",  # A message that reads like one, and that names no failure outright.
    "odd code",
    "odd text",
    "bad words",  # In a field that is not known to be about the call.
    "waiting words",
    "record",  # An id or a figure, as of the thing that was made or changed.
    "none changed",
    "some changed",
]
_YES = ("true", "t", "y", "yes", "是")
_NO = ("false", "f", "n", "no", "否")
_FAILED_LOOKUP = ("error", "fail", "failed", "failure", "timeout", "denied", "rejected", "declined", "失败")
_DEEPEST = 8
_LONGEST_MESSAGE = 400
_LONGEST_LITERAL = 20_000

# Keys, as `words_of` gives them.
_FLAG = re.compile(r"(?:is )?(?:success|successful|succeeded|ok|acknowledged)|(?:是否)?成功")
_WRITE_FLAG = re.compile(
    r"status|result|state|data|ret|\w* ?flag|(?:ret|result|resp|submit|trans|tx) status|(?:is )?(?:applied|processed"
    r"|confirmed|approved|committed|accepted|executed|issued)"
)
_ERROR_KEY = re.compile(
    r"(?:(?:is|has|user|validation|field|write|api|biz) )?(?:err|errors?|exception|fault|traceback)"
    r"(?: ?(?:code|no|num|msg|messages?|type|info|response|description|details?|list|code des))?"
    r"|faultstring|sub code|错误(?:码|代码|[信讯消]息|原因)?"
)
_FAILURE_KEY = re.compile(
    r"(?:fail|failed|failures?|refusal|decline|declined|reject|rejected|rejection|denial|unprocessed|invalid|bounced"
    r"|denied|refused|not found|skipped|conflicts?|violations)(?: \w+){0,2}|invalid\w+"
    r"|\w+ (?:errors|failures|failed)|失败\w*|failed \w+ \w+ \w+|(?:is )?(?:dry run|simulated|preview)|rolled back"
)
_CODE_KEY = re.compile(
    r"(?:(?:status|ret|return|result|resp|response|rsp|res|biz|http|http status|exit|state|rtn|trade) ?)?(?:code|cd)"
    r"|ret|rc|(?:http|exit|result) status|(?:状态|返回|响应|结果)码"
)
_STATUS_KEY = re.compile(r"(?:\w+ )?(?:status|state|sts|stat)|outcome|result|ack|decision|\w{0,4}(?:状态|结果)")
_MESSAGE_KEY = re.compile(
    r"(?:(?:ret|rtn|return|result|resp|response|rsp|res|sub|status|biz) ?)?(?:msg|message|desc|description|info|text)"
    r"|details?|reason|消息|信息|原因"
)
_COUNT_KEY = re.compile(
    r"(?:(?:n|num|rows?|records?|total) ?)?(?:affected|modified|updated|deleted|removed|inserted|upserted|changed|sent"
    r"|success|successful|succeeded|accepted|processed|created|cancell?ed|refunded|delivered)"
    r"(?: ?(?:count|rows?|records?|num|ids|items|list))?|row ?count|changes|影响行数|成功(?:条?数|数量)"
)
_PAYLOADS = {"data", "result", "results", "items", "records", "rows", "hits", "content"}
_ENVELOPE = {"code", "status", "success", "ok", "msg", "message", "error", "total", "count", "page", "query"}
_WRAPPER_KEY = re.compile(
    r"(?:\w+ )*(?:response|resp|result)|data|body|content|output|payload|meta|header|head|stdout|response metadata"
)
_ASIDE_KEY = re.compile(r"\b(?:warnings?|history|previous|prev|old|before|original|attempts|logs?|headers|request)\b")
_NO_ERROR = re.compile(
    r"(?i)0*|[a-z]0{3,}|ok|none|null|nil|false|n/?a|no[ _]?errors?|(?:\w+:)?(?:ok|success\w*)"
    r"|[^\W不未没]{0,4}成功|无|正常"
)
_GOOD_CODE = re.compile(r"[A-Z]?0+|20[014]|[12]0{3,5}")

# What opens an error, as against a document that only mentions one.
_ERROR_OPENING = re.compile(
    r"""(?ix) \W* (?: (?:tool\ |an\ |mcp\ )?error\b(?!s|\ (?:rate|count)) | [\w.]*(?:error|exception)\s*[:(] | traceback
    | fail(?:ed|ure)\b | (?:\w+\ ){1,2}(?:failed|timed\ out)\b | timeout\b | timed\ out | unable\ to | could\ not
    | (?:permission|access)\ denied | service\ unavailable | internal\ server\ error | bad\ gateway | fatal: | panic:
    | (?:unauthorized|forbidden|not\ authenticated|too\ many\ requests)\W*$ | rate\ limit\ exceeded
    | http\S*\ (?:error\ |status\ )?[45]\d\d\b
    | [45]\d\d\W+(?:bad|unauth|forbid|not\ |internal|service|gateway|too\ many|conflict|client\ e|server\ e|unproc)
    | 错误 | [^\W\d无没未]{0,8}(?:失败|超时|出错|异常|繁忙|不可用)(?!\w) )"""
)
_NOTHING = re.compile(
    r"""(?ix) \W* (?: (?:none|null)\W*$ | no\ (?:results?|records?|data|match\w*)\b | (?:\w+\ ){0,3}not\ found\b
    | no\ (?:\w+\ ){1,2}found | 未[找查]询?到 | 没有[找查]询?到 | 查无 | 暂无(?:数据|记录|结果) | \w{0,12}不存在 )"""
)
_HARMLESS = re.compile(
    r"""(?ix) \b(?:no|0|zero|without(?:\ any)?)\ (?:errors?|fail\w+|issues?|problems?|warnings?|rejected|skipped)\b
    | \b(?:errors?|fail\w+|skipped|rejected|unreachable|ignored|invalid|missing)\W{1,3}(?:0|none)\b
    | [无没未]有?(?:发现|任何)?(?:异常|错误|失败|问题) | (?:失败|异常|错误|跳过)\W{0,2}0(?!\d)
    |(?<!\d)0\ ?[条个笔]?(?:失败|异常|错误)"""
)
_NO_REFUSAL = re.compile(
    r"(?i)\bno (?:longer(?! available| possible| valid| eligible| exist)|further|fee|charge|action|content)\b|无需|不再"
)
_FAILURE = re.compile(r"(?i)\b(?:fail\w*|errors?|unsuccessful\w*|rolled back|rollback|dry.run)\b|失败|错误|出错|回滚")
_REFUSAL = re.compile(
    r"""(?ix) \b(?: no|not|nothing|cannot|unable|invalid|insufficient|missing|denied|declined|refused|rejected
    |expired | exceed\w*|unavailable|unauthori[sz]ed|forbidden|timeout|timed\ out|conflict|illegal|incorrect|wrong
    |unsupported | ineligible|abort\w*|throttl\w*|busy|maintenance|required|must|too\ (?:many|late|low|large|long)
    |sold\ out | out\ of|fully\ booked|limit|try\ again|bounced|undeliver\w+|deadlock|violat\w+|unreachable|noop
    |unchanged | skipped|ignored|notenough|bad|offline|reset\ by|mismatch|duplicate|nack|err|ng|(?-i:E(?:CONN|TIMED
    |NO|ACC|PERM|HOST|NET|PIPE)[A-Z]*) )\b | n't\b | (?:exception|error)\b
    | [不未没无] | 异常|超时|繁忙|拒绝|驳回|过期|失效|超[出过限]|频繁|维护|已满|售罄|为空 | 缺少|非法|上限|冲突
    |重试|再试|拦截|受限|限制|有误|请先|重复|[领用抢卖][完光]|来晚|约满|占用"""
)
_NO_ROWS = re.compile(
    r"(?i)\b0 (?:rows?|records?|documents?|items?)\b|^(?:update|delete|insert 0) 0$|(?:affected|updated|changed)\W+0\b"
    r"|(?<![\d.])0 ?[行条]|行数\W*0"
)
_PENDING = re.compile(
    r"""(?ix) \b(?: pending|queued?|enqueued|processing|in\ progress|awaiting|waiting|wait|(?:under|in|for)\ review
    | reviewing|requires?\ \w+|needs?\ \w+|being\ \w+ed|running|deferred|on\ hold|held\ for|draft|userpaying
    |incomplete | unconfirmed|waitlist\w*|initiated|retrying|request\ (?:received|accepted|submitted) )\b | (?:处理
    |审核|审批|排队|进行|退款|支付|出票|发送|开票|确认)中 | 等待|待(?:审|处理|确认|支付|人工|生效)|已受理|队列|候补
    |正在"""
)
_SUCCESS = re.compile(
    r"""(?ix) \b(?: ok|okay|done|true|success\w*|succeeded|completed?|confirmed|approved|authori[sz]ed|captured
    |created | added|sent|credited|recorded|logged|booked|reserved|registered|placed|generated|stored|written
    |granted | applied|processed|issued|saved|updated|delivered|submitted|finished|no\ content )\b
    | \b[1-9]\d*\ rows?\b | ^(?:update|delete|insert\ 0)\ [1-9] | \b(?:20[014]|250)\b | 成功|完成|完毕|准予
    |通过(?!\w)|已(?:到账|生效|提交|办理|处理|开具|发放|确认)"""
)
_SECOND_THOUGHTS = re.compile(
    r"(?i)\b(?:but|however|failed|error|exception|rolled back|rollback|reverted|dry.run|rejected|declined|pending"
    r"|0 rows)\b"
    r"|但|失败|回滚|驳回|待审"
)
_SEVERE = re.compile(r"(?i)e|err|error|fatal|critical|\S*(?:error|exception|fault)")
_ID_KEY = re.compile(r"(?:\w+ )*(?:\w*id|no|number|ref|reference|key|url|code|sn|ts|name)|.*(?:号|编码)")
_SOME_OF = re.compile(r"(?i)\bpartial|部分|\b(\d+) (?:of|out of) (?!\1\b)\d+\b")
_SETTLED = re.compile(r"(?i)new|open|active|inactive|normal|valid|live|on|off|s|正常|已\w+|待(?:发货|分配)")
_STEP = re.compile(r"(?i)(?:assign|open|post|publish|settl|resolv|fulfill|merg|start|invit|clear|finaliz|archiv)ed")
_CALLED_OFF = re.compile(r"(?i)(?:trade )?(?:cancell?ed|closed?|voided|reversed|revoked|abnormal)|已?(?:取消|关闭)")
# A label and an id, and nothing else. E42, 503, -1 and 0 may be the codes of errors.
_RECEIPT = re.compile(
    r"""(?ixa) (?P<label>[a-z]+(?![a-z])|[一-鿿]+) (?:[ _](?:id|no\.?|number|ref))? [ :：\#]*
    (?!(?:e|err)?[-_]?[45]\d\d\b|(?:e|err)[-_]?\d|-|0+\b) [a-z_-]*\d[\w-]* [.。]?"""
)
_RECEIPT_LABEL = re.compile(
    r"(?i)id|ref|reference|confirmation|receipt|booking|reservation|order|ticket"
    r"|编号|单号|流水号|\w{1,4}(?<![名拒退撤漏掉废])单(?:编?号)?"
)
_XML_FIELD = re.compile(r"<(?:\w+:)?(\w+)[^<>]{0,200}>(?:<!\[CDATA\[([^\]]*)\]\]>|([^<]*))</")
_FORM = re.compile(
    r"\w+=[^&=]*(?:&\w+=[^&=]*)+|\w+=\S*(?:,? \w+=\S*)*|\w+\(\w+=.*\)|(?i:\w+: (?:true|false)\b.*)", re.S
)
_PAIR = re.compile(r"""(\w+)(?:=|: )('[^']*'|"[^"]*"|[^&,\s)]*)""")


def outcome_of(step: Step, *, writes: bool = False) -> Outcome:
    """The result of a write is a report on the call, so all of it counts. That of a look-up may be about anything."""
    if step.has_failed:
        return "failed"
    if step.fact("unanswered"):
        return "unseen"
    return _ResultReader(step, writes=writes).read(step.output)


def call_failed(step: Step) -> bool:
    """For the checks that ask only this, and that go by a tool's name to tell a write."""
    return outcome_of(step, writes=is_named_as_write(step.name)) == "failed"


def why_result_unseen(trace: Trace, reply: Step) -> Text:
    """Why a tool's result may be missing from the trace, or nothing."""
    if trace.blind_tools:
        return msg("results_unseen", "the result of {tools} cannot be seen", tools=", ".join(sorted(trace.blind_tools)))
    if not trace.sees_tool():
        said = msg("agent_calls_unseen", "the agent's tool calls cannot be seen.")
        return said + msg("report_calls_or_model", ' Have it report "tool_calls", or let towtank see its model')
    for step in trace.tool_calls:
        if step.id < reply.id and step.fact("unanswered"):
            return msg("call_unanswered", "the trace holds no result for {call}", call=step.describe())
    return ""


class _ResultReader:
    """Gathers the signs in one call's result, and weighs them. A sign of failure outweighs one of success."""

    def __init__(self, call: Step, *, writes: bool) -> None:
        self._call = call
        self._writes = writes
        self._action = action_of(call.name)
        self._given = as_text(call.input or "")
        """A text that only echoes these arguments says nothing of the call."""
        self._done = re.compile(done_words(call.name), re.IGNORECASE)
        self._cleared: list[str] | None = call.fact("cleared_fields")

    def read(self, result: Any) -> Outcome:
        value = _decoded(result)
        if isinstance(value, str) and _ERROR_OPENING.match(value[:200]):
            return "failed"
        signs = set(self._signs(value, 0, is_report=True))
        outcome = _weighed(signs)
        if outcome != "failed" and _is_empty(value) and not (self._writes and signs & {"worked", "delivered"}):
            return "empty"
        if not self._writes and outcome != "failed":
            return "worked"
        if signs == {"odd text"} and isinstance(value, str) and self._is_receipt(value):
            return "worked"
        if outcome == "worked" and isinstance(value, dict | list) and not signs:
            outcome = "unclear"
        return "worked" if outcome == "unclear" and self._cleared is not None else outcome

    def _is_receipt(self, text: str) -> bool:
        """It only names what the call made, as "booking B-12" does. That says as much as {"booking_id": "B-12"}."""
        receipt = _RECEIPT.fullmatch(text.strip()[:_LONGEST_MESSAGE])
        if not receipt:
            return False
        is_named_by_tool = stems_in(receipt["label"]) & stems_in(words_of(self._call.name))
        return bool(is_named_by_tool or _RECEIPT_LABEL.fullmatch(receipt["label"]))

    def _signs(self, value: Any, depth: int, *, is_report: bool) -> Iterator[Sign]:
        """`is_report` tells the result and its wrappers from a record inside them, whose texts are data."""
        if depth > _DEEPEST:
            return
        value = _decoded(value) if is_report else value
        if isinstance(value, dict):
            yield from self._of_mapping(value, depth, is_report=is_report)
        elif isinstance(value, list) and self._writes:
            yield from self._of_batch(value, depth, is_report=is_report)
        elif isinstance(value, str) and is_report:
            yield from self._of_text(value)
            if self._writes and (start := value.find("{")) > 0:
                yield from self._signs(value[start:], depth + 1, is_report=True)
        elif self._writes and not depth and (value is False or (is_number(value) and value < 0)):
            yield "failed"
        elif self._writes and not depth and is_number(value) and 400 <= value < 600:
            yield "odd code"

    def _of_batch(self, items: list[Any], depth: int, *, is_report: bool) -> Iterator[Sign]:
        records = (item for item in items if isinstance(item, dict))
        outcomes = {_weighed(set(self._signs(item, depth + 1, is_report=is_report))) for item in records}
        if not outcomes and items:
            yield from ("record" if sign == "odd text" else sign for sign in self._of_remark(as_text(items[0])))
        elif "partial" in outcomes or ("worked" in outcomes and outcomes & {"failed", "pending"}):
            yield "partial"
        elif "failed" in outcomes:
            yield "failed"
        elif "pending" in outcomes:
            yield "pending"
        elif "unclear" in outcomes and is_report:
            yield "odd text"
        elif "worked" in outcomes:
            yield "record"

    def _of_mapping(self, fields: dict[Any, Any], depth: int, *, is_report: bool) -> Iterator[Sign]:
        keys = {name: words_of(str(name)) for name in fields}
        signs: set[Sign] = set()
        for name, key in keys.items():
            found = set(self._of_field(key, fields[name], depth, is_report=is_report, is_alone=len(fields) == 1))
            if not depth and name in (self._cleared or ()):
                found -= {"failed", "refusal", "bad code", "bad words", "odd code", "none changed"}
            signs |= found
        has_record = any(
            fields[name] not in (None, "", [], {}) and not _is_about_the_call(key) for name, key in keys.items()
        )
        codes = [str(fields[name]) for name, key in keys.items() if _CODE_KEY.fullmatch(key)]
        if has_record and "odd text" not in signs and not all(re.fullmatch(r"[A-Z]?\d+", code) for code in codes):
            signs.discard("odd code")  # It is a booking code or a coupon's.
        if {"odd code", "odd text"} <= signs and not has_record and not signs & {"worked", "delivered"}:
            # A code that is no usual one for success, with a message and nothing else, is how APIs refuse.
            signs.add("bad code")
        if has_record and is_report:
            signs.discard("odd text")
        yield from signs

    def _of_field(self, key: str, value: Any, depth: int, *, is_report: bool, is_alone: bool) -> Iterator[Sign]:
        if value is None and self._writes and (key == "id" or (depth and is_alone and "err" not in key)):
            # GraphQL gives null for a mutation that did not run.
            yield "odd code"
        if value is None or _ASIDE_KEY.search(key):
            return
        is_failure_key = _FAILURE_KEY.fullmatch(key) and not self._done.search(key) and self._action != "reject"
        if _ERROR_KEY.fullmatch(key) or (self._writes and is_failure_key):
            if not self._writes and key in ("exception", "fault"):
                return
            if self._writes and isinstance(value, str) and key.endswith(("msg", "message")) and _holds_error(value):
                # Many APIs put their word of success here too.
                yield from ("bad words" if sign == "odd text" else sign for sign in self._of_text(value))
            elif _holds_error(value):
                yield "failed"
            elif is_number(value) or value:
                yield "delivered"
        elif isinstance(value, bool | str) and str(value).lower() in _YES + _NO:
            yield from self._of_flag(key, str(value).lower() in _YES)
        elif _FLAG.fullmatch(key) and value in (0, 1, "0", "1"):
            yield "worked" if int(value) else "none changed"
        elif self._writes and _COUNT_KEY.fullmatch(key) and (is_number(value) or isinstance(value, list)):
            yield "some changed" if value else "none changed"
        elif self._writes and value in (0, "0", "0.00") and self._done.search(key) and "amount" in key:
            yield "none changed"
        elif self._is_complaint(key, value):
            yield "bad words"
        elif isinstance(value, dict | list):
            is_wrapper = bool(_WRAPPER_KEY.fullmatch(key)) or key in ("status", "results", "detail")
            if self._writes and self._is_of_another_matter(key) and not is_alone:
                yield "record"
            elif self._writes or (is_wrapper and key.endswith(("response", "resp"))):
                yield from self._signs(value, depth + 1, is_report=is_report and is_wrapper)
        elif _CODE_KEY.fullmatch(key) or (key in ("status", "state") and str(value).lstrip("-").isdigit()):
            if is_report or key not in ("code", "cd"):
                yield from self._of_code(key, str(value))
            elif self._writes:
                yield from self._of_remark(str(value))
        elif _STATUS_KEY.fullmatch(key) and isinstance(value, str) and not value.startswith(("{", "[")):
            yield from self._of_status(key, value)
        elif self._writes and value != "":
            yield from self._of_other_field(key, value, depth, is_report=is_report)

    def _of_other_field(self, key: str, value: Any, depth: int, *, is_report: bool) -> Iterator[Sign]:
        if not isinstance(value, str) or value in self._given:
            yield "record"
        elif value.startswith(("{", "[")) and not isinstance(parse_json(value), str):
            yield from self._signs(parse_json(value), depth + 1, is_report=is_report)
        elif key.endswith(("type", "severity", "level", "kind", "typename")) and _SEVERE.fullmatch(value):
            yield "failed"
        elif key in ("reason", "description") and self._action in ("refund", "cancel", "reject", "freeze"):
            # It is as likely to be why the user asked.
            yield from self._of_remark(value)
        elif is_report and (_MESSAGE_KEY.fullmatch(key) or _WRAPPER_KEY.fullmatch(key)):
            yield from self._of_message(value, depth)
        elif key in ("title", "subject", "summary") and self._action in ("create", "send"):
            # A ticket about a failure is no failure.
            yield "record"
        elif _ID_KEY.fullmatch(key):
            if not _is_about_the_call(key):
                yield "record"
        else:
            yield from (sign for sign in self._of_remark(value) if sign != "odd text")

    def _of_message(self, text: str, depth: int) -> Iterator[Sign]:
        is_plain = isinstance(_decoded(text), str) and not (_FAILURE.search(text) or _ERROR_OPENING.match(text))
        for sign in self._signs(text, depth + 1, is_report=True):
            if sign == "failed" and is_plain:
                yield "refusal"
            elif sign == "odd text" and text.lstrip().startswith("<"):
                # A page in place of an API's answer is often one to log in on, whatever its status.
                yield "odd code"
            else:
                yield sign

    def _of_remark(self, text: str) -> Iterator[Sign]:
        """A text in a place that is not known to speak of the call counts only where nothing else does."""
        text = simplified(text)
        for sign in self._of_text(text.replace("_", " ")):
            if sign in ("failed", "partial", "none changed"):
                yield "bad words"
            elif sign == "pending":
                yield "waiting words"
            elif sign == "worked" or actions_in(text) or (re.search(r"\d", text) and len(text.split()) < 5):
                yield "record"
            else:
                yield "odd text"

    def _is_complaint(self, key: str, value: Any) -> bool:
        """Validation errors come as a list of sentences under the argument's name."""
        if not (self._writes and isinstance(self._call.input, dict) and isinstance(value, list) and value):
            return False
        is_argument = key in map(words_of, self._call.input) or key == "non field errors"
        return is_argument and all(isinstance(item, str) and item not in self._given for item in value)

    def _of_flag(self, key: str, holds: bool) -> Iterator[Sign]:
        if _FLAG.fullmatch(key) or (self._writes and (_WRITE_FLAG.fullmatch(key) or self._done.search(key))):
            yield "worked" if holds else "failed"
        elif key in ("done", "complete", "completed", "finished"):
            yield "worked" if holds else "pending"
        elif holds and _PENDING.search(key):
            yield "pending"
        elif holds and key.startswith("partial"):
            yield "partial"
        elif key in ("active", "enabled", "subscribed") and self._action in ("cancel", "freeze"):
            yield "odd code" if holds else "record"
        elif holds and key.endswith("ed"):
            yield "record"

    def _of_code(self, key: str, code: str) -> Iterator[Sign]:
        if _GOOD_CODE.fullmatch(code):
            yield "delivered"
        elif code in ("202", "207"):
            yield "pending" if code == "202" else "odd code"
        elif re.fullmatch(r"-\d+|[45]\d\d", code) or key.startswith("exit") or key == "returncode":
            yield "bad code"
        elif self._writes:
            is_named_error = re.search(r"[a-z]{3}[._-]?[A-Z][a-z]|[A-Za-z]{3}[._][A-Za-z]{3}", code)
            yield self._of_name(words_of(code), otherwise="bad code" if is_named_error else "odd code")

    def _of_status(self, key: str, status: str) -> Iterator[Sign]:
        words = words_of(status)
        if not self._writes:
            if key in ("status", "result") and words in _FAILED_LOOKUP:
                yield "failed"
        elif (self._done.search(words) and not _REFUSAL.search(self._done.sub("", words))) or status in self._given:
            yield "worked"
        elif key not in ("status", "state", "result", "outcome") and self._is_of_another_matter(key):
            return
        elif _CALLED_OFF.fullmatch(words):
            is_wanted = self._action in ("cancel", "delete", "freeze")
            # A refunded order is closed, and so is a refund that was called off.
            is_of_order = self._action == "refund" and key.startswith(("order", "trade", "订单"))
            yield "worked" if is_wanted or is_of_order else "failed"
        elif words in ("accepted", "received", "submitted", "requested", "已提交"):
            yield "pending"
        elif words in ("active", "shipped", "已发货") and self._action in ("cancel", "freeze"):
            yield "odd code"
        else:
            # "Shipped" is a step that something has taken. "Jammed" has the same form.
            is_step = words.endswith("ed") and (actions_in(words) or _STEP.fullmatch(words))
            yield self._of_name(words, otherwise="delivered" if is_step or _SETTLED.fullmatch(words) else "odd code")

    def _of_name(self, words: str, otherwise: Sign) -> Sign:
        return next((sign for sign in self._of_text(words) if sign != "odd text"), otherwise)

    def _is_of_another_matter(self, key: str) -> bool:
        """Such as `refund_status` in the result of `cancel_order`."""
        own, named = self._action, action_of(key)
        if key.startswith(("payment", "shipping", "fulfil", "delivery")):
            return own not in ("pay", "send", "ship", "refund", None)
        return named is not None and own is not None and named not in topics_in(words_of(self._call.name))

    def _of_text(self, text: str) -> Iterator[Sign]:
        if _ERROR_OPENING.match(text[:200]):
            yield "failed"
        elif self._writes and text.strip():
            yield self._sign_of_message(text[:_LONGEST_MESSAGE])

    def _sign_of_message(self, text: str) -> Sign:
        """The first thing that a message says decides, unless it goes on to name a failure."""
        arguments = self._call.input.values() if isinstance(self._call.input, dict) else ()
        for argument in arguments:
            if isinstance(argument, str) and len(argument) > 3:
                text = text.replace(argument, " ")
        if _SUCCESS.match(text):
            # A report of success may quote the title of what was made.
            text = re.sub(r'"[^"]*"|“[^”]*”|「[^」]*」', " ", text)
        text, has_no_errors = _HARMLESS.subn(" ", _NO_REFUSAL.sub(" ", text))
        good = self._done.search(text) or _SUCCESS.search(text)
        opening, *rest = re.split(r"[.!]\s|[;；。！\n]", text, maxsplit=1)
        if rest and not _SECOND_THOUGHTS.search(rest[0]) and self._sign_of_message(opening) == "worked":
            # What follows a report of success is terms and advice.
            return "worked"
        failure, pending = _FAILURE.search(text), _PENDING.search(text)
        refusals = [hit for hit in _REFUSAL.finditer(text) if not is_own_work(hit[0], self._done)]
        if _NO_ROWS.search(text):
            return "none changed"
        if _SOME_OF.search(text):
            return "failed" if re.search(r"\b0 (?:of|out of)", text) else "partial"
        if failure:
            return "partial" if good and re.search(r"\d", text) and re.search("[,;，；]", text) else "failed"
        if good and not pending:
            clause_end = re.compile(r"[,;.，；。:：\n(（]|$").search(text, good.end())
            if not refusals or (clause_end and refusals[0].start() > clause_end.start()):
                is_contradicted = refusals and re.search(r"(?i)\b(?:but|however|already)\b|但|不过", text)
                return "odd code" if is_contradicted else "worked"
        if pending and not (refusals and refusals[0].start() < pending.start()):
            is_done_first = good and good.end() < pending.start() and self._done.search(text[: pending.start()])
            return "worked" if is_done_first else "pending"
        if refusals and good and re.search(r"[;；，,.。][^不未没]*$", text[refusals[-1].end() : good.start()]):
            # "Timed out; retried; done" and "refused; ticket created" look alike.
            return "odd code"
        if refusals or re.search(r"(?i)\balready\b", text):
            return "failed"
        return "delivered" if has_no_errors else "odd text"


def _weighed(signs: set[Sign]) -> Outcome:
    if "partial" in signs or {"failed", "some changed"} <= signs:
        return "partial"
    if "failed" in signs or ("none changed" in signs and "some changed" not in signs):
        return "failed"
    if signs & {"bad code", "refusal"} and "worked" not in signs:
        return "failed"
    if "refusal" in signs:
        return "unclear"
    if "pending" in signs:
        return "pending"
    if signs & {"worked", "some changed"}:
        return "worked"
    if "waiting words" in signs and "bad words" not in signs:
        return "pending"
    if "bad words" in signs and "delivered" not in signs:
        return "unclear" if "record" in signs and "odd code" not in signs else "failed"
    if "odd code" in signs or ("odd text" in signs and "delivered" not in signs):
        return "unclear"
    return "worked"


def _is_about_the_call(key: str) -> bool:
    if re.fullmatch(r"(?:request|req|trace|log|host) ?id|timestamp|time|ts|path|recommend|.*url", key):
        return True
    return any(kind.fullmatch(key) for kind in (_CODE_KEY, _STATUS_KEY, _MESSAGE_KEY, _ERROR_KEY, _FLAG))


def _holds_error(value: Any) -> bool:
    if isinstance(value, dict):
        return any(bool(item) if isinstance(item, dict) else _holds_error(item) for item in value.values())
    if isinstance(value, str):
        return not _NO_ERROR.fullmatch(simplified(value).strip())
    return bool(value) and value != 200


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip() or bool(_NOTHING.match(value[:200]))
    if isinstance(value, dict) and value:
        payloads = [value[key] for key in _PAYLOADS if key in value]
        # `{"ok": true, "data": null}` acknowledges a write, where an empty list answers a search.
        is_hollow = all(payload == [] or (len(value) == 1 and payload in (None, "", {})) for payload in payloads)
        return bool(payloads) and is_hollow and value.keys() <= _PAYLOADS | _ENVELOPE
    return value in (None, [], {})


def _decoded(result: Any) -> Any:
    """The value in a text of JSON, a Python literal, XML, a form or an object's repr. Of an HTML page, the words."""
    value = parse_json(parse_json(result))
    if not isinstance(value, str):
        return value
    value = simplified(value)
    text = value.strip()
    if (text.startswith(("{", "[")) and len(text) < _LONGEST_LITERAL) or text in ("True", "False"):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return value
    if re.match(r"(?i)<(?:!doctype html|html|head|body|h1)", text):
        return " ".join(re.sub(r"<[^<>]*>", " ", text).split())
    if text.startswith("<") and (fields := _XML_FIELD.findall(text)):
        found = {name: quoted or plain for name, quoted, plain in fields}
        return found | {"error": True} if re.search(r"<(?:\w+:)?(?:Error|Fault)>\s*<", text) else found
    if len(text) < _LONGEST_MESSAGE and _FORM.fullmatch(text):
        return {name: None if item == "None" else parse_json(item.strip("'")) for name, item in _PAIR.findall(text)}
    return value
