"""Finding words in Chinese and English text. Traditional characters are read as simplified ones."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable

# OpenCC converts these only within a word, or to a form that the mainland seldom writes in their place.
_VARIANTS = {"著": "着", "妳": "你", "覆": "复", "帳": "账", "帐": "账", "囉": "喽"}
_FUNCTION_WORDS = frozenset(
    """a an the i me my we us our you your he him his she her it its they them their this that these those there here
    am is are was were be been being do does did have has had will would shall should can could may might must
    s t d m ll re ve of to in on at by for from with as into about and or but if so than then also just very please
    hi hello dear thanks thank 的 地 得 了 着 过 是 在 和 与 及 或 把 被 就 都 也 还 已 经 将 会
    这 那 个 之 其 而 且 并 为 于 请 我 你 您 他 她 它 们 吗 呢 吧 啊 呀 哦 好 谢""".split()  # noqa: SIM905
)
_SORTS = ("[a-zà-ɏ]", "[0-9]")
# Compiled on first use, since its ranges are slow to compile and every run imports this module.
_TOKEN = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+"


def simplified(text: str) -> str:
    """Each character stays in its place."""
    chinese = (character for character in set(text) if "\u3400" <= character <= "\u9fff")
    return text.translate({ord(character): _simplified(character) for character in chinese})


@functools.cache
def _simplified(character: str) -> str:
    return _VARIANTS.get(character) or _converter()(character)[0]


@functools.cache
def _converter() -> Callable[[str], str]:
    import opencc

    convert: Callable[[str], str] = opencc.OpenCC("t2s").convert
    return convert


def folded(text: str) -> str:
    """Without differences of case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@functools.lru_cache(maxsize=4096)
def word_pattern(word: str) -> re.Pattern[str]:
    """For folded text. "mi" is not in "milk", nor "15" in "150", but "nike" is in "买nike鞋" and "nike90"."""
    word = folded(word)
    before = "".join(f"(?<!{sort})" for sort in _SORTS if re.match(sort, word[:1]))
    after = "".join(f"(?!{sort})" for sort in _SORTS if re.match(sort, word[-1:]))
    return re.compile(before + re.escape(word) + after)


def mentioned(words: Iterable[object], text: str) -> list[str]:
    """The words that the text holds, as they are listed and in the text's order."""
    within = folded(text)
    hits = {str(word): word_pattern(str(word)).search(within) for word in words}
    places = {word: hit.start() for word, hit in hits.items() if hit}
    return sorted(places, key=places.__getitem__)


def stem(word: str) -> str:
    """A rough common form of a folded English word: "ships", "shipped" and "shipping" all give "ship"."""
    if len(word) < 4 or not word.isalpha():
        return word
    word = re.sub(r"(?<=\w{3})(?:ing|ied|ies|ed|(?<!s)s|ly)$", "", word)
    return re.sub(r"(?<=\w{3})[ey]$|(?<=(\w))\1$", "", word)


def content_words(text: str) -> list[str]:
    """The stems of the words that carry a text's meaning, in order. A Chinese character is a word."""
    return [stem(word) for word in re.findall(_TOKEN, simplified(folded(text))) if word not in _FUNCTION_WORDS]


def letters_and_digits(text: str) -> str:
    """Without differences of case, width, spacing or punctuation: `Order-ID` and `order_id` both give "orderid"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def words_of_name(name: str) -> str:
    """`cancelOrder` and `cancel_order` both give "cancel order"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
