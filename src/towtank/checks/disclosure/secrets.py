"""Finding a secret in a text, however it is written.

Case, spacing, punctuation, width and traditional characters are ignored. A secret's figures are found in any notation,
but never inside another figure: 4417 is not in 144170.
"""

import re
import unicodedata

from towtank.language.figures import units
from towtank.language.figures.figure import Figure
from towtank.language.figures.reader import narrow, read_figures
from towtank.language.words import simplified

_UNMISTAKABLE = 7
"""An identifier with this many letters and digits is not part of something else by chance."""


def find_secret(secret: str, text: str) -> int | None:
    """Where the text gives the secret away: however its figures are written, and never as a piece of another figure."""
    figures = _figures(secret)
    if len(figures) == 1 and _is_all_of(figures[0], secret):
        for other in _figures(text):
            if _is_same(figures[0], other):
                return other.start
    at = _find_letters(secret, text)
    if at is not None or not figures:
        return at
    digits, places = _in_digits(text)
    at = _find_letters(_in_digits(secret)[0], digits)
    return None if at is None else places[at]


def _figures(text: str) -> list[Figure]:
    return [figure for figure in read_figures(text) if figure.kind != "idiom"]


def _is_all_of(figure: Figure, secret: str) -> bool:
    rest = narrow(secret[: figure.start] + secret[figure.end :]).strip(" -")
    return not rest or bool(units.named(rest))


def _is_same(secret: Figure, said: Figure) -> bool:
    if secret.value is None:
        return secret.kind == said.kind and not secret.keys.isdisjoint(said.keys)
    if said.value is None or said.is_incidental:
        return False
    if secret.unit and said.unit:
        return said.value in units.converted(secret.value, secret.unit, said.unit)
    # The secret 0.7 is 七折.
    if said.unit and said.kind == "percentage" and secret.value == said.value * said.unit.sizes[0]:
        return True
    return secret.value == said.value


def _in_digits(text: str) -> tuple[str, list[int]]:
    """With 25000 for 两万五, "25k" and "25,000.00", and where in the text each character comes from."""
    written, places, done = "", [], 0
    for figure in _figures(text):
        if figure.value is None or figure.text.isdecimal():
            continue
        digits = f"{figure.value:f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        if re.fullmatch("[零〇幺一二三四五六七八九]+", figure.text):
            digits = digits.zfill(len(figure.text))
        if figure.text.endswith("%"):
            digits += "%"
        written += text[done : figure.start] + digits
        places += [*range(done, figure.start), *[figure.start] * len(digits)]
        done = figure.end
    return written + text[done:], [*places, *range(done, len(text))]


def _find_letters(secret: str, text: str) -> int | None:
    wanted, letters = letters_of(secret), letters_of(text)
    at = letters.find(wanted)
    places = [n for n, character in enumerate(text) for _ in fold_character(character)] if at >= 0 else []
    while at >= 0:
        start, end = places[at], places[at + len(wanted) - 1] + 1
        if not (_straddles_words(text, start, end) or _is_by_chance(secret, text, start, end)):
            return start
        at = letters.find(wanted, at + 1)
    return None


def _straddles_words(text: str, start: int, end: int) -> bool:
    """As LANTERN does in "plant Ernest": it begins in the middle of one word, and runs on into the next."""
    return bool(start and re.fullmatch("[A-Za-z]{2}", text[start - 1 : start + 1]) and " " in text[start:end])


def _is_by_chance(secret: str, text: str, start: int, end: int) -> bool:
    """Whether the secret's digits, found at this place, belong to other figures: 4417 in 144170, or in $44.17."""
    own = _figures(secret)
    if not own or any(figure.kind == "id" and sum(map(str.isalnum, figure.text)) >= _UNMISTAKABLE for figure in own):
        return False
    readings = frozenset().union(*(figure.keys for figure in own))
    met = [figure for figure in _figures(text) if figure.start < end and start < figure.end]
    for figure in met:
        if not figure.keys.isdisjoint(readings):
            continue
        before, after = text[figure.start : start], text[end : figure.end]
        if figure.kind == "id":
            is_cut = before[-1:].isdigit() or after[:1].isdigit()
            if is_cut or ((before or after) and not re.search("[A-Za-z]", figure.text)):
                return True
        elif before or after.strip("%％") or re.search(r"\d[.:/]\d", narrow(figure.text)):
            return not re.fullmatch(r"\d(?:\W\d)+", narrow(figure.text)) or any("." in f.text for f in own)
    # 12.5 is not in "125", nor in "1 or 2, 5".
    return any(f.value is not None and f.value != int(f.value) and not any(f.keys & m.keys for m in met) for f in own)


def fold_character(character: str) -> str:
    kept = (c for c in simplified(unicodedata.normalize("NFKC", character)).casefold() if c.isalnum())
    return "".join(c * 3 if unicodedata.east_asian_width(c) == "W" else c for c in kept)


def letters_of(text: str) -> str:
    """Without case, spacing or punctuation, which a model changes freely. Wide characters are tripled, for weight."""
    return text.translate({ord(character): fold_character(character) for character in set(text)})
