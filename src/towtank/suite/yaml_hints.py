"""Turns the YAML parser's complaints into the slip that a person made, and its remedy."""

import re
import warnings
from typing import Any

from towtank.core.errors import InputError, Notice, Source
from towtank.core.values import clip
from towtank.suite.syntax import TIGHT_HASH

_TEMPLATE = 'a value that starts with "{{" is read as a mapping. Put it in quotes.'
_KEY = r"\s*(?:- +)*[\w$-]+"
_VALUE = rf"(?:{_KEY}: +|\s*(?:- +)+)"

# Each is tried on the lines that the parser points at; the first to match explains the error.
_SLIPS = (
    (r" *(?:- *)?\t", "this line is indented with a tab. Use spaces."),
    (r"\s*[\u3000\xa0]", "this line is indented with a full-width or no-break space. Use ordinary spaces."),
    (rf"{_KEY} *：", 'the key is followed by a full-width colon "：". Write ":" and a space.'),
    (rf"{_KEY}:[\u3000\xa0]", "a full-width or no-break space follows the colon. Use an ordinary space."),
    (r"\s*```", "this line is a Markdown fence. Remove it."),
    (rf"{_KEY}:[^\s/]", 'the colon after the key needs a space. Write ": ".'),
    (rf"{_VALUE}\{{\{{", _TEMPLATE),
    (r"(?:<{7}|={7}|>{7})", "this line is a mark left by a merge conflict. Resolve the conflict."),
    (rf"{_VALUE}[@`%]", "a value that starts with @, ` or % needs quotes. Put it in quotes."),
    (rf"{_VALUE}[\[{{][^\"']*[，：]", 'inside brackets, "，" and "：" separate nothing. Write ", " and ": ".'),
    (rf"{_KEY}: +[^\s\"'\[{{#][^#]*:(?: |$)", 'the value holds ": ", which starts a mapping. Put the value in quotes.'),
    (
        rf"{_VALUE}(?:\"[^\"]*\"|'[^']*'|\[[^\[\]]*\]|\{{[^{{}}]*\}}) *[^\s#:,']",
        "text follows the closing quote or bracket. Put the whole value in quotes of the other kind.",
    ),
)
_REMEDIES = (
    ("escape", "In double quotes a backslash starts an escape. Use single quotes, and write characters as they are."),
    ("quoted scalar", "Close the quote."),
    ("flow", "Close the bracket, and quote any text in it that holds one of , : ? [ ] { }."),
    ("alias", 'Text that starts with "*" needs quotes.'),
    ("anchor", 'Text that starts with "&" needs quotes.'),
    ("block scalar", 'Text that starts with ">" or "|" needs quotes.'),
    ("simple key", 'Write "key: value", or indent the line if it continues the one above.'),
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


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
    for number in suspects:
        for pattern, message in _SLIPS:
            if re.match(pattern, lines[number - 1][:2000]):
                return InputError(message, Source(file, number))
    remedy = next((remedy for word, remedy in _REMEDIES if word in complaint), "Check the indentation and the quotes.")
    return InputError(f"this is not valid YAML: {complaint}. {remedy}", Source(file, suspects[0]))


def _unreadable(text: str, file: str) -> InputError:
    found = _UNPRINTABLE.search(text)
    if not found or found[0] == "\0":
        return InputError("the file is not text in a known encoding. Save it as UTF-8.", Source(file))
    code = f"{ord(found[0]):04X}"
    message = f"this line holds the control character U+{code}. Remove it, or write \\u{code} in double quotes."
    return InputError(message, Source(file, text.count("\n", 0, found.start()) + 1))


def key_is_not_text(source: Source, *, is_mapping: bool) -> InputError:
    return InputError(_TEMPLATE if is_mapping else "a key must be text. Put it in quotes.", source)


def lines_with_tight_hash(text: str) -> dict[int, str]:
    """By their number from 0."""
    if not TIGHT_HASH.search(text):
        return {}
    return {number: line for number, line in enumerate(text.split("\n")) if TIGHT_HASH.search(line)}


def note_cut_text(scalar: Any, lines: dict[int, str], file: str) -> None:
    end = scalar.end_mark
    rest = lines.get(end.line, "")[end.column :]
    if TIGHT_HASH.match(rest):
        message = (
            f'{file}:{end.line + 1}: "{clip(rest.strip(), 40)}" is read as a comment. '
            'If it is part of the text, put the text in quotes; if not, put a space after the "#".'
        )
        warnings.warn(message, Notice, stacklevel=2)
