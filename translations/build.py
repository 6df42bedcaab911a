"""Brings the Chinese catalogues up to the source, and compiles them. `make translations` runs this.

There is one catalogue for each package, one for the help, and one for click's own words, which is kept by hand. A
sentence that several packages say is in the first of them. A new or reworded sentence gets an empty entry, which fails
the tests until it is filled in.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

import click
import polib

from towtank.cli import COMMANDS, main
from towtank.cli.language import HELP, translated
from towtank.core.languages import CATALOGS, speaking

FOLDER = Path(__file__).with_name("zh")
SOURCE = CATALOGS.parents[1]
COMPILED = CATALOGS / "zh.mo"
METADATA = {"Language": "zh_CN", "Content-Type": "text/plain; charset=UTF-8", "Plural-Forms": "nplurals=1; plural=0;"}
_LITERALS = {"msg": 2, "msg_count": 3}

Key = tuple[str | None, str, str]
"""A message's context, which for a sentence is its code; its English; and its plural, if it has one."""


def messages() -> dict[Key, str]:
    """Every message, with the name of its catalogue."""
    found: dict[Key, str] = {}
    for file in sorted(SOURCE.rglob("*.py")):
        for code, english, *plural in _sentences_in(file):
            found.setdefault((code, english, "".join(plural)), file.relative_to(SOURCE).parts[0])
    for text in _help():
        found[HELP, text, ""] = "help"
    return found


def translations() -> dict[Key, str]:
    entries = [entry for file in sorted(FOLDER.glob("*.po")) for entry in polib.pofile(str(file))]
    return {(one.msgctxt, one.msgid, one.msgid_plural): one.msgstr_plural.get(0, one.msgstr) for one in entries}


def catalogue(chinese: dict[Key, str]) -> polib.POFile:
    made = polib.POFile(wrapwidth=0)
    made.metadata = METADATA
    for (context, english, plural), text in chinese.items():
        said = {"msgid_plural": plural, "msgstr_plural": {0: text}} if plural else {"msgstr": text}
        made.append(polib.POEntry(msgctxt=context, msgid=english, **said))
    return made


def write(known: dict[Key, str]) -> None:
    homes = messages() | {key: "click" for key in known if key[0] is None}
    chinese = {key: known.get(key, "") for key in sorted(homes, key=lambda key: (key[0] or "", key[1]))}
    for file in FOLDER.glob("*.po"):
        file.unlink()
    for name in set(homes.values()):
        catalogue({key: text for key, text in chinese.items() if homes[key] == name}).save(str(FOLDER / f"{name}.po"))
    catalogue(chinese).save_as_mofile(str(COMPILED))
    print(f"{len(chinese)} messages, {list(chinese.values()).count('')} without a translation")


def _sentences_in(file: Path) -> Iterator[list[str]]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Call) and (count := _LITERALS.get(getattr(node.func, "id", ""))):
            texts = [one.value for one in node.args[:count] if isinstance(one, ast.Constant)]
            if len(texts) == count:
                yield texts


def _help() -> Iterator[str]:
    yield from (summary for _, summary in COMMANDS.values())
    with speaking("en"):
        commands = [translated(main), *(main.get_command(click.Context(main), name) for name in COMMANDS)]
    for command in commands:
        yield from (part.help for part in (command, *command.params) if getattr(part, "help", None))


if __name__ == "__main__":
    write(translations())
