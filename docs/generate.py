"""Fills the generated regions of the manual from towtank's own definitions. `make reference` runs it.

A region lies between `<!-- generated KIND ARGUMENTS -->` and `<!-- end -->`. KIND is one of `KINDS`. To change what a
region says, change the docstring, help text or constant that it comes from.
"""

import dataclasses
import pkgutil
import re
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from towtank import cli
from towtank.core.fault import all_faults, faults_for
from towtank.core.languages import speaking
from towtank.core.shape import is_required, written_fields
from towtank.core.suite import Check
from towtank.importers.columns import NAMES as LOG_COLUMNS
from towtank.intercept.tools import mcp_client
from towtank.runtime.frameworks import all_frameworks
from towtank.suite.schema import field_notes, summary_of
from towtank.suite.tables.columns import NAMES as CASE_COLUMNS

DOCS = Path(__file__).parent
REGION = re.compile(r"(<!-- generated (?P<kind>\w+)(?P<arguments>.*?) -->).*?(<!-- end -->)", re.DOTALL)
CALLS = {"tool": "Tool", "model": "Model", "http": "HTTP"}

# A term, and what it means.
Row = tuple[str, str]


def keys(*names: str) -> str:
    """The keys that these dataclasses define themselves, without those that they inherit."""
    rows = []
    for cls in map(definition, names):
        rows += [key_row(cls, key) for key, (field, _) in written_fields(cls).items() if is_own(cls, field)]
    return key_list(rows)


def checks(*names: str) -> str:
    """What each of these checks passes on, and its keys."""
    parts: list[str] = []
    shown: dict[Row, str] = {}
    for name in names:
        check = Check.kinds[name]
        shorthand = getattr(check, "shorthand", "")
        # A check that only switches on is written with `true`.
        value = "true" if shorthand == "enabled" else shorthand.upper() or "{...}"
        first_paragraph = summary_of(check).partition("\n\n")[0]
        parts.append(f"**`{name}: {value}`** {one_line(first_paragraph)}")
        own = [key for key in written_fields(check) if key not in {"enabled", *written_fields(Check)}]
        if own and own != [shorthand]:
            rows, repeats = without_repeats([key_row(check, key) for key in own], name, shown)
            parts += [key_list(rows), repeats]
    return paragraphs(parts)


def check_index() -> str:
    """A link to every check. One that no page has a region for is a `KeyError`."""
    built_in = sorted(name for name, check in Check.kinds.items() if check.__module__.startswith("towtank."))
    return ", ".join(f"[`{name}`]({PLACES[name]})" for name in built_in) + "."


def commands() -> str:
    parts: list[str] = []
    shown: dict[Row, str] = {}
    for name, (_, summary) in cli.COMMANDS.items():
        command = cli.main.get_command(click.Context(cli.main), name)
        assert command
        context = click.Context(command)
        arguments = command.collect_usage_pieces(context)[1:]
        options = [option for option in command.params if isinstance(option, click.Option)]
        records = filter(None, (option.get_help_record(context) for option in options if "--lang" not in option.opts))
        rows, repeats = without_repeats([(f"`{flag}`", one_line(text)) for flag, text in records], name, shown)
        usage = f"`{' '.join([name, *arguments])}`: {summary}" if arguments else summary
        parts += [f"### towtank {name}", usage, bullets(rows), repeats]
    return paragraphs(parts)


def faults() -> str:
    rows: list[Row] = []
    for fault in all_faults():
        calls = ", ".join(label for kind, label in CALLS.items() if kind in fault.kinds)
        rows.append((f"`{fault.name}` ({calls})", one_line(fault.__doc__ or "")))
    return bullets(rows)


def sweep_faults() -> str:
    rows: list[Row] = []
    for kind, label in CALLS.items():
        rows.append((label, ", ".join(f"`{fault.name}`" for fault in faults_for(kind) if kind in fault.usual)))
    return bullets(rows)


def case_columns() -> str:
    others: dict[str, list[str]] = {}
    for name, column in CASE_COLUMNS.items():
        if name != column:
            others.setdefault(column, []).append(name)
    return column_list(others)


def log_columns() -> str:
    return column_list({column: names.split()[1:] for column, names in LOG_COLUMNS.items()})


def versions() -> str:
    lowest = dict(mcp_client.LOWEST_VERSIONS)
    for framework in all_frameworks():
        lowest |= framework.lowest_versions
    return "\n".join(f"- `{name}` {version}" for name, version in sorted(lowest.items()))


def limit(name: str) -> str:
    value = definition(name)
    return f"{value // 2**20} MiB" if value % 2**20 == 0 else f"{value:,.0f}"


KINDS: dict[str, Callable[..., str]] = {
    kind.__name__: kind
    for kind in (keys, checks, check_index, commands, faults, sweep_faults, case_columns, log_columns, versions, limit)
}


def definition(name: str) -> Any:
    return pkgutil.resolve_name(f"towtank.{name}")


def is_own(cls: type, field: dataclasses.Field[Any]) -> bool:
    return not any(field is getattr(base, "__dataclass_fields__", {}).get(field.name) for base in cls.__bases__)


def key_row(cls: type, key: str) -> Row:
    """The key links to the list of its own keys, if it has one."""
    field, hint = written_fields(cls)[key]
    note = one_line(field_notes(cls).get(field.name, ""))
    has_default = isinstance(field.default, str | int | float) and bool(field.default)
    if note and is_required(field) and key != getattr(cls, "shorthand", ""):
        note += " Required."
    elif note and has_default:
        first, stop, rest = note.removesuffix(".").partition(". ")
        note = f"{first} ({as_written(field.default)}){stop}{rest}."
    names = [f"{inner.__module__.removeprefix('towtank.')}:{inner.__name__}" for inner in classes_in(hint)]
    links = [PLACES[name] for name in names if name in PLACES]
    return f"[`{key}`]({links[0]})" if links else f"`{key}`", note


def as_written(default: Any) -> str:
    if default is True:
        return "`true`"
    return f"`{default}`" if isinstance(default, str) else f"{default:,.10g}"


def classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, type):
        yield hint
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def without_repeats(rows: list[Row], owner: str, shown: dict[Row, str]) -> tuple[list[Row], str]:
    """The rows that are new, and a line that says where the others stand. `shown` has the owner of each row so far."""
    repeats: dict[str, list[str]] = {}
    for row in rows:
        if shown.setdefault(row, owner) != owner:
            repeats.setdefault(shown[row], []).append(re.sub(r"(?<!,) [^`]*", "", row[0]))
    line = " ".join(f"As for `{first}`: {', '.join(names)}." for first, names in repeats.items())
    return [row for row in rows if shown[row] == owner], line


def key_list(rows: list[Row]) -> str:
    """A key without a docstring is taken to speak for itself."""
    plain = ", ".join(key for key, note in rows if not note)
    described = bullets([row for row in rows if row[1]])
    return paragraphs([described, plain and f"{'Further keys' if described else 'Keys'}: {plain}."])


def column_list(others: dict[str, list[str]]) -> str:
    rows: list[Row] = []
    for column, names in others.items():
        english = [f"`{name}`" for name in names if name.isascii()]
        chinese = "、".join(name for name in names if not name.isascii())
        rows.append((f"`{column}`", ", ".join(filter(None, [*english, chinese]))))
    return bullets(rows)


def bullets(rows: list[Row]) -> str:
    return "\n".join(f"- {term}: {meaning}" for term, meaning in rows)


def paragraphs(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts))


def one_line(text: str) -> str:
    return " ".join(text.split())


def find_places() -> dict[str, str]:
    """For each argument of a region, a link to the heading above it."""
    places: dict[str, str] = {}
    for page in sorted(DOCS.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        for region in REGION.finditer(text):
            heading = re.findall(r"^#+ (.*)", text[: region.start()], re.MULTILINE)[-1]
            anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            places |= dict.fromkeys(region["arguments"].split(), f"{page.name}#{anchor}")
    return places


PLACES = find_places()


def filled(text: str) -> str:
    """The page's text, with every region made anew."""

    def fill(region: re.Match[str]) -> str:
        content = KINDS[region["kind"]](*region["arguments"].split())
        if region["kind"] != "limit":
            content = f"\n\n{content}\n\n"
        return f"{region[1]}{content}{region[4]}"

    with speaking("en"):
        return REGION.sub(fill, text)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        old = path.read_text(encoding="utf-8")
        if "<!-- generated" in old:
            path.write_text(filled(old), encoding="utf-8", newline="\n")
