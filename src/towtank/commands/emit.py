"""Writes generated cases as an ordinary suite, which runs from wherever it is saved."""

import itertools
import json
import os
import re
import zlib
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from towtank.checks.rules.check import Rule
from towtank.core.errors import InputError, Source
from towtank.core.languages import LANGUAGES, speaking
from towtank.core.sentences import Text, msg
from towtank.core.settings.models import Variant
from towtank.core.shape import written
from towtank.core.suite import Case, Suite
from towtank.core.values import plain
from towtank.files.documents import is_json
from towtank.files.writing import atomic_write, explaining_failure, require_writable
from towtank.redaction import Redact, Redactor
from towtank.redaction.checked_texts import values_under
from towtank.redaction.stand_ins import MaskedStandIns, Said
from towtank.report.text import inert
from towtank.runtime.imports import short_path
from towtank.suite.saving import suite_text
from towtank.suite.selection import SUITE_ENDINGS

CaseOrSuite = TypeVar("CaseOrSuite", Case, Suite)

_NO_CHECKSUM = "0" * 8


def setting_of(suite: Suite) -> Suite:
    """What an emitted suite keeps: the agent, tools, stubs, limits and rules, but no gate, variants or `expect`.

    Run generated cases in this, and they behave as they will in the emitted file. It holds writes back.
    """
    rules = tuple(check for check in suite.expect if isinstance(check, Rule))
    return unrepeated(suite, gate=None, gates={}, variants=(), expect=rules, hold_writes=True)


def unrepeated(original: CaseOrSuite, **changes: Any) -> CaseOrSuite:
    """A copy that runs one trial of each case."""
    return replace(original, repeat=None, pass_on=None, stop_early=None, **changes)


def unused_name(stem: str, taken: Container[str]) -> str:
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def require_suite_name(path: str | Path) -> None:
    if not Path(path).name.lower().endswith(SUITE_ENDINGS):
        problem = msg("emit_needs_suite_name", "--emit writes a suite. End its name with .tank.yaml or .tank.json.")
        raise InputError(problem, Source(short_path(path)))


def check_emit_path(suite: Suite, path: str | Path) -> Path:
    """Refuses now what `emit_suite` would refuse after the work. Returns an absolute path: agents change directory."""
    target, source = Path(os.path.abspath(path)), Source(short_path(path))
    require_suite_name(target)
    if suite.source and os.path.realpath(suite.source.file) == os.path.realpath(target):
        problem = msg("emit_over_tested_suite", "this is the suite that is being tested. Give --emit another file.")
        raise InputError(problem, source)
    if suite.source and Path(suite.name).name == target.name:
        problem = msg("emit_name_shared", "under this name it would share the recordings of {suite}.", suite=suite.name)
        raise InputError(problem + msg("choose_another_name", " Choose another."), source)
    require_writable(target)
    with explaining_failure(path):
        if target.exists() and not _is_unedited(target.read_bytes().decode(errors="replace")):
            problem = msg("emit_over_edited_file", "this file exists, and holds text that towtank did not write.")
            raise InputError(problem + msg("remove_or_emit_other", " Remove it, or give --emit another file."), source)
    return target


def emit_suite(
    suite: Suite,
    cases: Sequence[Case],
    path: str | Path,
    note: Text = "",
    redact: Redact | None = None,
    *,
    real_writes: bool = False,
) -> bool:
    """Writes `cases` in the setting of `suite`, with `note` at the top. Returns whether a file was written.

    Without cases nothing is written: an empty suite cannot run, and an earlier file now guards what was mended.
    Ids that repeat get a number. `${VAR}` stays as it was written. A case's `variant` becomes one of the file's.
    Cases that hold anything from a real model or tool need `redact`, unless they are redacted already.
    """
    target = check_emit_path(suite, path)
    if not cases:
        return False
    emitted = replace(setting_of(suite), description="", variants=_variants(cases), cases=_named_apart(cases))
    emitted.hold_writes = not real_writes
    lines, folder = [*inert(str(note)).splitlines(), _checksum_comment(_NO_CHECKSUM)], way_to(suite.folder, target)
    if is_json(target):
        text = suite_text(replace(emitted, description=" ".join(lines)), target, folder, redact)
    else:
        text = comment(lines) + suite_text(emitted, target, folder, redact)
    with atomic_write(target) as stream:
        stream.write(text.replace(_checksum_comment(_NO_CHECKSUM), _checksum_comment(_checksum(text)), 1).encode())
    return True


def redaction_of_cases(suite: Suite, redactor: Redactor) -> Redact:
    """For cases that were made from the trials of `suite`. What that says itself stays."""

    said = Said(plain(written(suite)))

    def redacted(case: Any) -> Any:
        stand_ins = None if suite.recording.keep_personal_data else MaskedStandIns(said)
        if stand_ins:
            stand_ins.learn_people(case)
            stand_ins.leave_what_is_shown(list(values_under("script", case)))
        return redactor.redact(case, stand_ins, said.has_credential)

    return lambda cases: list(map(redacted, cases))


def comment(lines: Sequence[Text]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def inline_yaml(data: Any) -> str:
    """JSON, with escapes for the characters that YAML refuses or takes for line breaks."""
    text = json.dumps(data, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def way_to(folder: Path, target: Path) -> str | None:
    """The `folder` of a suite at `target` whose paths resolve from `folder`. None if it needs none."""
    try:
        way = os.path.relpath(os.path.realpath(folder), os.path.realpath(target.parent))
    except ValueError:  # Windows has no relative path between drives.
        way = os.path.realpath(folder)
    return None if way == os.curdir else Path(way).as_posix()


def _variants(cases: Sequence[Case]) -> tuple[Variant, ...]:
    if not any(case.variant for case in cases):
        return ()
    variants = (case.variant or Variant() for case in cases)
    return tuple({variant.label: variant for variant in variants}.values())


def _named_apart(cases: Sequence[Case]) -> tuple[Case, ...]:
    named: dict[str, Case] = {}
    for case in cases:
        stem = case.id.replace(f"[{case.variant.label}]", "") if case.variant else case.id
        name = unused_name(stem or "finding", named)
        named[name] = replace(case, id=name)
    return tuple(named.values())


def _checksum_comment(checksum: str) -> str:
    return str(
        msg(
            "emit_seal",
            "Written by towtank ({checksum}). --emit replaces this file only while it is unedited.",
            checksum=checksum,
        )
    )


def _is_unedited(text: str) -> bool:
    """The seal may be in any language. An empty file has nothing to lose."""
    for language in LANGUAGES:
        with speaking(language):
            blank = _checksum_comment(_NO_CHECKSUM)
        if seal := re.search(re.escape(blank).replace(_NO_CHECKSUM, "([0-9a-f]{8})"), text):
            return seal[1] == _checksum(text.replace(seal[0], blank, 1))
    return not text.strip()


def _checksum(text: str) -> str:
    # git may change the line endings.
    return f"{zlib.crc32(text.replace(chr(13), '').encode()):08x}"
