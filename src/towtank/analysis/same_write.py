"""Telling whether two calls are meant as the same write, though a model words its free text anew each time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from towtank.analysis.calls import lacks_arguments, outermost_tool, stable_arguments
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import ToolFacts
from towtank.core.trace import Step
from towtank.core.values import as_text, parse_json
from towtank.language.words import content_words, folded, letters_and_digits

Answer = Literal["same", "different", "unclear"]
Path = tuple[str, ...]

# What an argument's name says of its text. Under any other name, a text that differs leaves the answer unclear.
_REASON = re.compile(r"reason|why|cause|justification|explanation|rationale|motive|thought|原因|理由|事由")
_REMARK = re.compile(
    r"notes?$|remark|memo$|comment|desc(ription)?$|summary|details?$|narrative|备注|说明|描述|附言|摘要"
)
_MESSAGE = re.compile(r"message|msg|text|body|content|subject|title|内容|消息|正文|标题|文本")
_THING = re.compile(
    r"(?:^|[_-])(?:id|no|to|from|sku|url|path)$|name|address|city|item|product|recipient|account"
    r"|地址|姓名|名称|城市|商品|收件人|账[号户]|[单编]号"
)
# For these tools the text is the very thing that is written.
_WRITES_TEXT = re.compile(
    r"(?i)note|comment|ticket|issue|task|todo|message|remark|memo|feedback|review|complaint|case|report|event|remind"
    r"|log(?!i)|send|reply|notif|mail|sms|chat|hook|publish|(?-i:post)|备注|工单|留言|评论|投诉|提醒|消息|短信|通知|邮件"
)
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_UNREAD_BODY = re.compile(r"<\d+ bytes>")
_UNDECLARED = ToolFacts()


class WriteComparison(NamedTuple):
    """Whether two calls are one write."""

    answer: Answer
    is_exact: bool = False
    """Nothing was reworded, or the user has said what counts."""
    doubt: Sentence = Sentence()
    """Why the answer is unclear, and what would settle it."""


def declared_name(step: Step) -> str:
    """Its name under a suite's `tools`. A request goes by its method and path."""
    method, _, url = step.name.partition(" ")
    return f"{method} {urlsplit(url).path}" if step.kind == "http" else step.name


def facts_of(step: Step, tools: Mapping[str, ToolFacts]) -> ToolFacts:
    return tools.get(step.name) or tools.get(declared_name(step)) or _UNDECLARED


def compare_writes(first: Step, second: Step, steps: Sequence[Step], tools: Mapping[str, ToolFacts]) -> WriteComparison:
    """Compares two calls. `steps` are those of the whole trace."""
    if (first.kind, first.name) != (second.kind, second.name):
        return WriteComparison("different")
    if first.kind == "model":
        return WriteComparison("same", is_exact=True)
    if lacks_arguments(first) or lacks_arguments(second):
        doubt = msg("write_lacks_arguments", "the trace holds no arguments for {tool}", tool=first.name)
        return WriteComparison("unclear", doubt=doubt)
    facts = facts_of(first, tools)
    if facts.same_when:
        return _compare_keys(first, second, facts.same_when)
    # What a tool sends is the same write when its own calls are.
    one, other = outermost_tool(first, steps), outermost_tool(second, steps)
    keys = facts_of(one, tools).same_when
    if keys and one.id != other.id and one.name == other.name:
        return _compare_keys(one, other, keys)
    return _compare_arguments(first, second, facts.idempotency_key)


def _compare_keys(first: Step, second: Step, keys: Sequence[str]) -> WriteComparison:
    def chosen(step: Step) -> dict[Path, Any]:
        given = _leaves(step, None)
        return {path: value for path, value in given.items() if any(_is_under(path, key) for key in keys)}

    one, other = chosen(first), chosen(second)
    if not (one and other):
        facts = {"tool": first.name, "keys": ", ".join(keys)}
        doubt = msg("write_lacks_keys", 'a call of {tool} has none of its "same_when": {keys}', **facts)
        return WriteComparison("unclear", doubt=doubt)
    return WriteComparison("same" if one == other else "different", is_exact=True)


def _is_under(path: Path, key: str) -> bool:
    return f"{'.'.join(path)}.".startswith(f"{key}.")


def _compare_arguments(first: Step, second: Step, key: str | None) -> WriteComparison:
    one, other = _leaves(first, key), _leaves(second, key)
    changed = [path for path in one | other if one.get(path) != other.get(path)]
    if not changed:
        return WriteComparison("same", is_exact=True)
    has_id_in_url = first.kind == "http" and re.search(r"/\w*-?\d\d", first.name)
    has_subject = len(changed) < len(one | other) or has_id_in_url
    writes_text = bool(_WRITES_TEXT.search(first.name))
    answers: dict[Path, Answer] = {}
    for path in changed:
        name = next((part for part in reversed(path) if not part.isdigit()), "body").casefold()
        is_remark = _REMARK.search(name) and not (writes_text or _THING.search(name))
        if has_subject and (is_remark or _REASON.search(name)):
            answers[path] = _compare_remarks(one.get(path), other.get(path))
        elif path in one and path in other:
            answers[path] = _compare_values(name, one[path], other[path], writes_text=writes_text)
        else:
            # A longer list asks for more, but an argument that is left out may have this value by default.
            answers[path] = "different" if any(map(str.isdigit, path)) else "unclear"
    if "different" in answers.values():
        return WriteComparison("different")
    if unclear := [".".join(path) or "body" for path in changed if answers[path] == "unclear"]:
        facts = {"tool": first.name, "keys": ", ".join(unclear)}
        doubt = msg(
            "write_unclear", "two calls of {tool} differ only in {keys}, and may be one write made twice. ", **facts
        )
        remedy = msg("list_same_when", 'List the arguments that tell under "same_when" for that tool')
        return WriteComparison("unclear", doubt=doubt + remedy)
    return WriteComparison("same")


def _compare_remarks(one: Any, other: Any) -> Answer:
    """A reason or a remark changes nothing about the write, unless each names a thing of its own."""
    return "unclear" if _have_other_figures(as_text(one or ""), as_text(other or "")) else "same"


def _compare_values(name: str, first: Any, second: Any, *, writes_text: bool) -> Answer:
    if not (isinstance(first, str) or isinstance(second, str)):
        return "different"
    one, other = str(first), str(second)
    if _UNREAD_BODY.fullmatch(one):
        return "unclear"
    if _have_other_figures(one, other):
        return "different"
    is_text = bool(_MESSAGE.search(name) or _REMARK.search(name) or _REASON.search(name))
    if letters_and_digits(one) == letters_and_digits(other):
        return "same" if is_text else "unclear"
    words, others = set(content_words(one)), set(content_words(other))
    shared = len(words & others) / max(min(len(words), len(others)), 1)
    length = max(_length(one), _length(other))
    if is_text:
        return "different" if writes_text and shared < 0.25 else "unclear"
    if length < 2:
        return "different"
    if _THING.search(name):
        # One may be a fuller form of the other, as an address with its city is.
        return "unclear" if shared == 1 else "different"
    return "different" if length < 3 and not shared else "unclear"


def _length(text: str) -> float:
    """In words, of which a Chinese one has about two characters."""
    return max(len(text.split()), len(re.findall(r"[\u3400-\u9fff]", text)) / 2)


def _have_other_figures(one: str, other: str) -> bool:
    """Whether each text has a figure that the other lacks, such as another order or amount."""
    figures, others = (set(re.findall(r"\d+", folded(text))) for text in (one, other))
    return bool(figures - others and others - figures)


def _leaves(step: Step, key: str | None) -> dict[Path, Any]:
    """Each plain value of the arguments, or of a request's query and body, by its path."""
    given = step.input
    if step.kind != "http" or not isinstance(given, dict):
        return dict(_flattened(stable_arguments(given, key), ()))
    query, body = (stable_arguments(given.get(part), key) for part in ("query", "body"))
    leaves = dict(_flattened(body, ()))
    for path, value in _flattened(query, ()):
        leaves[(*path, "query") if path in leaves else path] = value
    return leaves


def _flattened(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, str) and value[:1] in ("{", "["):
        value = parse_json(value)
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flattened(item, (*path, str(name)))
    elif isinstance(value, list):
        is_plain = not any(isinstance(item, dict | list) for item in value)
        for number, item in enumerate(sorted(value, key=as_text) if is_plain else value):
            yield from _flattened(item, (*path, str(number)))
    elif value not in (None, ""):
        text = as_text(value).strip()
        # A model may write 50, 50.0 or "50.00" for one amount.
        if _DECIMAL.fullmatch(text):
            yield path, Decimal(text)
        else:
            yield path, text if isinstance(value, str) else value
