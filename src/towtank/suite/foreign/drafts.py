"""A case while it is translated, with the parts that could not be."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towtank.core.check_lists import walk
from towtank.core.errors import InputError, Source
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.shape import build
from towtank.core.suite import Check
from towtank.core.values import as_text, is_number, parse_json, plain, show

NO_COUNTERPART = msg("import_no_counterpart", "towtank has nothing that means the same.")
MISSHAPEN = msg("import_misshapen", "it does not have the form that its tool documents.")
LIKE_AN_EXPECTATION = re.compile("expect|期望|预期", re.IGNORECASE)
MATCHES_REFERENCE = (
    "The reply agrees with the reference: it gives what the reference gives, and contradicts none of it."
)
"""A rubric. Like the judge's own prompt, it is for a model and has one language."""


class Untranslatable(Exception):
    """A part of a test has no form in towtank. The sentence says why."""


@dataclass
class Draft:
    """A case in its written form."""

    source: Source
    case: dict[str, Any] = field(default_factory=dict)
    checks: list[dict[str, Any]] = field(default_factory=list)
    untranslated: list[Sentence] = field(default_factory=list)
    """Each names a part, and says why it was left."""

    def leave(self, name: str, value: Any, why: Sentence) -> None:
        part = name if value is None else f"{name}: {as_text(value)}"
        self.checks.append({"untranslated": part})
        self.untranslated.append(msg("import_part_left", "{part}: {why}", part=show(part, 80), why=why))

    @contextlib.contextmanager
    def translating(self, name: str, value: Any = None) -> Iterator[None]:
        """If the block cannot translate this part, the case gets a check that never passes."""
        try:
            yield
        except Untranslatable as error:
            self.leave(name, value, sentence_of(error))
        except InputError as error:
            self.leave(name, value, error.located)

    def expect(self, *checks: dict[str, Any], soft: bool = False) -> None:
        """Raises InputError for a check that a suite would refuse."""
        for check in checks:
            for built in walk([build(Check, check)]):
                built.prepare(Path())
            self.checks.append(check | {"soft": True} if soft else check)

    def label(self, *, name: Any = None, description: Any = None, metadata: Any = None) -> None:
        """Metadata becomes tags, such as `topic:billing`."""
        if name not in (None, ""):
            self.case["id"] = as_text(name)
        if description not in (None, ""):
            self.case["description"] = as_text(description)
        if isinstance(metadata, dict):
            pairs = [(key, item) for key, value in metadata.items() for item in listed(value)]
            self.case["tags"] = [f"{key}:{as_text(item)}" for key, item in pairs if isinstance(item, str | int | float)]

    def written(self) -> dict[str, Any]:
        checks = list(self.checks)
        if all(check.get("soft") for check in checks):
            # The other tool only shows such a reply, for a person to read.
            checks.append({"manual": str(msg("imported_manual", "Is this reply right?"))})
        return self.case | {"expect": checks}


Test = list[Draft]
"""One test of the other tool: a case, or one for each of its prompts."""


def name_apart(tests: Iterator[Test]) -> Iterator[Test]:
    """The other tools let names repeat, and ids may not."""
    taken: set[str] = set()
    uses: dict[str, int] = {}
    for test in tests:
        for case in (draft.case for draft in test if "id" in draft.case):
            name = case["id"]
            while case["id"] in taken:
                uses[name] = uses.get(name, 1) + 1
                case["id"] = f"{name}-{uses[name]}"
            taken.add(case["id"])
        yield test


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def mapping_at(value: Any, source: Source) -> dict[str, Any]:
    """For the frame of a file, without which not even its tests can be told. Null is an empty mapping."""
    if value is not None and not isinstance(value, dict):
        problem = msg("import_not_mapping", "a mapping is needed here, but this is {value}.", value=show(value, 60))
        raise InputError(problem, source)
    return value or {}


def shaped(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise Untranslatable(MISSHAPEN)
    return value


def number(value: Any) -> Any:
    """Also one in quotes."""
    read = parse_json(value)
    if not is_number(read):
        raise Untranslatable(MISSHAPEN)
    return plain(read)


def literal(value: Any) -> Any:
    """A pattern for just this value, whose keys may look like matchers."""
    return {"$literal": value} if '"$' in as_text([value]) else value


def call_with(tool: Any, args: Any, *, exact: bool = False) -> dict[str, Any]:
    if any(key.startswith("$") for key in shaped(args, dict)):
        return {"tool": tool, "args": {"$literal": args}}
    call = {"tool": tool, "args": {key: literal(value) for key, value in args.items()}}
    return call | {"exact": True} if exact else call


def unknown_text(name: str, names: Any, source: Source) -> InputError:
    facts = {"name": name, "names": show(list(names), 120)}
    problem = msg("import_text_missing", 'this test has no "{name}" to take as the input, only {names}.', **facts)
    return InputError(problem, source)
