"""The suite that `mine` writes or adds to, and the record beside it of what was ever mined."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from towtank.commands.emit import comment, require_suite_name
from towtank.commands.logs.cases import with_whole_characters
from towtank.commands.mine.appending import with_items, with_keys, yaml_item
from towtank.commands.mine.index import key_of
from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.shape import LocatedList, written
from towtank.core.stub import Stub
from towtank.core.suite import Case
from towtank.core.values import plain
from towtank.files.documents import is_json
from towtank.files.editing import TextFile
from towtank.files.json import read_json
from towtank.files.reading import read_text
from towtank.files.writing import atomic_write, require_writable
from towtank.files.yaml import read_yaml, write_yaml
from towtank.runtime.imports import short_path
from towtank.store.formats import MINED

NO_AGENT = "your_module:agent"
_HEADER = (
    msg("mined_header", "Mined from a log by `towtank mine`, and yours to edit: mining again only adds what is new."),
    msg(
        "mined_drafts",
        "A case tagged `draft` expects what the agent did then, right or wrong. Review it, then remove the tag.",
    ),
    msg(
        "mined_stubs",
        'The suite\'s own stubs keep a tool from running for real where the log has no result. "*" '
        "stands for any tool.",
    ),
)
_OTHER_FILE = msg("give_emit_another_file", " Give --emit another file.")
_PLAIN_LIST = msg("write_plain_list", " Write it as a plain YAML list, or give --emit another file.")
_FOREIGN_RECORD = msg("mined_record_damaged", "this is not a record that this version of `mine` wrote. ")


class SuiteFile:
    """A suite's text, to which cases and stubs are added with every other character left where it is."""

    def __init__(self, path: str | Path) -> None:
        """Refuses now what could not be written after the work."""
        self.path, self.name = Path(path).absolute(), short_path(path)
        require_suite_name(path)
        require_writable(self.path)
        self.record = self.path.with_name(re.sub(r"(?i)\.tank\.\w+$", ".mined.json", self.path.name))
        self._read()
        # Removing the suite is how one starts afresh.
        self.mined: set[str] = self._read_record() if self.document else set()
        """The keys of every case and stub that was ever added, whatever became of it."""
        self._items: list[Any] = []

    @property
    def cases(self) -> list[dict[str, Any]]:
        return [case for case in self.document.get("cases") or () if isinstance(case, dict)]

    def add(self, case: Case, keys: Iterable[str], *, first: bool = False) -> None:
        """`first` puts it before the other new cases."""
        data = with_whole_characters(plain(written(case)))
        self._items.insert(0 if first else len(self._items), data if is_json(self.path) else yaml_item(data))
        self.mined.update(keys)

    def save(self, setting: dict[str, Any], guards: Iterable[Stub]) -> bool:
        """`setting` is what a new file starts with. Returns whether the file changed."""
        self._read()  # Somebody may have edited it while the log was read.
        if not self.document and not self._items:
            return False
        text = self._text if self.document else self._first_text(setting)
        if self.document and self.document.get("agent", NO_AGENT) == NO_AGENT:
            text = self._with_agent(text, setting)
        document = self._parse(text)
        given = [stub for stub in document.get("stubs") or () if isinstance(stub, dict)]
        guarded = {stub.get("tool") for stub in given if "returns" in stub or stub.get("forward")}
        # A stub that somebody removed stays removed.
        wanted = {key_of(f"stub {stub.tool}"): stub for stub in guards if stub.tool not in guarded}
        stubs = [with_whole_characters(plain(written(stub))) for key, stub in wanted.items() if key not in self.mined]
        self.mined.update(wanted)
        text = self._extended(text, document, stubs)
        changed = text != self._text
        if changed:
            self._replace(text)
            # The suite goes first: were this lost, its cases would still be known by their ids.
            with atomic_write(self.record) as stream:
                stream.write(json.dumps(MINED.header | {"keys": sorted(self.mined)}, indent=0).encode() + b"\n")
        return changed

    def _first_text(self, setting: dict[str, Any]) -> str:
        if is_json(self.path):
            return json.dumps(setting)
        return f"{self._text}\n".lstrip() + comment(_HEADER) + write_yaml(setting)

    def _with_agent(self, text: str, setting: dict[str, Any]) -> str:
        """Fills in the agent and the settings that come with it, where the file has none of its own."""
        missing = {key: value for key, value in setting.items() if key not in self.document}
        if setting["agent"] != NO_AGENT:
            agent = json.dumps(setting["agent"], ensure_ascii=False)
            text = re.sub(rf"""(agent"?: *)["']?{NO_AGENT}["']?""", lambda key: key[1] + agent, text)
        if missing and is_json(self.path):
            return json.dumps(missing | self._parse(text), ensure_ascii=False, indent=2) + "\n"
        return with_keys(text, write_yaml(missing)) if missing else text

    def _extended(self, text: str, document: dict[str, Any], stubs: list[Any]) -> str:
        if not is_json(self.path):
            return self._spliced(text, [yaml_item(stub) for stub in stubs], self._items)
        for key, items in (("stubs", stubs), ("cases", self._items)):
            if items:
                document[key] = [*(document.get(key) or ()), *items]
        return json.dumps(document, ensure_ascii=False, indent=2) + "\n" if stubs or self._items else text

    def _spliced(self, text: str, stubs: list[str], cases: list[str]) -> str:
        try:
            return with_items(with_items(text, "stubs", stubs), "cases", cases)
        except ValueError as error:
            problem = msg("cannot_add_to_suite", "nothing can be added here: {error}.", error=error)
            raise InputError(problem + _PLAIN_LIST, Source(self.name)) from None

    def _replace(self, text: str) -> None:
        if self._stored:
            self._stored.save(text)
            return
        with atomic_write(self.path) as stream:
            stream.write(text.encode())

    def _read(self) -> None:
        self._stored = TextFile.read(self.path, self.name) if self.path.exists() else None
        self._text = self._stored.text if self._stored else ""
        self.document = self._parse(self._text)
        if not is_json(self.path) and self.document:
            self._spliced(self._text, [yaml_item({})], [yaml_item({})])

    def _parse(self, text: str) -> dict[str, Any]:
        document = (read_json if is_json(self.path) else read_yaml)(text, self.name) or {}
        if not isinstance(document, dict):
            problem = msg("emit_over_other_file", "this file exists, and is not a suite.")
            raise InputError(problem + _OTHER_FILE, Source(self.name))
        for key in ("cases", "stubs"):
            if not isinstance(document.get(key) or [], list):
                problem = msg("key_not_a_list", '"{key}" is not a list here, so nothing can be added to it.', key=key)
                raise InputError(problem + _OTHER_FILE, Source(self.name))
        stubs = document.get("stubs") or ()
        for place, stub in enumerate(stubs):
            if isinstance(stub, dict) and isinstance(stub.get("tool"), dict | list):
                line = stubs.lines[place] if isinstance(stubs, LocatedList) else 0
                problem = msg("mined_stub_of_many_tools", 'a stub\'s "tool" is one name. Write a stub for each tool.')
                raise InputError(problem, Source(self.name, line))
        return document

    def _read_record(self) -> set[str]:
        if not self.record.exists():
            return set()
        name = short_path(self.record)
        record = read_json(read_text(self.record, name), name)
        record = record if isinstance(record, dict) else {}
        version, keys = record.get("version"), record.get("keys")
        if type(version) is int and version > MINED.version:
            MINED.require_version(record, Source(name))
        is_ours = MINED.header.items() <= record.items() and isinstance(keys, list)
        if not is_ours or not all(re.fullmatch("[0-9a-f]{16}", str(key)) for key in record["keys"]):
            raise InputError(_FOREIGN_RECORD + MINED.remedy, Source(name))
        return set(map(str, record["keys"]))
