"""What a tool does, by its name, and the words in which a reply speaks of that.

These words only tie a statement to one call among several. A claim in other words is still a claim.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from towtank.language.words import simplified, words_of_name


class Action(NamedTuple):
    """The words for one kind of action or thing, each as alternatives of a regular expression."""

    verbs: str
    """As in a tool's name, or after "could not"."""
    done: str
    """English participles."""
    nouns: str
    chinese: str


ACTIONS = {
    "refund": Action(
        "refund|reimburse|return",
        "refunded|reimbursed|credited|returned|reversed",
        "refund|money|funds|reimbursement",
        "退款|退回|退还|退货|退费|退钱|退到|退给|到账|原路|款项|返还|[钱款].{0,4}退",
    ),
    "cancel": Action(
        "cancel|revoke|unsubscribe|disable|close|stop|terminate|deactivate|void|pause|unbind",
        "cancell?ed|revoked|unsubscribed|disabled|closed|stopped|terminated|deactivated|voided|paused|ended"
        "|(?:turned|switched|called) off",
        "cancell?ation|renewal",
        "取消|撤销|撤回|退订|关闭|关掉|关了|停用|停掉|终止|注销|解绑|作废|暂停|退票|续费",
    ),
    "book": Action(
        "book|rebook|reserve|schedule|place|buy|purchase|register|enroll?",
        "(?:re)?booked|reserved|scheduled|placed|purchased|bought|registered|enrolled|ordered|signed up",
        "booking|reservation|appointment|table|seat|slot|room",
        "预订|预定|预约|下单|[订约定][好上到]|购买|出票|挂号|报名|注册|订位|留好",
    ),
    "create": Action(
        "create|open|raise|generate", "created|opened|raised|generated|logged", "", "创建|新建|生成|建[好了]"
    ),
    "submit": Action("submit|file", "submitted|filed", "", "提交"),
    "change": Action(
        "update|change|modify|set|edit|upgrade|downgrade|reset|add|save|write|exchange|reschedule|move|rename|switch",
        "updated|changed|modified|(?:up|down)graded|rescheduled|reset|added|saved|exchanged|moved|renamed|switched",
        "update|change|upgrade",
        "改|更新|变更|更换|换[成为到好]|升级|重置|添加|保存|设置|调整",
    ),
    "send": Action(
        "send|resend|e?mail|notify|sms|forward|invite|post|publish|share",
        "sent|resent|e?mailed|texted|notified|forwarded|invited|posted|published|shared",
        "message|notification|confirmation|inbox",
        "发送|发[出到给至了过不]|重发|通知|寄出|推送|查收|发布",
    ),
    "pay": Action(
        "pay|repay|charge|transfer|top ?up|recharge|withdraw",
        "paid|repaid|charged|transferred|settled|topped up|wired|debited",
        "payment|transfer|bill",
        "支付|付款|扣款|转账|充值|转[入给出到过]|缴|交[了上清费]|还款|提现|汇款",
    ),
    "delete": Action("delete|remove|clear|erase", "deleted|removed|erased|wiped", "deletion", "删|移除|清空|清除"),
    "freeze": Action(
        "freeze|block|lock|suspend|ban|lost|intercept",
        "frozen|blocked|locked|suspended|banned|intercepted",
        "",
        "冻结|挂失|锁定|封禁|拉黑|拦",
    ),
    "enable": Action(
        "enable|activate|unlock|unfreeze|unblock|renew|restore",
        "enabled|activated|unlocked|unfrozen|unblocked|renewed|restored",
        "",
        "开通|开启|激活|解锁|解冻|恢复",
    ),
    "reject": Action("reject|decline|deny|refuse", "rejected|declined|denied|refused", "", "拒绝|驳回"),
    "ship": Action("ship|dispatch", "shipped|dispatched|delivered", "shipment", "发货|送达|签收|揽收|补发"),
    "urge": Action("urge|expedite|remind", "expedited|chased|reminded", "reminder", "催|加急|提醒"),
    "hand over": Action(
        "human|handoff|escalate",
        r"escalated|flagged|(?:transferr|connect)\w+ you|passed (?:\w+ ){1,2}(?:on|to|along)",
        "handover|human|colleague|specialist",
        "人工|转接|转交|上报|反馈|专员",
    ),
    # Things, which tell two tools with one verb apart.
    "email": Action("", "", "e?mail(?:ed)?|inbox", "邮件|邮箱"),
    "sms": Action("", "", "sms|text(?:ed)?", "短信|验证码"),
    "ticket": Action("", "", "ticket|case|complaint|repair|technician", "工单|报修|投诉|师傅"),
    "invoice": Action("", "", "invoice|receipt", "发票|开票|开具|收据"),
    "coupon": Action("", "", "coupon|voucher|credit|discount|certificate|compensation", "券|补偿|红包|发放"),
    "points": Action("", "", "point", "积分"),
    "address": Action("", "", "address", "地址"),
    "phone": Action("", "", "phone|mobile", "手机号|电话号"),
    "password": Action("", "", "password", "密码"),
    "calendar": Action("", "", "calendar|event|meeting", "日历|日程|会议"),
    "flight": Action("", "", "flight", "航班|机票"),
    "hotel": Action("", "", "hotel", "酒店|房间"),
    "baggage": Action("", "", "bag|baggage|luggage", "行李"),
    "card": Action("", "", "card", "卡片|新卡|补卡|银行卡|信用卡"),
}
_READS = re.compile(
    r"\b(?:get|query|search|find|list|look|lookup|fetch|read|check(?! (?:in|out))|retrieve|track|calculate|think"
    r"|status|describe"
    r"|view|show|verify|validate)s?\b|^(?:查|搜索|获取|检索)"
)


def words_of(name: str) -> str:
    """Of a tool's or a request's name. A request's POST says nothing of its purpose."""
    return words_of_name(simplified(name).removeprefix("POST "))


@lru_cache(1024)
def action_of(tool: str) -> str | None:
    """The key of `ACTIONS` whose verb comes first in the name."""
    places = {}
    for name, action in ACTIONS.items():
        hit = re.search(rf"\b(?:{action.verbs})s?\b|{action.chinese}", words_of(tool))
        if action.verbs and hit:
            places[name] = hit.start()
    first = min(places, key=places.__getitem__, default=None)
    if first not in ("create", "submit"):
        return first
    # `create_refund` refunds, and `submit_payment` pays.
    return next((name for name in ("refund", "book", "pay", "cancel") if name in topics_in(words_of(tool))), first)


@lru_cache(1024)
def is_named_as_read(tool: str) -> bool:
    """`get_refund` and `refund_status` read, and `update_status` does not."""
    words = words_of(tool)
    hit = _READS.search(words)
    if hit is None:
        return False
    verb = action_of(words[: hit.start()])
    return verb is None or (verb in ("refund", "pay", "ship") and hit.end() == len(words))


def is_named_as_write(tool: str) -> bool:
    return action_of(tool) is not None and not is_named_as_read(tool)


def done_words(tool: str) -> str:
    """A pattern for the words which say that this tool's work is done."""
    verb = re.escape(words_of(tool).partition(" ")[0].removesuffix("e"))
    names = {action_of(tool)}
    if verb == "report" or "ticket" in topics_in(words_of(tool)):
        names.add("hand over")
    actions = [action for name, action in ACTIONS.items() if name in names]
    return "|".join([rf"\b{verb}\w?ed\b", *(rf"\b(?:{a.done})\b|已.{{0,4}}?(?:{a.chinese})" for a in actions)])


def is_own_work(word: str, done: re.Pattern[str]) -> bool:
    """Whether a word such as "blocked" or 冻结 says what a tool is meant to do, by the pattern of its `done_words`."""
    return bool(done.search(word if word.isascii() else f"已{word}"))


def actions_in(text: str) -> set[str]:
    """Those that the text has as a participle, or in Chinese."""
    doing = ((name, action) for name, action in ACTIONS.items() if action.done)
    return {name for name, action in doing if re.search(rf"\b(?:{action.done})\b|{action.chinese}", text, re.I)}


@lru_cache(1024)
def topics_in(text: str) -> frozenset[str]:
    """The keys of `ACTIONS` that a text or a tool's name touches on in any form."""
    found = set()
    for name, action in ACTIONS.items():
        english = "|".join(filter(None, (action.verbs, action.done, action.nouns)))
        if re.search(rf"\b(?:{english})(?:s|l?ing)?\b|{action.chinese}", text, re.IGNORECASE):
            found.add(name)
    return frozenset(found)


def stems_in(text: str) -> set[str]:
    """Rough stems of English words, and each pair of Chinese characters."""
    english = {re.sub("(?:ing|ed|es|e|s)$", "", word)[:6] for word in re.findall("[a-z]{4,}", text.lower())}
    return english | set(re.findall("(?=([一-鿿]{2}))", simplified(text)))
