"""How a suite is recorded and replayed."""

from typing import Literal

from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import msg, sentence_of
from towtank.core.shape import BadKey
from towtank.core.values import data_class

Mode = Literal["live", "record", "replay"]


@data_class(slots=True)
class RecordingSettings:
    """What may differ in a replay, what is kept out of recordings, and which tools still run."""

    masks: tuple[str, ...] = ()
    """Regular expressions for text that may differ in a replay. A new mask needs no new recording."""
    default_masks: bool = True
    """Mask dates, times, UUIDs, 32-digit hexadecimal ids, session ids, object addresses and loopback ports."""
    secrets: tuple[str, ...] = ()
    """Regular expressions for further text that must reach no file."""
    real_tools: tuple[str, ...] | bool = False
    """The tools that run for real in a replay, or true for all. Their model and HTTP calls are still replayed."""
    keep_personal_data: bool = False
    """For made-up data: recordings, snapshots and emitted suites get no stand-ins."""

    def __post_init__(self) -> None:
        for key in ("masks", "secrets"):
            for pattern in getattr(self, key):
                try:
                    matches_nothing = compile_regex(pattern).fullmatch("")
                except ValueError as error:
                    raise BadKey(key, sentence_of(error)) from None
                if matches_nothing:
                    reason = msg(
                        "pattern_matches_empty",
                        '"{pattern}" matches empty text. Make it need at least one character.',
                        pattern=pattern,
                    )
                    raise BadKey(key, reason)

    def runs_for_real(self, tool: str) -> bool:
        return self.real_tools if isinstance(self.real_tools, bool) else tool in self.real_tools
