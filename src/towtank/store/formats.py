"""The table of the formats that towtank writes, with their versions, and the refusal of a file that it cannot read."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from towtank.core.errors import InputError, Source, describe_exception
from towtank.core.sentences import Sentence, Text, msg, msg_count, sentence_of
from towtank.core.values import show
from towtank.files.writing import atomic_write
from towtank.runtime.imports import short_path

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading a malformed record can raise."""


class Format(Struct, frozen=True):
    """A kind of JSON document. Readers skip unknown keys, so `version` rises only when an older one would misread."""

    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}


class StoredFormat(Format, frozen=True):
    """A format that towtank reads back, with the words for refusing a file of it."""

    subject: Sentence
    remedy: Sentence
    """For a damaged file."""
    upgrade: Sentence = msg("upgrade_towtank", "Upgrade towtank.")
    """For a file of a newer version."""
    count: int = 1
    """2 for a subject in the plural."""
    indent: int = 1

    def encode(self, content: dict[str, Any]) -> bytes:
        text = json.dumps(self.header | content, ensure_ascii=False, indent=self.indent)
        # A lone surrogate has no UTF-8 form, but its backslash escape is valid JSON.
        return text.encode("utf-8", "backslashreplace") + b"\n"

    def write(self, path: Path, content: dict[str, Any]) -> None:
        with atomic_write(path) as stream:
            stream.write(self.encode(content))

    def read(self, path: Path) -> dict[str, Any] | None:
        """None if there is no such file."""
        with self.reading(short_path(path)):
            try:
                document = json.loads(path.read_bytes())
            except (FileNotFoundError, NotADirectoryError):
                return None
        if not isinstance(document, dict) or document.get("format") != self.name:
            kind = self.name.replace(".", " ")
            raise self.refusal(path, msg("stored_other_format", "this is not a {format} file", format=kind))
        self.require_version(document, Source(short_path(path)))
        return document

    @contextlib.contextmanager
    def reading(self, file: str | Path) -> Iterator[None]:
        """Turns what a damaged file raises in the block into a refusal."""
        try:
            yield
        except (OSError, *DAMAGE) as error:
            raise self.unreadable(error, Source(str(file), getattr(error, "lineno", 0))) from error

    def require_version(self, document: dict[str, Any], source: Source) -> None:
        """A version that no towtank wrote is damage, which no upgrade mends."""
        version, remedy = document.get("version"), self.remedy
        if "version" not in document:
            found = msg("version_missing", "no format version")
        elif type(version) is not int or version < 1:
            shown = show(version, 40)
            found = msg("version_invalid", "format version {found}, which is not a whole number from 1 up", found=shown)
        elif version > self.version:
            facts, remedy = {"found": version, "newest": self.version}, self.upgrade
            found = msg("version_newer", "format version {found}, and this towtank reads up to {newest}", **facts)
        else:
            return
        file, count = self.subject, self.count
        has = msg_count(
            "stored_version_refused", "{file} has {what}. ", "{file} have {what}. ", count=count, file=file, what=found
        )
        raise InputError(has + remedy, source)

    def unreadable(self, error: BaseException, source: Source) -> InputError:
        cause = describe_damage(error)
        problem = msg("stored_unreadable", "{file} cannot be read ({cause}). ", file=self.subject, cause=cause)
        return InputError(problem + self.remedy, source)

    def refusal(self, path: Path, problem: Sentence) -> InputError:
        return InputError(problem + ". " + self.remedy, Source(short_path(path)))


def describe_damage(error: BaseException) -> Text:
    if isinstance(error, RecursionError):
        return msg("stored_too_deep", "it nests too deeply")
    if isinstance(error, UnicodeDecodeError):
        return msg("stored_not_utf8", "it is not UTF-8 text")
    if isinstance(error, json.JSONDecodeError):
        return msg("stored_not_json", "it is not JSON: {cause}", cause=error.msg)
    said = sentence_of(error)
    return said if said.code else describe_exception(error)


RUN = StoredFormat("towtank.run", 1, msg("this_run", "this run"), msg("restore_run", "Restore it, or run again."))
FINDINGS = StoredFormat(
    "towtank.findings",
    1,
    msg("these_findings", "these findings"),
    msg("restore_findings", "Restore the file, or run again."),
    count=2,
)
LABELS = StoredFormat(
    "towtank.labels",
    1,
    msg("these_labels", "these labels"),
    msg("restore_labels", "Mend or restore the file; it was left as it is."),
    count=2,
)
RECORDING = StoredFormat(
    "towtank.recording",
    1,
    msg("this_recording", "this recording"),
    msg("restore_recording", "Restore the file, or record it again with --mode record."),
    msg("upgrade_or_record", "Upgrade towtank, or record it again with --mode record."),
)
SNAPSHOT = StoredFormat(
    "towtank.snapshot",
    1,
    msg("this_snapshot", "this snapshot"),
    msg("restore_snapshot", "Restore the file, or write it again with --update-snapshots."),
    msg("upgrade_or_update_snapshot", "Upgrade towtank, or write it again with --update-snapshots."),
    indent=2,
)
CACHE = replace(RECORDING, name="towtank.cache", version=1)
CALIBRATION = Format("towtank.calibration", 1)
COMPARISON = Format("towtank.comparison", 1)
LOAD = Format("towtank.load", 1)
MINED = StoredFormat(
    "towtank.mined",
    1,
    msg("this_mined_record", "this record"),
    msg("restore_mined_record", "Restore it, or remove it and accept that deleted cases come back."),
)
MINING = Format("towtank.mining", 1)
SHADOW = Format("towtank.shadow", 1)
TALK = StoredFormat(
    "towtank.talk", 1, msg("this_talk", "this talk"), msg("remove_talk", "Restore it, or remove the file.")
)
TRACES = Format("towtank.traces", 1)
TREND = Format("towtank.trend", 1)
# These are written with their version alone.
ARMS = Format("towtank.arms", 1)
ENVIRONMENT = Format("towtank.environment", 1)
EXPORTED_TURN = Format("towtank.turn", 1)
FROZEN_TRIAL = Format("towtank.frozen", 1)
