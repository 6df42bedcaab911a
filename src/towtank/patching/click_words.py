"""Has click say its own words, such as "Usage:", from towtank's catalogue.

click reads gettext's default domain, which belongs to the user's application as much as to towtank.
"""

import contextlib
import gettext
import re
from collections.abc import Iterator

from click import core, decorators, exceptions, formatting, parser, types

from towtank.core.sentences import width as width_of
from towtank.patching.patches import Patches

_UNBREAKABLE = re.compile(r"[（“]?(?:[!-~]+|\S)[，。；：、）”？]* *")


@contextlib.contextmanager
def click_speaking(catalog: gettext.NullTranslations) -> Iterator[None]:
    patches = Patches()
    for module in (core, decorators, exceptions, formatting, parser, types):
        patches.set(module, "_", catalog.gettext)
        patches.set(module, "ngettext", catalog.ngettext)
    patches.set(formatting, "wrap_text", _wrap_text)
    try:
        yield
    finally:
        patches.undo()


def _wrap_text(
    text: str, width: int = 78, initial_indent: str = "", subsequent_indent: str = "", preserve_paragraphs: bool = False
) -> str:
    """click breaks lines at spaces and counts characters. Chinese has few spaces, and two cells to a character."""
    paragraphs = []
    for paragraph in text.split("\n\n") if preserve_paragraphs else [text]:
        if paragraph.startswith("\b\n"):  # click's mark for lines that are kept as they are
            paragraphs.append("\n".join(initial_indent + line for line in paragraph.splitlines()[1:]))
            continue
        lines = [initial_indent]
        for word in _UNBREAKABLE.findall(paragraph.replace("\n", " ")):
            if width_of(lines[-1] + word.rstrip()) > width:
                lines.append(subsequent_indent)
            lines[-1] += word
        paragraphs.append("\n".join(line.rstrip() for line in lines))
    return "\n\n".join(paragraphs)
