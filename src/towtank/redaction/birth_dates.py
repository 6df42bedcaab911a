"""Full dates in a text, as a birth date may be written, and the same date written anew as another day."""

import re
from contextlib import suppress
from datetime import date

from towtank.core.lazy_pattern import lazy_pattern

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MONTH = "(?P<month>" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + "|Sept)"
_YEAR, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<day>\d\d?)(?P<ordinal>st|nd|rd|th)?"
_FORMS = [
    lazy_pattern(rf"(?ai)(?<![\da-z]){form}(?!\d)")
    for form in (
        rf"{_YEAR}(?:[-/.]| ?年 ?)(?P<month>\d\d?)(?:[-/.]| ?月 ?)(?P<day>\d\d?)",
        rf"(?<![^(]){_YEAR}, (?P<month>\d\d?), (?P<day>\d\d?)",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{_YEAR}",
        rf"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_YEAR}",
        rf"{_MONTH}\.? {_DAY},? {_YEAR}",
        rf"{_DAY}(?: of |[ -]){_MONTH}[.,]?[ -]{_YEAR}",
    )
]
_WITHOUT_YEAR = [
    lazy_pattern(rf"(?ai)(?<![\da-z/年-]){form}(?![\da-z/-]|,? \d{{4}})")
    for form in (
        rf"{_MONTH}\.? {_DAY}",
        rf"{_DAY}(?: of)? {_MONTH}",
        r"(?P<month>\d\d?)(?: ?月 ?|[-/](?=\d\d))(?P<day>\d\d?)",
    )
]


def dates_in(text: str) -> list[tuple[int, int, str]]:
    """Each one's start, end and ISO form. One such as 04/05/1990 is listed both ways, with the month first."""
    found = []
    for form in _FORMS:
        for match in form.finditer(text):
            if day := _day_of(match, match["year"]):
                found.append((match.start(), match.end(), day))
    return found


def has_birthday(birth: str, text: str) -> bool:
    """Whether a text has the month and day of this date without a year, as in `3月4日`."""
    days = (_day_of(match, birth[:4]) for form in _WITHOUT_YEAR for match in form.finditer(text))
    return birth in map(in_either_order, days)


def iso_date(written: str) -> str:
    """Empty unless the whole text is a date."""
    return next((day for start, end, day in dates_in(written) if end - start == len(written)), "")


def in_either_order(day: str) -> str:
    """One ISO form for both readings of a date such as 04/05/1990, since nothing tells which is meant."""
    year, *others = day.split("-")
    return "-".join([year, *sorted(others)])


def date_written_as(day: str, original: str) -> str:
    """An ISO date in the form that `original` has."""
    match = next(match for form in _FORMS if (match := form.fullmatch(original)) and _day_of(match, day[:4]))
    new = date.fromisoformat(day)
    is_padded = bool(re.fullmatch(r"[\d./-]+|.*(?<!\d)0\d.*", original))
    parts = {"month": f"{new.month:0{1 + is_padded}}", "day": f"{new.day:0{1 + is_padded}}"}
    if match["month"].isalpha():
        name = _MONTHS[new.month - 1] if match["month"].title() in _MONTHS else _MONTHS[new.month - 1][:3]
        parts["month"] = name.upper() if match["month"].isupper() else name
        if match["ordinal"]:
            parts["ordinal"] = {1: "st", 2: "nd", 3: "rd"}.get(new.day if new.day < 20 else new.day % 10, "th")
    for part in sorted(parts, key=match.start, reverse=True):
        original = original[: match.start(part)] + parts[part] + original[match.end(part) :]
    return original


def _day_of(match: re.Match[str], year: str) -> str:
    month = match["month"]
    if month.isalpha():
        month = [name[:3] for name in _MONTHS].index(month[:3].title()) + 1
    with suppress(ValueError):
        return date(int(year), int(month), int(match["day"])).isoformat()
    return ""
