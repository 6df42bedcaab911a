"""The names, street addresses and birth dates that a field or a label marks as such, in English or Chinese.

Nothing is guessed from prose. A value must have both the label and the look, so an IP `address` is left alone.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.redaction.birth_dates import dates_in
from towtank.redaction.encoded import encoded_in
from towtank.redaction.fields import as_written, embedded_json
from towtank.redaction.names import snake_case
from towtank.redaction.pseudonyms import HAN, LETTER, STREET_TYPES, UNIT_TYPES, given_name, unescaped

Labelled = Iterator[tuple[str, str]]
"""Each value after its kind."""

_DEEPEST = 80
_LONGEST_VALUE = 200
_ROLE = (
    "customer|recipient|receiver|consignee|addressee|passenger|patient|guest|buyer|contact|card_?holder|holder|payee"
    "|beneficiary|applicant|travell?er|employee|student|person|member|user|sender|billing|shipping"
)
_ROLE_ZH = "收货人|收件人|寄件人|发件人|联系人|持卡人|乘客|乘机人|乘车人|旅客|患者|收款人|申请人|入住人|投保人"
_GIVEN = "(?:first|given|middle)_?name|forename"
_FAMILY = "(?:last|family|maiden)_?name|surname"
_NAME = (
    f"(?:{_ROLE}|full|real|legal)_?name|{_GIVEN}|{_FAMILY}|name_on_card|recipient|consignee|addressee|passenger"
    "|card_?holder|account_holder|contact_person|customer|patient"
)
_NAME_ZH = f"姓名|客户名|{_ROLE_ZH}"
_ADDRESS = r"(?:address|addr|street)(?:_?(?:line|detail))?_?\d?|(?:ship|deliver|bill)_to"
_BIRTH = "dob|date_of_birth|birth_?(?:date|day)|born(?:_on)?"
_ADDRESS_ZH, _BIRTH_ZH = "地址|住址", "出生日期|出生年月日?|生日"
_SPEAKERS = ("customer", "patient", "passenger", "乘客", "患者", "旅客")
_LABELS = {"name": (_NAME, _NAME_ZH), "address": (_ADDRESS, _ADDRESS_ZH), "birth_date": (_BIRTH, _BIRTH_ZH)}
_CONTACT = rf"phone|mobile|e-?mail|(?<![a-z])(?:tel|{_BIRTH})(?![a-z])|电话|手机|邮箱|{_BIRTH_ZH}"
_HOLDER = lazy_pattern(rf"(?:^|_)(?:{_ROLE})s?(?:_(?:info|details|profile|address))?$|{_ROLE_ZH}|客户|用户")
_BUSINESS = lazy_pattern(
    r"(?i)(?:(?<![a-z])(?:store|shop|hotel|restaurant|cafe|clinic|hospital|warehouse|branch|merchant)s?|店|仓库|网点|医院|餐厅)"
    r"_?(?:address|地址)?$"
)
_HINT = lazy_pattern("[:=：>|是为叫]| is |dob|birth|born|生")
"""Most of what users say has none of these, and so no label."""
_LABEL_IN_TEXT = lazy_pattern(
    r"(?i)(?:(?<![a-z])(?:name|{})|{})".format(
        *("|".join(labels).replace("_?", "_").replace("_", "[ _-]?") for labels in zip(*_LABELS.values(), strict=True))
    )
    + rf"""(?P<link>[*"'\]】]* ?[:=：>|][*"' ]*| is |[是为]| )|(?P<own>my name is |(?:(?<!{HAN})|(?<=好))我叫)"""
)

_WORD = rf"{LETTER}+(?:['’-]{LETTER}+)*"
_WHOLE_NAME = lazy_pattern(rf"{_WORD}\.?(?:(?:,? |/){_WORD}\.?){{0,4}}")
_NAME_IN_TEXT = lazy_pattern(
    rf"(?:(?:Mrs?|Ms|Dr)\.? )?(?:(?![a-z])(?:{LETTER}\.|{_WORD})(?![:：\d_=])\b\.?[ +]?){{1,4}}"
)
_HAN_NAME = lazy_pattern(rf"{HAN}{{2,4}}?(?=$|[\W\da-zA-Z]|电话|手机|联系|地址|收货|性别|身份)")
_NOT_OF_A_NAME = lazy_pattern("(?i)mrs?|ms|miss|dr|prof|[js]r|iii?|de[lr]?|la|v[ao]n|bin|al|and")
_NO_PERSON = lazy_pattern(
    r"(?i)(?<![a-z])(?:the|your|of|name|first|last|full|customer|user|guest|passenger|recipient|patient|unknown|none|null"
    r"|true|false|yes|not|all|string|str|text|optional|required|redacted|anonymous|admin|system|assistant|agent|bot"
    r"|tool|test|default|support|service|team|sales|billing|department|office|store|shop|hotel|restaurant|cafe|bank"
    r"|clinic|hospital|center|centre|airlines?|company|group|inc|llc|ltd|corp|gmbh|adult|child|vip|hello|hi|thanks?)(?![a-z])"
    r"|^[请未无不没您你我他她该此的了个下]|先生|女士|小姐|老师|用户|客[户服]|[姓匿]名|[必选]填|本人|字符|信息|公司|[店馆厅部院]$|银行"
    r"|仓库|前台|门卫|会员|[商买卖]家|系统|财务|售后|驿站"
)

_STREET = lazy_pattern(
    rf"(?<![\w.:-])(?P<number>\d{{1,6}}[A-Za-z]?(?:-\d+)?[ +])?"
    rf"(?P<name>(?:(?:{LETTER}+|\d+(?:st|nd|rd|th))\.?[ +]){{1,4}}?)"
    rf"(?P<type>(?i:{STREET_TYPES}))(?!\w)"
)
_NUMBERED = lazy_pattern(
    rf"\d{{1,5}},? (?:(?:rue|via|calle) (?:{LETTER}+ ){{0,3}})?"
    rf"(?![a-z]){LETTER}{{3,}}(?: (?![a-z]){LETTER}{{3,}}){{0,2}}"
    rf"|(?:(?![a-z]){LETTER}{{3,}} ){{1,3}}\d{{1,4}}(?=[a-z]?(?:,|$))"
)
_UNIT = lazy_pattern(rf"(?i)(?<![a-z])(?:{UNIT_TYPES})\.?[ +#]+[a-z]?\d+")
_REGION_ZH = lazy_pattern(rf"(?:(?:(?![路街道]){HAN}){{2,8}}?(?:省|市|自治[区州]|(?<![小社园校])区|县) ?){{0,4}}")
_STREET_ZH = lazy_pattern(rf"(?:{HAN}|[\dA-Z -])*(?:[路街道巷弄号村栋幢楼室层座苑园厦]|小区|单元)(?: ?[\d-]*\d)?")
_END_OF_ADDRESS = lazy_pattern(rf"""["\n|;；。，&<}}]|'[,)}}]|电话|手机|\. (?!\d|(?i:{UNIT_TYPES}))""")


def labelled_values(value: Any, key: str = "", depth: int = 0) -> Labelled:
    """In the fields and texts of a JSON value, and in any JSON or Base64 inside it."""
    if depth > _DEEPEST:
        return
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from labelled_values(item, _meaning(str(inner), value, key), depth + 1)
        yield from _joined_name(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from labelled_values(item, key, depth + 1)
    elif isinstance(value, str) and (inner_value := embedded_json(value)) is not None:
        yield from labelled_values(inner_value, key, depth + 1)
    elif isinstance(value, str | int):
        text = as_written(value).strip()
        yield from _values(kind_of_field(key), text[:_LONGEST_VALUE], key)
        if _HINT.search(text.lower()):
            yield from _labelled_in_text(unescaped(text))
        for content in encoded_in(text):
            yield from labelled_values(content, "", depth + 1)


def _labelled_in_text(text: str) -> Labelled:
    """Such as `收货人：张伟`, or a field of an object that Python has printed."""
    for label in _LABEL_IN_TEXT.finditer(text):
        key = "full_name" if label["own"] else text[label.start() : label.start("link")]
        if key.lower() == "name" and _is_beside_contact(text, label):
            key = "full_name"
        kind, rest = kind_of_field(key), text[label.end() : label.end() + _LONGEST_VALUE]
        if kind == "birth_date":
            yield from ((kind, day) for start, _, day in dates_in(rest)[:1] if start == 0)
        elif kind == "address" and label["link"] != " ":
            yield from _values(kind, _END_OF_ADDRESS.split(rest)[0], "")
        elif kind == "name" and (name := _name_after(label, key, rest)):
            yield from _values(kind, name, key)


@functools.lru_cache(4096)
def kind_of_field(key: str) -> str:
    """Empty for a field that is not a person's."""
    words = snake_case(key)
    if _BUSINESS.search(words):
        return ""
    for kind, (english, chinese) in _LABELS.items():
        if re.search(rf"(?:(?:^|_)(?:{english})(?:e?s)?|{chinese})$", words):
            return kind
    return ""


def _meaning(key: str, mapping: dict[Any, Any], outer: str) -> str:
    """The key, or a plainer one where only the mapping or its own key shows what the field holds."""
    if key == "value":
        # A typed value in a recording, or a form's field.
        label = outer if "$type" in mapping else mapping.get("name", mapping.get("key", mapping.get("label")))
        return label if isinstance(label, str) else key
    word = key.lower()
    if word in ("first", "given", "middle", "last", "family") and outer.lower().endswith("name"):
        return f"{word}_name"
    if word in ("line1", "line2", "line_1", "line_2", "line", "lines", "detail") and kind_of_field(outer) == "address":
        return outer
    if word in ("address", "地址") and _BUSINESS.search(str(mapping.get("name", mapping.get("名称", outer)))):
        return ""
    if word in ("name", "名字"):
        has_contact = any(
            re.search(_CONTACT, snake_case(str(other))) and not isinstance(mapping[other], dict) for other in mapping
        )
        is_definition = not {"description", "parameters", "arguments", "args", "value"}.isdisjoint(mapping)
        if (has_contact or _HOLDER.search(snake_case(outer))) and not is_definition:
            return "full_name"
    return key


def _joined_name(mapping: dict[Any, Any]) -> Labelled:
    """A Chinese name that is kept in two fields is spoken as one."""
    short = {
        key: item for key, item in mapping.items() if isinstance(item, str) and re.fullmatch(f"{HAN}{{1,2}}", item)
    }
    families = [item for key, item in short.items() if re.search(_FAMILY, snake_case(str(key)))]
    givens = [item for key, item in short.items() if re.search(_GIVEN, snake_case(str(key)))]
    if families and givens:
        yield "name", families[0] + givens[0]


def _is_beside_contact(text: str, label: re.Match[str]) -> bool:
    """Whether a bare `name` is in one object or paragraph with a phone or an email."""
    before = re.split(r"[{}(]|\n\n", text[max(label.start() - 200, 0) : label.start()])[-1]
    after = re.split(r"[{}]|\n\n", text[label.end() : label.end() + 200])[0]
    is_bare = not re.search(r"[A-Za-z][ _.-]$", before)
    return is_bare and bool(re.search(rf"""(?i)(?:{_CONTACT})[\w ]{{0,8}}[*"']* ?[:=：]""", before + after))


def _name_after(label: re.Match[str], key: str, rest: str) -> str:
    """Empty where the label opens a sentence, as in `recipient is Away`, or a transcript's line: `Customer: Great`."""
    link = label["link"]
    found = _HAN_NAME.match(rest) or _NAME_IN_TEXT.match(rest)
    if not found or link in (" ", "是", "为") or (link == " is " and not key.lower().endswith("name")):
        return ""
    # A full stop ends it, unless it follows a title or an initial.
    name = re.split(r"(?<=\w\w)(?<!Mr|Ms|Dr)(?<!Mrs)\.", found[0])[0].replace("+", " ").strip()
    if key.lower() in _SPEAKERS and not re.search("[\"']", link):
        return name if " " in name and re.match(r" ?(?:$|[\n,(|])", rest[len(name) :]) else ""
    return name


def _values(kind: str, text: str, key: str) -> Labelled:
    if kind == "name":
        yield from _names(text, snake_case(key))
    elif kind == "address" and not re.search(r"@|://|0x", text):
        pieces = _chinese_pieces(text) if re.search(HAN, text) else _pieces(text)
        yield from ((kind, piece) for piece in pieces)
    elif kind == "birth_date":
        yield from ((kind, day) for _, _, day in dates_in(text)[:1])


def _names(text: str, key: str) -> Labelled:
    if _NO_PERSON.search(text):
        return
    if re.fullmatch(f"{HAN}{{1,4}}", text):
        if re.search(_GIVEN, key):
            yield "given_name", text
        elif len(text) > 1 and not re.search(_FAMILY, key):
            yield "name", text
            if len(given_name(text)) > 1:
                yield "given_name", given_name(text)
    elif re.fullmatch(f"{HAN}+(?:·{HAN}+)+", text):
        yield from (("given_name", part) for part in text.split("·"))
    elif _WHOLE_NAME.fullmatch(text) and not _is_login_or_state(text, key):
        words = re.findall(f"{LETTER}{{2,}}", text)
        yield from (("name", word) for word in words if not _NOT_OF_A_NAME.fullmatch(word))


def _is_login_or_state(text: str, key: str) -> bool:
    """One word, as in `user_name: Alice` or `customer: Premium`. Code looks these up, so a stand-in would break it."""
    if re.search("[ /]", text) or re.search(f"{_GIVEN}|{_FAMILY}", key):
        return False
    return text.islower() or not re.search("(?<!user)(?<!user_)name|[^ -~]", key)


def _pieces(address: str) -> Iterator[str]:
    """The house with its street, the street alone, and the flat. A reply may repeat any of them without the rest."""
    streets = [street for street in _STREET.finditer(address) if street["number"] or street[0] == street[0].title()]
    for street in streets:
        if street["number"]:
            yield street["number"] + street["name"]
        yield street["name"] + street["type"]
    if not streets and (numbered := _NUMBERED.match(address)):
        yield numbered[0]
    yield from _UNIT.findall(address)


def _chinese_pieces(address: str) -> Iterator[str]:
    region = _REGION_ZH.match(address)
    street = _STREET_ZH.match(address, region.end() if region else 0)
    if not street or not re.search(r"\d|小区|[路街巷村苑园厦]", street[0]):
        return
    for piece in re.split(r"(?<=号)(?![楼院])", street[0]):
        if len(piece.strip()) > 2 and not piece.strip().isdecimal():
            yield piece
            yield from re.findall(rf"{HAN}{{2,}}?(?:[路街道巷村苑园厦]|小区)|\d{{2,}}[栋幢室]", piece)
    yield street[0]
