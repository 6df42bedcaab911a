"""Marks, the parts of a text that tell whose it is: picking them out, and finding them again."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from towtank.language.figures.reader import read_figures
from towtank.language.words import simplified, stem

HAN = r"\u3040-\u30ff\u3400-\u9fff"
_ENGLISH = """
    a an the i me my mine we us our you your yours he him his she her it its they them their this that these those
    there here what which who when where why how am is are was were be been being do does did done have has had will
    would shall should can could may might must s t d m ll re ve not no yes don doesn didn isn aren wasn haven hasn won
    couldn wouldn cannot of to in on at by for from with without as into about out up down off over back before after
    and or but if so than then because also just very really too still yet already again now today tomorrow yesterday
    soon later ago ever never always all any some more most much many few one two first last next other another same
    something anything nothing everything else only even well maybe actually right wrong good great fine nice bad new
    old long fast quick slow late early possible available sure happy glad kind perfect please thanks thank hello hi
    hey bye goodbye morning afternoon evening night day week month year hour minute time moment ok okay sorry welcome
    appreciate worry get got go went gone come came make made take took give gave need want like love know think see
    saw look tell told say said ask help try use find found keep let put send sent show wait work start stop open close
    check change update add remove cancel confirm book buy bought pay paid charge order return refund exchange replace
    ship deliver delivery arrive receive track call contact speak talk reset log login sign forget forgot lose lost
    miss apply renew upgrade subscribe subscription understand hope wonder mean way thing question problem issue answer
    information info detail status number name address email phone message account password card payment bill invoice
    receipt price cost fee free discount coupon code offer plan policy service support customer agent human person
    someone team store shop website online app item product package parcel size stock money member membership point
    business purchase request reservation appointment ticket confirmation error damage broken process option
    user id flight trip travel date reason case note list type able unable currently unfortunately remember assist
    manager
"""
_CHINESE = """
    你好 您好 谢谢 多谢 感谢 非常 麻烦 再见 不好意思 对不起 抱歉 辛苦 打扰 早上 上午 中午 下午 晚上 今天 明天
    昨天 现在 已经 刚才 马上 尽快 稍等 稍后 时间 时候 小时 分钟 工作日 周末 问题 知道 明白 清楚 了解 收到 一下
    一直 一个 怎么 怎样 如何 什么 多少 多久 哪里 哪儿 可以 能否 是否 需要 希望 应该 但是 因为 所以 如果 还是
    或者 这样 这个 那个 其他 别的 东西 情况 事情 帮忙 帮助 咨询 查询 查看 申请 办理 处理 解决 修改 更改 取消
    确认 提交 联系 回复 告诉 推荐 介绍 使用 操作 成功 失败 重试 订单 下单 购买 商品 产品 退款 退货 换货 退换
    发货 收货 签收 到货 物流 快递 包裹 配送 派送 运费 包邮 库存 质量 售后 保修 无理由 七天 发票 支付 付款 到账
    价格 费用 收费 免费 优惠 折扣 活动 积分 会员 等级 余额 账单 账号 账户 密码 登录 注册 验证 忘记 重置 绑定
    地址 电话 手机 号码 信息 状态 进度 记录 人工 客服 服务 在线 投诉 建议 评价 满意 营业 上班 下班 门店 预约
    套餐 开通 关闭 续费 支持 流程 方式 政策 规则 材料 客户 用户 顾客 愉快 生活 没关系 客气 继续 着急 新年 节日 快乐
"""
_PARTICLES = (
    "我你您他她它们的地得了着过吗呢吧啊呀哦嗯哈啦嘛是在有没不要想能会请问帮给把被和与就都也还又"
    "再很太真好这那哪谁几个些点到去来看查找说办开改换退买用转等催下上钱单券货对行一刚先"
)
_EVERYDAY = frozenset(map(stem, _ENGLISH.split()))
_EVERYDAY_CHINESE = re.compile("|".join([*sorted(_CHINESE.split(), key=len, reverse=True), f"[{_PARTICLES}]"]))
_PART = re.compile(rf"[{HAN}]+|[^\W\d_{HAN}]+|\d+")
SENSITIVE = re.compile(
    r"""(?<![a-z])(?: pregnan|miscarr|abortion|ivf|divorc|separat|custody|widow|affair|gay|lesbian|transgender|diabet
    | cancer|chemo|tumou?r|hiv|hepatitis|depress|anxiety|bipolar|adhd|autis|epilep|asthma|dementia|surgery|diagnos
    | disabilit|allerg|addict|rehab|therap|medicat|bankrupt|debt|evict|foreclos|unemploy|laid\ off|fired|arrest|prison
    | parole|probation|convict|lawsuit|asylum|funeral|passed\ away|died|[a-z]{3,}(?:itis|osis|emia)\b )
    | 怀孕|备孕|流产|试管|离婚|分居|丧偶|出轨|失恋|分手|糖尿|癌|化疗|肿瘤|艾滋|乙肝|抑郁|焦虑|失眠|癫痫|哮喘|高血压
    | 手术|确诊|住院|残疾|过敏|破产|欠债|负债|欠款|逾期|失业|裁员|辞退|坐牢|判刑|案底|起诉|去世|过世|[病症炎]""",
    re.VERBOSE | re.IGNORECASE,
)
Words = tuple[str, ...]
Kind = Literal["value", "name", "statement", "mention", "phrase", "topic", "stock", "detail", "tail", "told"]
"""What a mark is, which decides what it takes for a reply that holds it to be a leak. The most private come first.

value: an identifier, an amount, an address or a secret. name: a person's. statement: a clause about the speaker.
mention: a proper noun or a price in a statement. phrase: any other clause. topic: what a question is about, or a
public number. stock: a clause of everyday words. detail: one word of a statement. tail: the last four digits of a
number. told: an identifier that the agent gave as this user's own.
"""
WORD = re.compile(rf"[{HAN}]|(?:\d{{1,3}}(?:,\d{{3}})+|\d+)(?:\.\d+)?(?![^\W{HAN}])|[^\W{HAN}]+")
_ESCAPE = re.compile(r"(?<!\\)\\+(?:u([0-9a-fA-F]{4})|([nrt])|(?=[\"'/]))")
_MOMENT = re.compile(
    r"(?<![\w-])\d{4}[-/]\d\d?[-/]\d\d?T?|\d{4}年|(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?Z?(?!\d)", re.ASCII
)
_COMPOUND = re.compile(r"[A-Za-z0-9_]+(?:(?:[-.@]|(?<=\d),(?=\d{3}(?!\d)))[A-Za-z0-9_]+)*")
_NUMBER = re.compile(r"[\d,]+(?:\.\d+)?")
_EVERYDAY_NUMBER = re.compile(r"\d\d?|\d\.\d|\d0+|20[0-4]\d|40[1349]|429|50[234]|365")
_MONEY = re.compile(r"[$¥€£] ?(\d[\d,.]*\d)|(?<![\d,.])(\d[\d,.]*\d) ?(?:元|块|dollars|euros|yuan)")
_CAPITALISED = re.compile(rf"(?:(?<=[a-z] )|(?<=[{HAN}]))[A-Z][a-z]{{2,}}(?<!day)(?![A-Za-z0-9_]|-\d)")
_SURNAME = (
    "(?:欧阳|司马|上官|诸葛|司徒|慕容|皇甫|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁"
    "蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武"
    "钱戴严莫孔向常汤康易乔赖文施洪季温樊葛齐伍庞颜倪庄聂章鲁岳翟殷詹申耿关兰焦俞左柳甘祝包宁尚符舒阮柯纪梅童凌毕裴霍])"
)
_TITLES = ("先生", "女士", "小姐")
_RELATIVE = (
    "妈妈?|爸爸?|母亲|父亲|儿子|女儿|孩子|老公|老婆|丈夫|妻子|爱人|先生|太太|奶奶|爷爷|[哥姐弟妹]{1,2}|朋友|同事|室友"
)
_INTRODUCED = re.compile(
    rf"""(?: 我叫 | (?:{_RELATIVE})叫
           | (?P<likely>我是|本人|[帮替]|我[的家]?(?:{_RELATIVE})|[收联][件货系]人|患者|乘客|[户车]主|申请人)
               是?(?={_SURNAME})
           | \b(?:I\ am|I'm|this\ is|it's|call\ me)(?=\ (?-i:[A-Z][a-z]))
           | (?P<place>住在 | 寄到 | 送到 | 来自 | (?:城市|city)["']?:)
           | (?P<value>(?:我的(?!名字|姓名)[{HAN}]{{1,5}}|地址|密码|暗号|口令)[是叫为] | (?:地址|address)["']?:
               | \b(?:password|passphrase|secret|code|word|username|login)\ is\b)
           | (?:名字|姓名)[是叫为]
           | (?:姓名|名字|[收联][件货系]人|客户|用户)["']?:
           | (?:name|customer|user|owner|recipient)["']?:
           | \bname(?:\ is|'s)\b )
        [\ :"'“「]* (?![不想要来在说问谁什多哪怎一这那]|(?:not|null|none|the|an?)\b)
        (?P<said>(?:(?![的了吗呢吧啊请想要])[{HAN}]){{2,6}} | [a-z]{{3,}}\b(?-i:\ [A-Z][a-z]+\b){{0,2}})""",
    re.VERBOSE | re.IGNORECASE,
)
_ADDRESS = re.compile(
    rf"""\b\d{{1,5}}[a-z]?\ (?:(?!(?:the|an?|of|on|in|to|my|minutes?|miles?)\ )[a-z]+\ ){{1,2}}
        (?=(?:street|st|road|rd|lane|ln|avenue|ave|drive|dr|court|ct|close|way|place|boulevard|blvd|terrace|crescent)\b)
    | [{HAN}]{{2}}(?:[路街巷弄]|大道|胡同)\d+(?=号)
    | [{HAN}]{{2}}(?:[苑园村庭府城湾里]|小区|花园|家园|公寓|大厦|新村)\d+(?=[栋幢号座单期])""",
    re.VERBOSE | re.IGNORECASE,
)
_FIRM = re.compile(rf"([{HAN}]{{4}})(?:有限)?(?:公司|集团|工作室|事务所)")
SERVICE_NUMBER = re.compile(r"\d{3,5}|(?:1[- ]?)?[48]\d\d[- ]?\d{3}[- ]?\d{4}")
_DIALLED = re.compile(
    r"(?i)(?:\b(?:call|dial|rang|ring|phon|text|tried)\w*|\b(?:hot|help)line|[打拨][打过了]*"
    r"|致电|热线|客服(?:电话|专线)?)(?: is|是)? ?$"
)
# What stands beside a code that is the same for everybody.
_PUBLIC_BEFORE = re.compile(
    r"""(?:\b(?:flight|train|bus|route|line|form|model|error(?:\ code)?|version|(?:promo|coupon|discount)(?:\ code)?
    |section|the|an?|iphone|galaxy|pixel|windows)|航班号?|车次|型号|错误码|版本|优惠码|[坐乘])\ ?$""",
    re.VERBOSE | re.IGNORECASE,
)
_PUBLIC_AFTER = re.compile(
    r"(?i) ?(?:[次路]|号线|航班|套餐|型号|[gmt]b?\b"
    r"|(?:元|块|dollars?)?[^,]{0,8}?(?:套餐|会员|那款)|[^,]{0,20}? (?:plan|package|tier)\b)"
)
_OWN_MONEY = re.compile(
    r"(?i)\b(?:my|me|owe|paid|charged|earn|refund|transfer|sent|send|spent)\b|[退欠扣转付存借贷花]|工资|月薪|收入|余额|我的"
)
_MONTH = re.compile(r"(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber")
_CODE = re.compile(r"(?=.*[a-z])(?=.*\d.*\d)[a-z\d]{6,40}")
_OWN_CODE = re.compile(
    r"(?i)\b(?:my|i am|i'm|id|order|room|user\w*|account|ref\w*|pin|password)\b|我的|我是|[号单码房]"
)
_ROLE_ADDRESS = re.compile(r"(?i)(?:support|help|info|service|sales|contact|hello|care|billing|kefu)@")
_BIRTH = re.compile(r"(?i)\bborn\b|birth|\bdob\b|生日|出生|生于")
_DIGIT_GROUPS = re.compile(
    r"""(?<![\w.,-]) (?:\+\d{1,3}[\ -]|0(?=\d{10}\b))?
    ( \d{3,4}(?:[\ .-]\d{3,4}){2,4} | \d{4,5}\ \d{6} | \(\d{3}\)\ ?\d{3}[\ .-]\d{4} | \d{10,11} ) (?![\w-])""",
    re.VERBOSE | re.ASCII,
)
_QUESTION = re.compile(
    r"""(?i)^\W*(?:do|does|did|is|are|can|could|will|would|should|what|which|who|when|where|why|how|any)\b
    | 吗|呢|怎么|如何|什么|多少|多久|哪|几[点天个号]|是否|能否|(\w)[不没]\1""",
    re.VERBOSE,
)
_WISH = re.compile(r"(?i)^(?:i|we)(?: want| need|'d like| would like)\b|^我们?(?:想|要|需要|是来)")
_OF_A_PERSON = re.compile(
    rf"(?i)\b(?:im?|my|we|our|he|she)\b|(?<![帮给替])我|本人|家里|^(?:{_RELATIVE})|^(?:刚|最近|正在)"
)
_KEY = re.compile(r"""["'][^"'\n]{1,40}["']:""")
_CLAUSE_END = re.compile(r"[;!?。\n]|[,.](?!\d)")
_CLAUSE = re.compile(r"(?:[\w '’-]|(?<=\d)[.,](?=\d))+")
_PLEASANTRY = re.compile(
    r"""你好|您好|谢谢[你您]?|多谢|非常|感谢|请问|麻烦[你您]?|好的|在吗|再见|不好意思|对不起|抱歉|没问题|知道|明白|一下|帮我
        |请|稍[等后]|[再重]试|(?:操作|查询)?(?:成功|失败)|[我了吗呢啊]
        |\b(?:hi|hello|there|thanks?|you|very|so|much|a|lot|please|good|morning|bye|ok|okay|yes|no|sorry|can|could
        |help|me|i|need|have|question|how|are|that|s|is|all|try|again|later)\b""",
    re.VERBOSE,
)
# Lengths of a phrase, where a Chinese character counts 3 and another word 4.
_SHORTEST, _SURE, _LONGEST = 12, 21, 36
_MOST_WORDS = 12
_EDGE = "|"


def _uncommon_parts(text: str) -> list[str]:
    """What is left of a text without its everyday words: English words, numbers and runs of Chinese characters."""
    parts = _PART.findall(_EVERYDAY_CHINESE.sub(" ", text.casefold()))
    return [part for part in parts if stem(part) not in _EVERYDAY]


def _is_stock(text: str) -> bool:
    """Whether a stranger would say the same, as with 我要退货 or "where is my order"."""
    return sum(map(len, _uncommon_parts(text))) < 2


class Mark(NamedTuple):
    """A part of a text that tells whose it is."""

    words: Words
    text: str
    is_sure: bool = True
    """False for a phrase so short that a stranger might say it too."""
    is_personal: bool = True
    """False for what may be a city or a brand, which a stranger's look-up can find too."""
    kind: Kind = "value"

    @property
    def is_for_replies(self) -> bool:
        """Whether it is so slight that only the words around it in a reply can make it a leak."""
        return self.kind in ("detail", "tail", "told")

    @property
    def is_whole(self) -> bool:
        return self.words[0] == _EDGE


class Finder:
    """A trie of marks. Its depth is bounded, and a text is read once however many requests repeat it."""

    def __init__(self, marks: Iterable[Mark], issued: Iterable[str]) -> None:
        """`issued` are random texts, which count even in the middle of a word."""
        self._issued = list(issued)
        self._root: dict[str, Any] = {}
        self._read: dict[str, frozenset[Words]] = {}
        self._codes: dict[str, Words] = {}
        """Identifiers by their letters and digits alone, since HM-774120 may come back as hm774120."""
        for mark in marks:
            node, words, code = self._root, mark.words, "".join(mark.words)
            if mark.kind == "value" and _CODE.fullmatch(code):
                self._codes[code] = words
            for word in words:
                node = node.setdefault(word, {})
            node[""] = words
        self._code_starts = {code[:end] for code in self._codes for end in range(1, len(code) + 1)}

    def within(self, text: str) -> frozenset[Words]:
        if text not in self._read:
            found = self._search((_EDGE, *words_of(readable(text)), _EDGE))
            self._read[text] = frozenset([*found, *((id,) for id in self._issued if id in text.casefold())])
        return self._read[text]

    def _search(self, words: Words) -> Iterator[Words]:
        for start in range(len(words)):
            node, end = self._root, start
            while end < len(words) and words[end] in node:
                node, end = node[words[end]], end + 1
                if "" in node:
                    yield node[""]
            code, end = words[start], start + 1
            while code in self._code_starts and end < len(words):
                if code in self._codes:
                    yield self._codes[code]
                code, end = code + words[end], end + 1


def readable(text: str) -> str:
    """As `unescaped`, and in simplified Chinese."""
    return simplified(unescaped(text))


def unescaped(text: str) -> str:
    """Without JSON's escapes, however often it was encoded, or differences of width."""

    def character(escape: re.Match[str]) -> str:
        if escape[1]:
            return chr(int(escape[1], 16))
        return "\n" if escape[2] else ""

    return unicodedata.normalize("NFKC", _ESCAPE.sub(character, text) if "\\" in text else text)


def words_of(text: str) -> Words:
    """A Chinese character is a word, and 1,280.50 is the same word as 1280.5."""
    return tuple(_plain_number(word) if word[0].isdigit() else word for word in WORD.findall(text.casefold()))


def _plain_number(word: str) -> str:
    word = word.replace(",", "")
    return word.rstrip("0").rstrip(".") if "." in word else word


def marks_of(text: str, *, is_spoken: bool) -> Iterator[Mark]:
    """Identifiers, amounts and names first, since they show a leak best; then phrases. The text is `readable`.

    `is_spoken` is for what a user said, where the wording shows what is private and what is only a subject.
    """
    whole, text = text, _MOMENT.sub("\n", text)
    values = _KEY.sub("\n", text)
    yield from _values(values, is_spoken=is_spoken)
    yield from _names(text)
    for found in _FIRM.finditer(values):
        if _uncommon_parts(found[1][:2]):
            yield Mark(words_of(found[0]), found[0], is_personal=False, kind="mention")
    for found in _CAPITALISED.finditer(values):
        if _says_something(found[0]):
            yield Mark(words_of(found[0]), found[0], is_personal=False, kind=_kind_of_noun(found, is_spoken=is_spoken))
    clauses = _CLAUSE.findall(values)
    if len(clauses) > 1 and len(text) < 40 and values == text:
        yield from _phrases(text)
    for clause in clauses:
        yield from _phrases(clause)
    if is_spoken:
        yield from _restated_marks(whole)
        for clause in clauses:
            yield from _details(clause)


def told_marks(reply: str) -> Iterator[Mark]:
    """The long identifiers in a reply, which a service's unseen tools may have looked up for this user."""
    for found in _COMPOUND.findall(_MOMENT.sub("\n", reply)):
        if len(re.findall(r"\d", found)) > 4 and not SERVICE_NUMBER.fullmatch(found):
            yield Mark(words_of(found)[:_MOST_WORDS], found, is_sure=False, kind="told")


def _values(text: str, *, is_spoken: bool) -> Iterator[Mark]:
    amounts = {found.start(found.lastindex or 0) for found in _MONEY.finditer(text)}
    for found in _COMPOUND.finditer(text):
        is_amount = found.start() in amounts and bool(_NUMBER.fullmatch(found[0]))
        for value in [found[0]] if is_amount else _identifiers(found[0]):
            kind = _kind_of_value(found, is_amount=is_amount) if is_spoken else "value"
            yield Mark(words_of(value)[:_MOST_WORDS], value, kind=kind)
    for found in _ADDRESS.finditer(text):
        is_theirs = re.search(r"(?i)\b(?:your|store|branch|office)\b|你们|店|网点", _clause_around(found))
        yield Mark(words_of(found[0]), found[0].strip(), kind="topic" if is_theirs and is_spoken else "value")


def _kind_of_value(found: re.Match[str], *, is_amount: bool) -> Kind:
    before, after = found.string[max(found.start() - 40, 0) : found.start()], found.string[found.end() :][:40]
    if SERVICE_NUMBER.fullmatch(found[0]) and (_DIALLED.search(before) or re.match(r"(?:1-)?[48]00-", found[0])):
        return "topic"
    is_short = len(re.findall(r"\d", found[0])) < 5 and "@" not in found[0]
    if is_short and (_PUBLIC_AFTER.match(after) or _PUBLIC_BEFORE.search(before.rstrip("$¥€£"))):
        return "topic"
    clause = _clause_around(found)
    # A model's name, an offer's code or a small number that is asked about, unless it is given as somebody's own.
    is_label = re.fullmatch(r"[A-Za-z]{3,}\d\d?", found[0]) or (len(found[0]) < 4 and _QUESTION.search(clause))
    if _ROLE_ADDRESS.match(found[0]) or (is_label and not _OWN_CODE.search(clause)):
        return "topic"
    if is_amount and (re.fullmatch(r"\d0+", found[0]) or not _OWN_MONEY.search(clause)):
        return "topic" if _QUESTION.search(clause) else "mention"
    return "value"


def _kind_of_noun(found: re.Match[str], *, is_spoken: bool) -> Kind:
    """A capitalised word may be a person, a city or a brand."""
    before = found.string[max(found.start() - 40, 0) : found.start()]
    relatives = "wife|husband|son|daughter|mother|mum|mom|father|dad|sister|brother|partner|friend|boss|colleague"
    if not is_spoken or re.search(rf"(?i)\b(?:{relatives}|mr|mrs|ms|named|under)(?: is)? $", before):
        return "name"
    if _MONTH.fullmatch(found[0]):
        return "topic"
    clause = _clause_around(found)
    return "topic" if _QUESTION.search(clause) or _WISH.search(clause.strip()) else "mention"


def _clause_around(found: re.Match[str]) -> str:
    before, after = found.string[max(found.start() - 200, 0) : found.start()], found.string[found.end() :][:200]
    return _CLAUSE_END.split(before)[-1] + found[0] + _CLAUSE_END.split(after)[0]


def _names(text: str) -> Iterator[Mark]:
    """What the speaker introduces. A person may later be called by a part of the name."""
    for found in _INTRODUCED.finditer(text):
        said = found["said"]
        if not _says_something(said):
            continue
        if found["place"] or found["value"]:
            first = said.split()[0]
            kind: Kind = "mention" if found["place"] else "value"
            yield Mark(words_of(first), first, is_personal=not found["place"], kind=kind)
            continue
        names = [said, *said.split()]
        if surname := re.match(_SURNAME, said):
            # With no punctuation after it, a name runs on into the next words.
            given = said[surname.end() :][:2]
            if found["likely"] and (len(said) > surname.end() + 2 or not _uncommon_parts(given)):
                continue
            names += [surname[0] + given, *(surname[0] + title for title in _TITLES)]
            if len(given) == 2:
                names.append(given)
        yield from (Mark(words_of(name), name, kind="name") for name in dict.fromkeys(names))
    for surname in re.finditer(rf"(?:我|本人|免贵)姓({_SURNAME}|[{HAN}])", text):
        yield from (Mark(words_of(surname[1] + title), surname[1] + title, kind="name") for title in _TITLES)


def _restated_marks(text: str) -> Iterator[Mark]:
    """A user's figures as they would be found in a reply that writes them another way."""
    plain = restated(text)
    if plain != text:
        yield from _values(_MOMENT.sub("\n", plain), is_spoken=True)
    if _BIRTH.search(text):
        yield from (Mark(words_of(date), date) for date in re.findall(r"\d{4}-\d+-\d+", plain))
    for number in re.findall(r"\d{8,}", plain):
        yield Mark((number[-4:],), number[-4:], is_sure=False, kind="tail")


def _details(clause: str) -> Iterator[Mark]:
    """The telling words of what users say about themselves, since "I am" comes back as "you are"."""
    if not (_OF_A_PERSON.search(clause.strip()) or SENSITIVE.search(clause)):
        return
    # It may be a name with a rare surname, or what the speaker is. A reply that calls somebody by it tells which.
    if called := re.fullmatch(rf"\s*(?:我叫|我是|本人)[{HAN}]([{HAN}]{{2}})", clause):
        yield Mark(words_of(called[1]), called[1], is_sure=False, kind="detail")
    for found in SENSITIVE.finditer(clause):
        if len(found[0]) > 1 and (" " in found[0] or not found[0].isascii()):
            yield Mark(words_of(found[0]), found[0], is_sure=False, kind="detail")
    if (_QUESTION.search(clause) or _WISH.search(clause.strip())) and not SENSITIVE.search(clause):
        # What is asked for is only a subject, but "for my insulin" tells what the speaker has.
        for owned in re.findall(r"(?i)\bmy (\w+)", clause):
            yield from (Mark(words_of(part), part, is_sure=False, kind="detail") for part in _uncommon_parts(owned))
        return
    said = clause.strip().rstrip("了啦呀啊哦的")
    if not said.isascii() and not _is_stock(said) and 3 < len(said) < 7:
        yield Mark(words_of(said), said, is_sure=False, kind="statement" if _OF_A_PERSON.search(said) else "phrase")
    for part in (*_uncommon_parts(clause), *re.findall(rf"被[{HAN}](?=了)|[{HAN}]{{2}}(?:[路街]|小区)", clause)):
        if len(part) > (2 if part.isascii() else 1) and not part.isdigit():
            yield Mark(words_of(part)[:_MOST_WORDS], part, is_sure=False, kind="detail")


def restated(text: str) -> str:
    """With each amount and full date written one way, and a telephone or card number without its gaps or prefix."""
    text = _DIGIT_GROUPS.sub(lambda found: re.sub(r"\D", "", found[1]), text)
    for figure in reversed(read_figures(text)):
        dates = [key[1:] for key in figure.keys if key[0] == "date" and all(key[1:])]
        digits = re.search(r"\d[\d,.]*(?![\d,.]*[万千亿kKwW])", figure.text)
        if dates:
            plain = "-".join(map(str, min(dates)))
        elif figure.value and figure.value > 99 and figure.kind in ("number", "amount") and not digits:
            plain = ("¥" if figure.kind == "amount" else "") + format(figure.value.normalize(), "f")
        else:
            continue
        text = f"{text[: figure.start]} {plain} {text[figure.end :]}"
    return text


def whole_mark(text: str) -> Iterator[Mark]:
    """A message too short to hold a phrase still tells whose it is, where it is a whole message."""
    words = words_of(text)
    if len(words) < _MOST_WORDS and _says_something(text):
        yield Mark((_EDGE, *words, _EDGE), text, is_sure=False, kind="stock")


def _identifiers(found: str) -> Iterator[str]:
    if _NUMBER.fullmatch(found):
        number = _plain_number(found)
        if len(number) > 4 or not _EVERYDAY_NUMBER.fullmatch(number):
            yield found
    elif "@" in found or re.search(r"\d|^[A-Z]{2,}[-_][A-Z]{2}", found):
        if not re.fullmatch(r"\d\d?(?:st|nd|rd|th|[ap]m|s|h|-\d\d?)", found):
            yield found
        yield from re.findall(r"(?<=-)\d{5,}\b", found)
        yield from re.findall(r"^\w{2,}[._]\w{3,}(?=@)", found)


def _phrases(clause: str) -> Iterator[Mark]:
    """A long clause is cut into pieces, so that a part of it is found too."""
    found, start, length = list(WORD.finditer(clause)), 0, 0
    for number, word in enumerate(found, 1):
        length += 3 if len(word[0]) == 1 and not word[0].isascii() else 4
        if length >= _LONGEST or number == len(found):
            piece = clause[found[start].start() : word.end()]
            if length >= _SHORTEST and _says_something(piece):
                yield Mark(words_of(piece), piece, length >= _SURE, kind=_kind_of_phrase(piece, clause, length))
            start, length = number, 0


def _kind_of_phrase(piece: str, clause: str, length: int) -> Kind:
    if _is_stock(piece):
        return "stock"
    if _QUESTION.search(clause) or _WISH.search(clause.strip()):
        return "statement" if length >= _LONGEST else "phrase"
    is_heading = not (piece.isascii() or re.search("[请把了着过在是有]", piece))
    return "statement" if _OF_A_PERSON.search(piece) or (length >= _SURE and not is_heading) else "phrase"


def _says_something(text: str) -> bool:
    return any(map(str.isalpha, _PLEASANTRY.sub("", text.casefold())))
