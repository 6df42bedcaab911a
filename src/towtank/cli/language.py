"""`--lang`, which every command takes, and the help in that language."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Sequence

import click

from towtank.core.languages import LANGUAGES, catalog, choosing, language

HELP = "help"
"""The gettext context of what the commands and their options say of themselves."""
OPTION = click.Option(
    ["--lang"],
    type=click.Choice(LANGUAGES),
    expose_value=False,
    help="The language of what towtank says (default: TOWTANK_LANG, or the locale's).",
)


@contextlib.contextmanager
def language_of(args: Sequence[str]) -> Iterator[None]:
    """Speaks the language that the arguments ask for. It is found first, since the parser has things to say too."""
    finder = click.Command(None, params=[click.Option(OPTION.opts)], add_help_option=False)
    found = finder.make_context(None, list(args), ignore_unknown_options=True, resilient_parsing=True).params["lang"]
    with choosing(found if found in LANGUAGES else None), _click_translated():
        yield


def help_text(english: str) -> str:
    return catalog(language()).pgettext(HELP, inspect.cleandoc(english))


def translated(command: click.Command) -> click.Command:
    """A copy that takes `--lang`, and has its help in the language now spoken."""
    command = copy.copy(command)
    command.params = [copy.copy(parameter) for parameter in (*command.params, OPTION)]
    for part in (command, *command.params):
        if isinstance(part, click.Command | click.Option) and part.help:
            part.help = help_text(part.help)
    return command


@contextlib.contextmanager
def _click_translated() -> Iterator[None]:
    if language() == "en":
        yield
        return
    from towtank.patching.click_words import click_speaking

    with click_speaking(catalog(language())):
        yield
