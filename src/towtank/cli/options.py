"""Options that several commands share, and their refusals."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any, NoReturn, TypeVar

import click

from towtank.cli import FAILED, INTERRUPTED, PASSED
from towtank.commands.outputs import FORMATS
from towtank.core.errors import InputError
from towtank.core.options import require_positive
from towtank.core.sentences import msg
from towtank.report.screen import Screen

Settings = TypeVar("Settings")
Flags = Mapping[str, Any]
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def from_flags(kind: type[Settings], flags: Flags) -> Settings:
    """A dataclass made of the options that are named as its fields."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in flags.items() if name in names})


def together(*options: Decorator) -> Decorator:
    def add_all(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


def file_option(flag: str, help: str, **more: Any) -> Decorator:
    return click.option(flag, metavar="FILE", type=click.Path(readable=False), help=help, **more)


def positive_option(flag: str, metavar: str, help: str, kind: type = float, **more: Any) -> Decorator:
    def checked(_context: click.Context, option: click.Parameter, value: float | None) -> float | None:
        require_positive(**{str(option.name): value})
        return value

    return click.option(flag, metavar=metavar, type=kind, callback=checked, help=help, **more)


def repeatable_option(flag: str, name: str, metavar: str | None, help: str, **more: Any) -> Decorator:
    return click.option(flag, name, metavar=metavar, multiple=True, help=f"{help} Repeatable.", **more)


def mode_option(help: str, *, records: bool = False) -> Decorator:
    modes = ["live", "record", "replay"] if records else ["live", "replay"]
    return click.option("--mode", type=click.Choice(modes), default="live", help=help)


def selection_options(help: str = "Only the case with this id, or else those that mention it.") -> Decorator:
    tag = repeatable_option("--tag", "tags", "TAG", "Only cases with this tag.")
    return together(click.option("-k", "keyword", metavar="TEXT", help=help), tag)


def require_factory(method: str | None, factory: bool) -> None:
    if method is not None and not factory:
        remedy = msg("name_object_method", "For an object that exists, write module:object.{method}.", method=method)
        raise InputError(msg("method_needs_factory", "--method goes with --factory. ") + remedy)


def _not_blank(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise InputError(msg("input_flag_empty", "--input is empty. Give it what a user would say, or leave it out."))
    return text


real_writes_option = click.option(
    "--real-writes", is_flag=True, help="Let tools and requests that have no stub run for real in every trial."
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show one line for a failure, and the totals.")
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show every trial, and explain every failure.")
output_options = together(*(file_option(f"--{name}", text) for name, text in FORMATS.items()))
_SAID = "What the user says. It must lead to a model request."
agent_options = together(
    click.option("--factory", is_flag=True, help="AGENT makes the agent, and is called once for each session."),
    click.option("--method", metavar="NAME", help="With --factory: the method that takes the user's text."),
    click.option("--input", "text", metavar="TEXT", callback=_not_blank, help=_SAID),
)


def exit_with(passed: bool, interrupted: bool = False) -> NoReturn:
    status = PASSED if passed else FAILED
    click.get_current_context().exit(INTERRUPTED if interrupted else status)


@contextlib.contextmanager
def progress_bar(screen: Screen, total: int | None = None) -> Iterator[None]:
    screen.start_bar(total)
    try:
        yield
    finally:
        screen.stop_bar()
