"""The day that a suite or a case fixes."""

import datetime
import unicodedata

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import msg
from towtank.core.shape import BadKey
from towtank.core.values import show

_YEAR_FIRST = lazy_pattern(
    r"(\d{4})(?:[-/.年](\d\d?)[-/.月](\d\d?)日?|(\d\d)(\d\d))(?:[ T]?(\d\d?):(\d\d)(?::(\d\d))?)?"
)


def as_today(written: str) -> str:
    """In ISO form, with a time only where one was written."""
    found = _YEAR_FIRST.fullmatch(unicodedata.normalize("NFKC", str(written)).strip())
    parts = [int(part) for part in found.groups() if part] if found else []
    try:
        if len(parts) >= 3 and 1971 <= parts[0] <= 2999:
            day = datetime.date(*parts[:3])
            return f"{day} {datetime.time(*parts[3:6])}" if parts[3:] else str(day)  # type: ignore[arg-type]
    except ValueError:
        pass
    reason = msg(
        "bad_today",
        '"today" must be a date from 1971 on with the year first, such as 2025-03-15 or 2025-03-15 '
        "09:30, but is {written}.",
        written=show(written, 60),
    )
    raise BadKey("today", reason)


def start_of(today: str) -> float:
    """As a timestamp. Without a time it is local noon, which is the same day in most other zones."""
    return datetime.datetime.fromisoformat(today if " " in today else f"{today} 12:00").timestamp()
