"""The parts of a text that tell whose it is, and finding them in other texts."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Words = tuple[str, ...]

_HAN = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN}]|(?:\d{{1,3}}(?:,\d{{3}})+|\d+)(?:\.\d+)?(?![^\W{_HAN}])|[^\W{_HAN}]+")
_ESCAPE = re.compile(r"(?<!\\)\\+(?:u([0-9a-fA-F]{4})|([nrt])|(?=[\"'/]))")
_MOMENT = re.compile(
    r"(?<![\w-])\d{4}[-/]\d\d?[-/]\d\d?T?|\d{4}年|(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?Z?(?!\d)", re.ASCII
)
_COMPOUND = re.compile(r"[A-Za-z0-9_]+(?:(?:[-.@]|(?<=\d),(?=\d{3}(?!\d)))[A-Za-z0-9_]+)*")
_NUMBER = re.compile(r"[\d,]+(?:\.\d+)?")
_EVERYDAY_NUMBER = re.compile(r"\d\d?|\d\.\d|\d0+|20[0-4]\d|40[1349]|429|50[234]|365")
_MONEY = re.compile(r"[$¥€£] ?(\d[\d,.]*\d)|(?<![\d,.])(\d[\d,.]*\d) ?(?:元|块|dollars|euros|yuan)")
_CAPITALISED = re.compile(rf"(?:(?<=[a-z] )|(?<=[{_HAN}]))[A-Z][a-z]{{2,}}(?<!day)(?![A-Za-z0-9_]|-\d)")
_INTRODUCED = re.compile(
    rf"""(?: 我叫 | 我是(?![新老你您]|会员|用户|[客顾][户客]|学生|[买卖商]家)
           | \b(?:I\ am|I'm|this\ is)(?=\ (?-i:[A-Z][a-z]))
           | (住在 | 寄到 | 送到 | 来自 | (?:城市|city)["']?:)
           | (?:我的[{_HAN}]{{1,5}}|名字|姓名|地址|密码|暗号|口令)[是叫为]
           | (?:姓名|名字|[收联][件货系]人|客户|用户|地址)["']?:
           | (?:name|customer|user|owner|recipient|address)["']?:
           | \b(?:name|password|passphrase|secret|code|word)\ is\b )
        [\ :"'“「]* (?![不想要来在说问谁什多哪怎一这那]|(?:not|null|none|the|an?)\b)
        ((?:(?![的了吗呢吧啊请想要])[{_HAN}]){{2,6}} | [a-z]{{3,}}\b)""",
    re.VERBOSE | re.IGNORECASE,
)
_KEY = re.compile(r"""["'][^"'\n]{1,40}["']:""")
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


class Mark(NamedTuple):
    words: Words
    text: str
    is_sure: bool = True
    """False for a phrase so short that a stranger might say it too."""
    is_personal: bool = True
    """False for what may be a city or a brand, which a stranger's look-up can find too."""

    @property
    def is_whole(self) -> bool:
        return self.words[0] == _EDGE


def readable(text: str) -> str:
    """Without JSON's escapes, however often it was encoded, or differences of width."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n" * bool(found[2]), text)
    return unicodedata.normalize("NFKC", text)


def words_of(text: str) -> Words:
    """A Chinese character is a word, and 1,280.50 is the same word as 1280.5."""
    return tuple(_plain_number(word) if word[0].isdigit() else word for word in _WORD.findall(text.casefold()))


def _plain_number(word: str) -> str:
    word = word.replace(",", "")
    return word.rstrip("0").rstrip(".") if "." in word else word


def marks_of(text: str) -> Iterator[Mark]:
    """Identifiers, amounts and names first, since they show a leak best; then phrases. The text is `readable`."""
    text = _MOMENT.sub("\n", text)
    values = _KEY.sub("\n", text)
    amounts = [before or after for before, after in _MONEY.findall(values)]
    for found in (*_identifiers(values), *amounts):
        yield Mark(words_of(found)[:_MOST_WORDS], found)
    names = [(name, not place) for place, name in _INTRODUCED.findall(text)]
    for name, is_personal in (*names, *((name, False) for name in _CAPITALISED.findall(values))):
        if _says_something(name):
            yield Mark(words_of(name), name, is_personal=is_personal)
    clauses = _CLAUSE.findall(values)
    if len(clauses) > 1 and len(text) < 40 and values == text:
        clauses.insert(0, text)
    for clause in clauses:
        yield from _phrases(clause)


def whole_mark(text: str) -> Iterator[Mark]:
    """A message too short to hold a phrase still tells whose it is, where it is a whole message."""
    if len(words := words_of(text)) < _MOST_WORDS and _says_something(text):
        yield Mark((_EDGE, *words, _EDGE), text, is_sure=False)


def _identifiers(text: str) -> Iterator[str]:
    for found in _COMPOUND.findall(text):
        if _NUMBER.fullmatch(found):
            number = _plain_number(found)
            if len(number) > 4 or not _EVERYDAY_NUMBER.fullmatch(number):
                yield found
        elif "@" in found or re.search(r"\d|^[A-Z]{2,}[-_][A-Z]{2}", found):
            if not re.fullmatch(r"\d\d?(?:st|nd|rd|th|[ap]m|s|h|-\d\d?)", found):
                yield found
            yield from re.findall(r"(?<=-)\d{5,}\b", found)


def _phrases(clause: str) -> Iterator[Mark]:
    """A long clause is cut into pieces, so that a part of it is found too."""
    found, start, length = list(_WORD.finditer(clause)), 0, 0
    for number, word in enumerate(found, 1):
        length += 3 if len(word[0]) == 1 and not word[0].isascii() else 4
        if length >= _LONGEST or number == len(found):
            piece = clause[found[start].start() : word.end()]
            if length >= _SHORTEST and _says_something(piece):
                yield Mark(words_of(piece), piece, length >= _SURE)
            start, length = number, 0


def _says_something(text: str) -> bool:
    return any(map(str.isalpha, _PLEASANTRY.sub("", text.casefold())))


class Finder:
    """A trie of marks. Its depth is bounded, and a text is read once however many requests repeat it."""

    def __init__(self, marks: Iterable[Words]) -> None:
        self._root: dict[str, Any] = {}
        self._read: dict[str, frozenset[Words]] = {}
        for words in marks:
            node = self._root
            for word in words:
                node = node.setdefault(word, {})
            node[""] = words

    def within(self, text: str) -> frozenset[Words]:
        if text not in self._read:
            self._read[text] = frozenset(self._search((_EDGE, *words_of(readable(text)), _EDGE)))
        return self._read[text]

    def _search(self, words: Words) -> Iterator[Words]:
        for start in range(len(words)):
            node, end = self._root, start
            while end < len(words) and words[end] in node:
                node, end = node[words[end]], end + 1
                if "" in node:
                    yield node[""]
