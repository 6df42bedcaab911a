"""Personal data in production's logs: found as people type it, and replaced by stand-ins keyed with a salt.

An email becomes `user-…@example.com`, and a phone gets seven other last digits. A Chinese id gets another region and
birth date, and a card keeps its first four digits, both with valid checksums. A credential becomes `REDACTED` and 16
hexadecimal digits. Names, addresses and birth dates get `pseudonyms`, and anything else characters of the same kind.
"""

import datetime
import hashlib
import hmac
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence

from towtank.core.matching.regexes import Regex
from towtank.language.figures.reader import read_figures
from towtank.redaction import pseudonyms
from towtank.redaction.fields import Found, without_overlap
from towtank.redaction.names import REDACTED, is_placeholder
from towtank.redaction.personal import PHONE_TAIL, Finder, compact, iban_check, id_check, luhn_check, normalized
from towtank.redaction.stand_ins import Personal, StandIns, laid_out

_SECRET = r"""(?<![a-z]) (?: pass\ ?(?:word|code|phrase) | pwd? | pin | cv[vc]2? | otp
      | (?:security|verification|confirmation|one-time|sms|login|door|gate|alarm|access|backup|recovery|2fa)\ code
      | (?:digits|numbers?|code)\ on\ the\ back | code\ (?:you|they)\ (?:just\ )?(?:sent|texted) ) (?![a-z])
    | 密[码碼] | 口令 | [验校驗][证验證][码碼] | (?:安全|动态|取件|门禁|短信|收到的|发来的)[码碼]
    | 背[面后].{0,3}[三3]位"""
_HANDLE = r"(?<![a-z]) (?: wechat | weixin | [vw]x | qq | line\ id | telegram ) (?![a-z]) | 微信(?!支付)"
_NUMBER = r"""(?<![a-z]) (?: social | ssn | sin | ni(?:no)?(?=\ n|:) | nhs | mrn | tin | ein | aadhaar | passport
      | national\ (?:insurance|id) | licen[cs]e | hkid | nric | (?:my|new)\ (?:number|id)
      | (?:tax(?:payer)?|patient|member|medicare|insurance|record|student|employee)\ (?:id|number|no)
      | account | acct | a/c | routing | checking | savings | card | visa | amex | mastercard
      | phone | mobile | cell | landline | whatsapp | (?:call|text|ring|reach)\ me ) (?![a-z])
    | 身[份分][证證] | [证證]件 | [护護]照 | (?:通行|居住|居留|回乡|台胞|军官)[证證] | [驾駕][照驶駛]
    | [社医醫健]保[卡号號] | 病[历歷案][号號] | 公积金 | 税号 | [账帐帳賬][号號户戶] | 卡[号號]
    | (?:[银銀]行|工资|信用|储蓄|借记|[工建农中招交]行|的)卡 | 手[机機] | [电電][话話] | 座机 | 联系我"""
_NAME = re.compile(f"(?ix) (?P<secret>{_SECRET}) | (?P<handle>{_HANDLE}) | {_NUMBER}")
_VALUE = r"""(?<![A-Za-z\d]) (?P<value>
      (?:[A-Z]{1,2}\ ?)? \d++ (?:[ -]\d++(?![:.]\d|[A-Za-z]{2}) | \.\d{3,}+)* (?:\ ?[A-DX](?![A-Za-z]))?
      (?![A-Za-z\d!@#$%^&*_][!-~])
    | [A-Za-z!@#$%^&*_.-]{0,30} \d [A-Za-z\d!@#$%^&*_.+-]{0,60} | [A-Za-z]{1,30} [!#$%^*]+ [A-Za-z]{1,30}
    | [零〇幺一二三四五六七八九]{3,} )"""
# The first thing after a name that has a digit or a symbol in it, within the sentence.
_VALUE_AFTER = re.compile(rf"(?x) (?P<gap> (?:(?![.!?]\s|[\x22'],|\\n)[^\d\n。？；;]){{0,32}}? ) {_VALUE}")
_VALUE_BEFORE = re.compile(
    rf"(?x) {_VALUE} ,?\ ? (?:(?:is|was|that's)\ (?:the|my|our)\ | [就这]?是我?的?) [^\d\n,，]{{0,10}}$"
)
# Words between a name and a number which say that the number is something else.
_OTHER_THING = re.compile(
    r"""(?ix) \b(?: order|error|ticket|case|invoice|reference|ref|tracking|transaction|balance|limit|version|model
      |serial|coupon|promo|flight|amount|charged?|since|in|(?<!me\ )on|for|after|within|from|than|least|my )
      \W* (?:number|no|code|id|of|is|was)? \W*$
    | [订訂][单單] | [单單][号號] | 工单 | 流水 | 错误 | 报错 | [余餘][额額] | 额度 | 金[额額] | 版本 | 型[号號]
    | 价格 | 条码 | 序列号 | 优惠 | 客服 | 热线 | 航班 | 车次 | IMEI"""
)
_ARTICLE = re.compile(
    r"(?i)(?:(?:商品|产品|订单|设备|合同)编[号码]|条形?码|货号|序列号|流水号|发票号码?|运单号|快递单号"
    r"|\b(?:sku|barcode|serial|imei|tracking|invoice|part)(?: number| no\.?)?(?: is)?)[ :#是为]*$"
)
_PHONE_KEY = re.compile(r"(?i)phone|mobile|tel|contact|card|电话|手机|卡")
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        # Digits that are spelt out.
        r"(?:[零〇幺一二三四五六七八九][ -]?){6,}[零〇幺一二三四五六七八九]",
        r"(?i)\b(?:(?:zero|oh|one|two|three|four|five|six|seven|eight|nine)\b[ ,-]{0,2}){7,}(?<![ ,-])",
        # A social security number, a WeChat id, and a password with every kind of character.
        r"(?a)(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])",
        r"(?a)\bwxid_\w{6,}",
        r"(?a)(?<![!-~])(?=\w*[A-Z])(?=[!-~]{0,30}[a-z])(?=[!-~]{0,30}\d)[A-Za-z]\w{2,20}[!$%^*]\w{2,20}(?![\w/=.@-]\S)",
        # An email address that is disguised.
        r"(?ai)(?<![\w.+-])[\w.+-]{1,64}(?:(?: ?[\[(]at[\])] ?| ?艾特 ?| @ ?|@ |#)[\w-]+(?:\.|点| ?[\[(]?dot[\])]? ?)"
        r"|(?: at |@)[\w-]+(?:点|。| ?[\[(]dot[\])] ?| dot ))(?:com|org|net|edu|gov|cn|co|io)\b",
    )
]
_COUNTED = re.compile(r" (?:char|digit|letter|time|tries|attempt|bit)")
_TOKEN = re.compile(r"\d+(?:[ -]\d+)+|[\w!@#$%^&*+-]{6,}", re.ASCII)
_SHORTEST_NUMBER = 6
_SHORTEST_CODE = 3
_ID_CHECKS = "0123456789X"
_HAN = "赵钱孙李周吴郑王冯陈卫蒋沈韩杨朱秦许何吕张孔曹严华金魏陶姜山川云林江海明安宁平"


class ProseFinder(Finder):
    """A finder for what people wrote. A recording keeps to `Finder`, since its requests must be redacted as before."""

    def __init__(self, patterns: Sequence[Regex] = ()) -> None:
        super().__init__(patterns)
        self._named: set[str] = set()
        self._public: set[str] = set()

    def find(self, written: str, name: str) -> list[Found]:
        text = normalized(written)
        found = [part for part in super().find(written, name) if not self._is_public(text, part, name)]
        named = [Found(*hit.span(), "document") for shape in _SHAPES for hit in shape.finditer(text)]
        named += _named_values(text, name)
        # What was named once is found again where a tool's arguments or the reply repeat it.
        self._named.update(_unspaced(text[start:end]) for start, end, _ in named if end - start >= _SHORTEST_NUMBER)
        for token in _TOKEN.finditer(text) if self._named else ():
            if _unspaced(token[0]) in self._named:
                named.append(Found(*token.span(), "document"))
        return without_overlap([*found, *named], len(text))

    def _is_public(self, text: str, part: Found, name: str) -> bool:
        """15000000000元 and a product's number only have the form of a mobile number."""
        digits = text[part.start : part.end]
        if part.kind not in ("phone", "card") or not _unspaced(digits).isdecimal():
            return False
        if _is_quantity(text, part.start, part.end) or _ARTICLE.search(text, max(part.start - 30, 0), part.start):
            self._public.add(digits)
            return True
        # An argument that repeats it must still agree with the text.
        return text == digits and digits in self._public and not _PHONE_KEY.search(name)


def _unspaced(value: str) -> str:
    return value.replace(" ", "").replace("-", "")


def _named_values(text: str, name: str) -> Iterator[Found]:
    """`text` is in its plain form, and `name` is the key under which it lies."""
    lead = f"{name.replace('_', ' ')} " if re.search(r"(?i)(?:number|_no|号)$", name) else ""
    named = lead + text
    for label in _NAME.finditer(named):
        after = _VALUE_AFTER.match(named, label.end())
        found = _VALUE_BEFORE.search(named, max(label.start() - 60, 0), label.start())
        if not found and after and not _OTHER_THING.search(after["gap"]):
            found = after
        if not found or found.start("value") < len(lead):
            continue
        start, value = found.start("value"), found["value"].rstrip(".-")
        if value[0] == "#" and value[1].isdigit():
            start, value = start + 1, value[1:]
        if len(value) < _SHORTEST_NUMBER and _COUNTED.match(named, found.end("value")):
            continue
        length = len(value) if label.lastgroup else sum(map(str.isnumeric, value))
        shortest = _SHORTEST_CODE if label["secret"] and _unspaced(value).isnumeric() else _SHORTEST_NUMBER
        if length >= shortest and not is_placeholder(value) and not _is_quantity(named, start, start + len(value)):
            yield Found(start - len(lead), start - len(lead) + len(value), "document")


def _is_quantity(text: str, start: int, end: int) -> bool:
    """Whether this part is, or lies in, an amount, a measure, a decimal or a full date."""
    offset = max(start - 12, 0)
    for figure in read_figures(text[offset : end + 12]):
        if figure.is_in_range and figure.kind == "amount" and figure.start == start - offset:
            return True
        if figure.start <= start - offset and end - offset <= figure.end:
            is_measure = figure.unit is not None and (figure.kind == "amount" or end - start < _SHORTEST_NUMBER)
            is_decimal = figure.value is not None and figure.value != int(figure.value)
            is_full_date = figure.kind == "date" and end - start > _SHORTEST_NUMBER + 2
            return is_measure or is_decimal or is_full_date
    return False


class KeyedStandIns(StandIns):
    """Stand-ins that are keyed with a salt, have the original's form, and are the same however it is spaced.

    Two values never share one, so logs that are mined at different times can be counted together.
    """

    def __init__(self, salt: bytes, patterns: Sequence[Regex], counts: Counter[str]) -> None:
        """`counts` gets the replacements by kind."""
        super().__init__(ProseFinder(patterns))
        self._salt, self._counts = salt, counts
        self._given: set[str] = set()

    def credential(self, secret: str) -> str:
        if secret in self._given:
            return secret
        self._counts["key"] += 1
        secret = normalized(secret)
        if secret.isdecimal():
            self._given.add(self._scrambled(secret))
            return self._scrambled(secret)
        # It says what it is, so that no scanner takes it for a leak.
        prefix = "sk-" if secret.startswith("sk-") else ""
        return prefix + REDACTED + self._bytes("key", secret, 8).hex()

    def of(self, kind: str, written: str) -> str:
        if written in self._given:
            return written
        self._counts[kind] += 1
        if kind == "email":
            return f"user-{self._bytes(kind, Personal.read(kind, written).text, 6).hex()}@example.com"
        if kind in pseudonyms.KINDS:
            value = pseudonyms.plain_form(kind, written)
            stand_in = pseudonyms.keyed(kind, value, lambda part: int.from_bytes(self._bytes("person", part, 16)))
            return pseudonyms.written_as(kind, stand_in, written)
        if kind in ("pattern", "document"):
            return self._scrambled(normalized(written))
        make = {"phone": self._phone, "card": self._card, "id": self._id, "iban": self._iban}[kind]
        return laid_out(make(compact(written)), written)

    def _iban(self, iban: str) -> str:
        account = self._scrambled(iban[4:])
        return iban[:2] + iban_check(iban[:4] + account) + account

    def _phone(self, digits: str) -> str:
        """Only the tail counts, so it does not matter whether a country or area code is written."""
        tail = self._permuted(digits[-PHONE_TAIL:])
        # Few local numbers may start with 0 or 1.
        while (tail[0] in "01") != (digits[-PHONE_TAIL] in "01"):
            tail = self._permuted(tail)
        return digits[:-PHONE_TAIL] + tail

    def _card(self, digits: str) -> str:
        body = digits[:4] + self._permuted(digits[4:-1])
        return body + luhn_check(body)

    def _id(self, digits: str) -> str:
        number = int.from_bytes(self._bytes("id", digits, 16))
        born = datetime.date(1950, 1, 1) + datetime.timedelta(number % 18000)
        body = f"11010{number // 10**20 % 2 + 1}{born:%Y%m%d}{number // 10**10 % 1000:03}"
        error = _ID_CHECKS.index(digits[-1]) - _ID_CHECKS.index(id_check(digits[:-1]))
        # A mistyped number stays mistyped. X stays X and a digit a digit, since JSON may hold it as a number.
        while True:
            check = _ID_CHECKS[(_ID_CHECKS.index(id_check(body)) + error) % 11]
            if (check == "X") == (digits[-1] == "X"):
                return body + check
            body = f"{body[:-3]}{(int(body[-3:]) + 1) % 1000:03}"

    def _permuted(self, digits: str) -> str:
        """A Feistel network, so that two numbers never share a stand-in."""
        left, right = digits[: len(digits) // 2], digits[len(digits) // 2 :]
        for turn in range(8):
            shift = int.from_bytes(self._bytes(f"turn {turn}", right, 16))
            left, right = right, str((int(left) + shift) % 10 ** len(left)).zfill(len(left))
        return left + right

    def _scrambled(self, text: str) -> str:
        noise = iter(self._bytes("pattern", re.sub(r"[\W_]", "", text), len(text)))

        def other(found: re.Match[str]) -> str:
            character = found[0]
            if character.isdigit():
                alphabet = string.digits if found.start() else string.digits[1:]
            elif character.isascii():
                alphabet = string.ascii_uppercase if character.isupper() else string.ascii_lowercase
            else:
                alphabet = _HAN
            return alphabet[next(noise) % len(alphabet)]

        return re.sub(r"[^\W_]", other, text)

    def _bytes(self, purpose: str, text: str, length: int) -> bytes:
        keyed = hmac.digest(self._salt, f"{purpose}:{text}".encode(errors="replace"), "sha256")
        return hashlib.shake_256(keyed).digest(length)
