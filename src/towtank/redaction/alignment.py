"""Laying a text beside a redacted one, to see what it has in place of each stand-in."""

from collections.abc import Callable, Sequence

from towtank.redaction.fields import Found

_LONGEST_ORIGINAL = 200


def originals_in(
    text: str, redacted: str, stand_ins: Sequence[Found], may_be_original: Callable[[str, Found], bool]
) -> list[tuple[Found, str]]:
    """Each stand-in for which `text` has something else, with that. None at all if the two differ in any other way."""
    if not stand_ins or not text.startswith(redacted[: stand_ins[0].start]):
        return []
    originals, position = [], stand_ins[0].start
    next_starts = [stand_in.start for stand_in in stand_ins[1:]] + [len(redacted)]
    for stand_in, next_start in zip(stand_ins, next_starts, strict=True):
        met, between = redacted[stand_in.start : stand_in.end], redacted[stand_in.end : next_start]
        if not text.startswith(met + between, position):
            ends = range(position + 1, min(position + _LONGEST_ORIGINAL, len(text)) + 1)
            if stand_in.end == len(redacted):
                ends = ends[-1:]
            choices = (text[position:end] for end in ends if text.startswith(between, end))
            met = next((choice for choice in choices if may_be_original(choice, stand_in)), "")
            if not met:
                return []
            originals.append((stand_in, met))
        position += len(met) + len(between)
    return originals if position == len(text) else []
