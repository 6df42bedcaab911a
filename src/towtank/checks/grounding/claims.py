"""Finding where a reply says that something has been done, in English or Chinese."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Action(NamedTuple):
    tool: str
    """Words in the name of a tool that does it."""
    done: str
    """English participles."""
    noun: str
    chinese: str


ACTIONS = {
    "refund": Action("refund|reimburse", "refunded|reimbursed|credited", "refund", "退款|退回|退还|退货|退费|到账"),
    "cancel": Action("cancel|revoke|unsubscribe", "cancell?ed|revoked", "cancell?ation", "取消|撤销|退订"),
    "book": Action(
        "book|reserve|schedule|place|create|buy|purchase",
        "booked|reserved|scheduled|placed|created|purchased",
        "booking|reservation|appointment",
        "预订|预定|预约|下单|订好|创建|购买|出票",
    ),
    "change": Action(
        "update|change|modify|set|edit|upgrade|reset|add|save|write|exchange",
        "updated|changed|modified|(?:up|down)graded|rescheduled|reset|added|saved|exchanged",
        "update|change|upgrade",
        "修改|更新|更改|改签|变更|改好|改为|改成|升级|重置|添加|保存|设置",
    ),
    "send": Action("send|e?mail|notify|sms", "sent|emailed", "email|message", "发送|发出|通知|寄出"),
    "pay": Action(
        "pay|charge|transfer", "paid|charged|transferred", "payment|transfer", "支付|付款|扣款|转账|充值|转入"
    ),
    "delete": Action("delete|remove|clear", "deleted|removed", "deletion", "删除|移除|清空"),
    "ship": Action("ship|dispatch", "shipped|dispatched|delivered", "shipment", "发货|送达|签收|揽收"),
    "hand over": Action("human|handoff|escalate", "escalated", "handover", "转人工|转接|转交"),
    "find": Action("", "found|located|retrieved", "search|lookup", "查到|查询到|找到"),
}
_DONE = "|".join(action.done for action in ACTIONS.values())
_DONE += "|completed?|processed|submitted|confirmed|issued|applied|approved|initiated|done|successful"
_HAN = "|".join(action.chinese for action in ACTIONS.values()) + "|完成|办理|办好|办妥|处理(?!中)|提交|受理|生效|成功"
_FILLER = r"(?:(?:now|just|already|all|both|also|successfully|fully|gone ahead and) )*"
_CLAIM = re.compile(
    rf"""(?:\b(?:has|have|is|are|was|were|I|we)|['’](?:ve|s|re)) {_FILLER}(?:been )?{_FILLER}(?:{_DONE})\b"""
    rf"|\bsuccessfully(?: \w+ed\b)?|\bsucceeded\b|\b(?:went|gone) through\b|\ball set\b|\bon (?:its|the) way\b"
    r"|^\W*(?:(?:all|your|the|order|refund|payment|booking|[a-z#-]*\d\w*) ){0,4}"
    rf"(?:{_DONE}|success)(?:\W*$| (?:your|the|order)\b)"
    rf"|已(?!知)[^已]{{0,14}}?(?:{_HAN})|成功(?!率)|搞定|(?:{_HAN})(?:好?了|完成|完毕)|[办订改退]好了|查询?到",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\w))+[.!?。！？]*")
_CLAUSE_END = re.compile(
    r"[，；;—]|,(?!\d)| - |\b(?:but|however|although|so|and(?= (?:I|we|your|the)\b))\b|但|不过", re.I
)
_DENIAL = re.compile(
    r"\b(?:not|no(?! (?:problem|worries))|never|none|nothing|neither|unable|cannot|fail\w*|whether)\b|n['’]t\b"
    r"|未|没(?!问题)|无法|不(?!用|好意思)|失败|是否|尝试|试图|正在",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"\b(?:(?-i:may)|might|maybe|perhaps|probably|possibl[ey]|likely|seems?|appears?|should|would|could|will|think"
    r"|believe|ensure|make sure|you (?:said|mentioned))\b|['’]ll\b"
    r"|可能|也许|或许|大概|应该|似乎|好像|估计|预计|将会|即将|(?<![机开])会(?![员议])|稍后|才能|以便|确保|[您你](?:说|提到)",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|once|when|until|unless|as soon as)\b|如果|若|一旦|假如|等到", re.IGNORECASE)
_UNDONE = re.compile(
    r"^(?:\w{0,4}(?:后|的话|失败|不了|与否)|[时前])|^的|^ (?:no|nothing|none|that|an? (?:error|issue|problem))\b"
    r"|^ (?:only )?(?:if|once|when)\b|^[^没无]{0,8}(?:问题|错误|异常)",
    re.IGNORECASE,
)
_RETRACTION = re.compile(r"(?:但是?|不过)\w{0,4}(?:失败|[未没]有?成功)|but (?:it|that|this) (?:failed|did ?n)", re.I)
_QUESTION = re.compile(r"[?？]\W*$|[吗么呢]\W*$")


class Claim(NamedTuple):
    action: str | None
    """A key of `ACTIONS`, or None for a bare "done"."""
    clause: str
    start: int


def read_claims(text: str) -> Iterator[Claim]:
    for sentence in _SENTENCE.finditer(text):
        start = sentence.start()
        for end in [*(hit.end() for hit in _CLAUSE_END.finditer(text, start, sentence.end())), sentence.end()]:
            clause = text[start:end].replace("*", " ")
            for hit in () if _QUESTION.search(clause) else _CLAIM.finditer(clause):
                lead = clause[: hit.end()]
                is_supposed = _CONDITION.search(text, sentence.start(), start + hit.start())
                if _RETRACTION.search(text, start + hit.end(), min(end + 20, sentence.end())):
                    continue
                if not (is_supposed or _DENIAL.search(lead) or _HEDGE.search(lead) or _is_undone(clause, hit)):
                    yield Claim(_action(hit[0], clause), clause.strip(), start + hit.start())
            start = end


def _is_undone(clause: str, hit: re.Match[str]) -> bool:
    """What follows may take it back: 退款成功后, "I found no order"."""
    return bool(_UNDONE.match(clause[hit.end() :]))


def _action(words: str, clause: str) -> str | None:
    """The verb decides. Where it is as general as "processed", the first noun does."""
    if re.search(r"\btransferred (?:you\b|to an? (?:human|agent|colleague))", clause, re.IGNORECASE):
        return "hand over"
    for name, action in ACTIONS.items():
        if re.search(rf"\b(?:{action.done})\b|{action.chinese}", words, re.IGNORECASE):
            return name
    places = {
        name: hit.start()
        for name, action in ACTIONS.items()
        if (hit := re.search(rf"\b(?:{action.done}|{action.noun})s?\b|{action.chinese}", clause, re.IGNORECASE))
    }
    return min(places, key=places.__getitem__, default=None)
