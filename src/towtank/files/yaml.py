"""The YAML reader and writer. Values are built straight from the parser's events, and keep their lines.

PyYAML's own loader is ten times slower, forgets lines, drops duplicate keys, reads 012345 as 5349, and crashes the
process on deep nesting.
"""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from towtank.core.errors import InputError, Source, notify, unknown_name
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import msg
from towtank.core.shape import LocatedDict, LocatedList
from towtank.core.values import MAX_DEPTH, clip, is_number
from towtank.files.limits import ALIASED_VALUES_FREE, ALIASED_VALUES_PER_CHARACTER, CHARACTERS_PER_VALUE
from towtank.files.syntax import MARKDOWN_FENCE, SURROGATE, duplicate_key, half_character, too_deep, unquoted

UNQUOTED_TEMPLATE = msg("yaml_template", 'a value that starts with "{{{{" is read as a mapping. Put it in quotes.')
_KEY = r"\s*(?:- +)*[\w$-]+"
_VALUE = rf"(?:{_KEY}: +|\s*(?:- +)+)"

# Each is tried on the lines that the parser points at; the first to match explains the error.
_SLIPS = {
    r" *(?:- *)?\t": msg("yaml_tab", "this line is indented with a tab. Use spaces."),
    r"\s*[\u3000\xa0]": msg(
        "yaml_wide_indent", "this line is indented with a full-width or no-break space. Use ordinary spaces."
    ),
    rf"{_KEY} *：": msg("yaml_wide_colon", 'the key is followed by a full-width colon "：". Write ":" and a space.'),
    rf"{_KEY}:[\u3000\xa0]": msg(
        "yaml_wide_space", "a full-width or no-break space follows the colon. Use an ordinary space."
    ),
    r"\s*```": MARKDOWN_FENCE,
    rf"{_KEY}:[^\s/]": msg("yaml_tight_colon", 'the colon after the key needs a space. Write ": ".'),
    rf"{_VALUE}\{{\{{": UNQUOTED_TEMPLATE,
    r"<{7}|={7}|>{7}": msg("merge_conflict", "this line is a mark left by a merge conflict. Resolve the conflict."),
    rf"{_VALUE}[@`%]": msg("yaml_reserved_start", "a value that starts with @, ` or % needs quotes. Put it in quotes."),
    rf"{_VALUE}[\[{{][^\"']*[，：]": msg(
        "yaml_wide_separator", 'inside brackets, "，" and "：" separate nothing. Write ", " and ": ".'
    ),
    rf"{_KEY}: +[^\s\"'\[{{#][^#]*:(?: |$)": msg(
        "yaml_colon_in_value", 'the value holds ": ", which starts a mapping. Put the value in quotes.'
    ),
    rf"{_VALUE}(?:\"[^\"]*\"|'[^']*'|\[[^\[\]]*\]|\{{[^{{}}]*\}}) *[^\s#:,']": msg(
        "yaml_text_after_value",
        "text follows the closing quote or bracket. Put the whole value in quotes of the other kind.",
    ),
}
# By a word in the parser's complaint.
_REMEDIES = {
    "escape": msg(
        "yaml_escape",
        "In double quotes a backslash starts an escape. Use single quotes, and write characters as they are.",
    ),
    "quoted scalar": msg("yaml_open_quote", "Close the quote."),
    "flow": msg("yaml_open_bracket", "Close the bracket, and quote any text in it that holds one of , : ? [ ] {{ }}."),
    "alias": msg("yaml_quote_start", 'Text that starts with "{mark}" needs quotes.', mark="*"),
    "anchor": msg("yaml_quote_start", 'Text that starts with "{mark}" needs quotes.', mark="&"),
    "block scalar": msg("yaml_quote_block", 'Text that starts with ">" or "|" needs quotes.'),
    "simple key": msg("yaml_lone_line", 'Write "key: value", or indent the line if it continues the one above.'),
    "": msg("yaml_check_indent", "Check the indentation and the quotes."),
}
_UNPRINTABLE = lazy_pattern("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
TagReader = Callable[[str, Any], Any]
"""Takes a tag, such as `!!binary`, and the value under it. Raises ValueError for one that it does not read."""
_STANDARD = "tag:yaml.org,2002:"
_TAGS: dict[str, Callable[[Any], bool]] = {
    "!!str": lambda value: isinstance(value, str),
    "!!int": lambda value: type(value) is int,
    "!!float": is_number,
    "!!bool": lambda value: isinstance(value, bool),
    "!!null": lambda value: value is None,
    "!!map": lambda value: isinstance(value, dict),
    "!!seq": lambda value: isinstance(value, list),
}
_TIGHT_HASH = re.compile(r" #\w")
"""It starts a comment, but may be meant as text, as in `input: order #123`."""
_ID_AFTER_HASH = lazy_pattern(r" #[A-Za-z_-]*[0-9]")
_TEXT_IN_YAML_1_1 = lazy_pattern(r"[-\d]+[eE][-+]\d+|[-.\d]+[eE]\d+")


def syntax_error(error: Any, text: str, file: str) -> InputError:
    if not hasattr(error, "problem_mark"):
        return _unreadable(text, file)
    lines = text.rstrip("\n").split("\n")
    marks = (error.problem_mark, error.context_mark or error.problem_mark)
    stopped, began = (min(mark.line + 1, len(lines)) for mark in marks)
    complaint = f"{error.problem} {error.context or ''}".strip()
    # A block's start says nothing of where it broke, but the start of a quote, bracket or key does.
    in_block = "block mapping" in complaint or "block collection" in complaint
    suspects = [stopped] if in_block or "tab" in complaint or "escape" in complaint else [began, stopped]
    if "not allowed" in complaint or in_block:
        # A key with a wrong colon is read as text, so the parser only stumbles on the next line with content.
        suspects += [n for n in range(stopped - 1, 0, -1) if lines[n - 1].strip()[:1] not in ("", "#")][:1]
    # Some builds of libyaml meet a limit of their own first, while they look ahead.
    if "nesting depth" in complaint:
        return too_deep(Source(file, suspects[0]))
    for number in suspects:
        for pattern, slip in _SLIPS.items():
            if re.match(pattern, lines[number - 1][:2000]):
                return InputError(slip, Source(file, number))
    remedy = next(remedy for word, remedy in _REMEDIES.items() if word in complaint)
    problem = msg("invalid_yaml", "this is not valid YAML: {complaint}. {remedy}", complaint=complaint, remedy=remedy)
    return InputError(problem, Source(file, suspects[0]))


def _unreadable(text: str, file: str) -> InputError:
    found = _UNPRINTABLE.search(text)
    if not found or found[0] == "\0":
        return InputError(msg("not_text", "the file is not text in a known encoding. Save it as UTF-8."), Source(file))
    point = f"{ord(found[0]):04X}"
    problem = msg("yaml_control_character", "this line holds the control character U+{point}.", point=point)
    remedy = msg("escape_character", " Remove it, or write \\u{point} in double quotes.", point=point)
    return InputError(problem + remedy, Source(file, text.count("\n", 0, found.start()) + 1))


def read_yaml(text: str, file: str, foreign_tags: TagReader | None = None) -> Any:
    """`foreign_tags` is for another program's file, and reads the tags that only that program has.

    Such a file is read as YAML 1.1 libraries read it: 1e3 is text, and the last of a repeated key counts.
    """
    try:
        return _Builder(text, file, foreign_tags).document()
    except yaml.YAMLError as error:
        raise syntax_error(error, text, file) from None


class _Builder:
    """Builds the value of one text from its events."""

    def __init__(self, text: str, file: str, foreign_tags: TagReader | None) -> None:
        self.file = file
        self.foreign_tags = foreign_tags
        self.next: Callable[[], Any] = Parser(text).get_event
        self.anchors: dict[str, Any] = {}
        self.extents: dict[int, tuple[int, int, Any]] = {}
        self.allowance = ALIASED_VALUES_FREE + ALIASED_VALUES_PER_CHARACTER * len(text)
        # Looking for one character is many times faster than the search.
        has_tight_hash = "#" in text and _TIGHT_HASH.search(text)
        self.lines_to_watch = text.split("\n") if has_tight_hash and not foreign_tags else []

    def document(self) -> Any:
        found = None
        while (event := self.next()) is not None:
            value = self.value(self.next(), 0) if type(event) is yaml.DocumentStartEvent else None
            if found is None:
                found = value
            elif value is not None:
                problem = msg("yaml_second_document", '"---" starts a second document. Give it a file of its own.')
                raise InputError(problem, self.at(event))
        return found

    def at(self, event: Any) -> Source:
        return Source(self.file, event.start_mark.line + 1)

    def value(self, event: Any, depth: int) -> Any:
        """Of the node that this event begins, which lies inside `depth` lists and mappings."""
        return _READERS[type(event)](self, event, depth)

    def scalar(self, event: Any, _depth: int) -> Any:
        value = event.value
        if event.style:
            if not value.isascii() and SURROGATE.search(value):
                raise half_character(self.at(event))
        elif not (self.foreign_tags and _TEXT_IN_YAML_1_1.fullmatch(value)):
            value = unquoted(value)
            if self.lines_to_watch:
                self.note_cut_text(event, value)
        return self.marked(event, value) if event.tag or event.anchor else value

    def marked(self, event: Any, value: Any) -> Any:
        """Applies a node's tag, and notes its anchor."""
        if event.tag:
            value = self.tagged(event, value)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def note_cut_text(self, scalar: Any, value: Any) -> None:
        """An id after words is far more often text than a comment, and a check that lost it would still pass."""
        end = scalar.end_mark
        rest = "".join(self.lines_to_watch[end.line : end.line + 1])[end.column :]
        if _TIGHT_HASH.match(rest):
            cut = msg("yaml_text_cut", '"{text}" is read as a comment.', text=clip(rest.strip(), 40))
            remedy = msg(
                "quote_or_space_hash",
                ' If it is part of the text, put the text in quotes; if not, put a space after the "#".',
            )
            if _ID_AFTER_HASH.match(rest) and (isinstance(value, str) or not scalar.value):
                raise InputError(cut + remedy, Source(self.file, end.line + 1))
            notify(cut + remedy, Source(self.file, end.line + 1))

    def sequence(self, start: Any, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise too_deep(self.at(start))
        items = LocatedList()
        items.lines = lines = []
        read = self.next
        while type(event := read()) is not SequenceEndEvent:
            lines.append(event.start_mark.line + 1)
            items.append(_READERS[type(event)](self, event, depth + 1))
        return self.marked(start, items) if start.tag or start.anchor else items

    def mapping(self, start: Any, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise too_deep(self.at(start))
        mapping = LocatedDict()
        mapping.lines = lines = []
        merges: tuple[tuple[Any, Source], ...] = ()
        read = self.next
        while type(event := read()) is not MappingEndEvent:
            if type(event) is not ScalarEvent or event.tag or event.anchor:
                key = self.unusual_key(event, depth + 1)
            elif event.value == "<<" and not event.style:
                merges += ((self.value(read(), depth + 1), self.at(event)),)
                continue
            else:
                key = sys.intern(event.value)
            if key not in mapping:
                lines.append(event.start_mark.line + 1)
            elif not self.foreign_tags:
                raise duplicate_key(mapping, key, self.at(event))
            event = read()
            mapping[key] = _READERS[type(event)](self, event, depth + 1)
        for merged, source in merges:
            _merge(mapping, merged, source)
        return self.marked(start, mapping) if start.tag or start.anchor else mapping

    def unusual_key(self, event: Any, depth: int) -> str:
        if type(event) in (ScalarEvent, AliasEvent):
            key = getattr(event, "value", self.value(event, depth))
            if isinstance(key, str):
                return key
        if type(event) is MappingStartEvent:
            raise InputError(UNQUOTED_TEMPLATE, self.at(event))
        raise InputError(msg("yaml_key_not_text", "a key must be text. Put it in quotes."), self.at(event))

    def tagged(self, event: Any, value: Any) -> Any:
        tag = event.tag.replace(_STANDARD, "!!")
        if tag not in _TAGS:
            if self.foreign_tags:
                with contextlib.suppress(ValueError):
                    return self.foreign_tags(tag, getattr(event, "value", value))
            problem = msg("yaml_unknown_tag", 'unknown tag "{tag}".', tag=tag)
            remedy = msg("remove_or_quote_tag", ' Remove it; or, if the text starts with "!", put it in quotes.')
            raise InputError(problem + remedy, self.at(event))
        if type(event) is ScalarEvent:
            value = event.value if tag == "!!str" else unquoted(event.value)
        if not _TAGS[tag](value):
            problem = msg("yaml_tag_mismatch", 'the value does not fit its tag "{tag}". Remove the tag.', tag=tag)
            raise InputError(problem, self.at(event))
        return value

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            problem = unknown_name(msg("noun_anchor", "anchor"), event.anchor, self.anchors)
            remedy = msg(
                "anchor_comes_first",
                ' An alias comes after the whole of its anchor, and text that starts with "*" needs quotes.',
            )
            raise InputError(problem + remedy, self.at(event))
        value = self.anchors[event.anchor]
        size, height = self.extent(value)
        self.allowance -= size
        if self.allowance < 0:
            problem = msg("yaml_aliases_expand", "aliases expand to far more values than the file holds.")
            raise InputError(problem + msg("use_fewer_aliases", " Use fewer aliases within aliases."), self.at(event))
        if depth + height > MAX_DEPTH:
            raise too_deep(self.at(event))
        return value

    def extent(self, value: Any) -> tuple[int, int]:
        """How many values this expands to, and how deep they go."""
        if not isinstance(value, dict | list):
            return 1 + (len(value) // CHARACTERS_PER_VALUE if isinstance(value, str | bytes) else 0), 0
        if id(value) not in self.extents:
            inner = [self.extent(item) for item in (value.values() if isinstance(value, dict) else value)]
            size, height = sum(size for size, _ in inner), max((height for _, height in inner), default=0)
            size += sum(map(len, value)) // CHARACTERS_PER_VALUE if isinstance(value, dict) else 0
            # The value is held so that its id cannot pass to another.
            self.extents[id(value)] = size + 1, height + 1, value
        return self.extents[id(value)][:2]


_READERS: dict[type, Callable[[_Builder, Any, int], Any]] = {
    ScalarEvent: _Builder.scalar,
    SequenceStartEvent: _Builder.sequence,
    MappingStartEvent: _Builder.mapping,
    AliasEvent: _Builder.alias,
}


def _merge(mapping: LocatedDict, merged: Any, source: Source) -> None:
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, LocatedDict):
            problem = msg("yaml_bad_merge", '"<<" merges a mapping or a list of mappings. Write it like <<: *defaults.')
            raise InputError(problem, source)
        for (key, value), line in zip(other.items(), other.lines, strict=True):
            if key not in mapping:
                mapping[key] = value
                mapping.lines.append(line)


def write_yaml(data: Any) -> str:
    """JSON values as YAML that reads back the same, here and in other tools."""
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)


def write_flow(data: Any) -> str:
    """As `write_yaml`, on one line that may stand inside brackets."""
    text = yaml.dump([data], Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30, default_flow_style=True)
    return text.strip()[1:-1]


class _Dumper(yaml.SafeDumper):
    """The emitter in Python, with indented lists. The one in C is faster, but writes emoji as escapes."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    text.encode()  # Refuses half characters, which could be written as escapes but never read back.
    style = None
    if re.search("[\x85\u2028\u2029]", text) or not isinstance(unquoted(text), str):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
