"""The course of `mine`: read the logs, group their texts, and add cases to a suite for the agent."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from towtank.commands.agents import is_suite_file, load_without_running, require_agent, url_may_hold_secret
from towtank.commands.emit import setting_of, way_to
from towtank.commands.logs.cases import guard
from towtank.commands.logs.redaction import LogRedactor, load_salt
from towtank.commands.mine.index import LogIndex
from towtank.commands.mine.picking import TIERS, CasePicker, Groups, Sampling
from towtank.commands.mine.suite_file import NO_AGENT, SuiteFile
from towtank.core.errors import InputError, Source
from towtank.core.sentences import Text, msg
from towtank.core.shape import build_fields
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import Case, Suite
from towtank.core.values import as_text, clip
from towtank.engine.engine import Engine
from towtank.files.writing import atomic_write
from towtank.intercept.tools.finder import uses_mcp
from towtank.protocols.http import encode_json
from towtank.report.mining import SHOWN, GroupRow, SuiteChange
from towtank.runtime.imports import short_path
from towtank.store.formats import MINING
from towtank.suite.loader import load_without_cases
from towtank.suite.saving import suite_text

_ELSEWHERE = msg(
    "mined_stubs_need_gateway",
    "the agent runs in another process, where a stub holds only if the tool goes through the "
    "gateway. Any other tool runs for real, so use a test deployment.",
)
_SECRET_URL = msg(
    "url_may_hold_secret", "this URL may hold a secret. Put it in a suite as ${{NAME}}, and give --agent that suite."
)
_NO_TEXT = msg("nothing_to_mine", "no entry shows what a user said, so there is nothing to mine. Try --text COLUMN.")
_PIPE = msg("log_is_a_pipe", "--emit reads a log twice, which a pipe does not allow. Save it first.")


class MinedAgent:
    """The agent of a mined suite: the keys that reach it, and its tools. It is imported to find those, never run."""

    def __init__(self, given: str | None, file: SuiteFile) -> None:
        self.notes: list[Text] = []
        self.takes_catch_all = True
        """Not if it is in another process and has no MCP proxy, since then no tool of it can be reached."""
        self.takes_today = True
        """Not if it is in another process and its settings have no place for the date."""
        self._names: set[str] | None = None
        """Every name that could be one of its tools, where its tools are in view."""
        own, here = file.document.get("agent", NO_AGENT), Path.cwd()
        self.setting = _setting(given, file) if given and own == NO_AGENT else {"agent": own}
        if self.setting["agent"] == NO_AGENT:
            self.notes.append(
                msg(
                    "mined_suite_lacks_agent",
                    "the suite names no agent yet. Mine again with --agent module:attribute.",
                )
            )
            return
        if given and own not in (given, NO_AGENT):
            self.notes.append(msg("mined_suite_keeps_agent", "{suite} keeps the agent that it names.", suite=file.name))
        try:
            self._find_tools(file.document | self.setting, file.path.parent)
        except InputError as error:
            if own == NO_AGENT and not isinstance(error.__cause__, Exception):
                raise
            reason = error.message.partition("\n")[0]
            self.notes.append(
                msg(
                    "logged_tools_unchecked",
                    "the log's tools were not looked for in the agent, which did not load here: {reason}",
                    reason=reason,
                )
            )
        finally:
            os.chdir(here)

    def tools_to_guard(self, logged: set[str]) -> list[str]:
        """The log's tools are named as well, since a plain function that no model is offered is found only by name.

        A stub of a tool that the agent lacks, such as one that a model made up, would make every case an error.
        """
        missing = set() if self._names is None else logged - self._names
        if missing:
            names = clip(", ".join(sorted(missing)))
            remedy = msg("give_logged_tools_at", 'Give each that it does have an "at" under "tools", and mine again.')
            self.notes.append(
                msg(
                    "logged_tools_not_found",
                    "the log calls tools that were not found in the agent: {tools}. {remedy}",
                    tools=names,
                    remedy=remedy,
                )
            )
            logged = logged - missing
        return [*sorted(logged), ANY_TOOL] if self.takes_catch_all else sorted(logged)

    def _find_tools(self, document: dict[str, Any], folder: Path) -> None:
        reaching = {key: document[key] for key in ("agent", "tools") if key in document}
        suite = build_fields(Suite, reaching, "", 0, "suite", folder=folder / str(document.get("folder", "")))
        if suite.agent is None or not suite.agent.is_python_object:
            self.notes.append(_ELSEWHERE)
            self.takes_today = "{{today}}" in as_text(document.get("agent")).replace(" ", "")
            gateway = document.get("gateway")
            self.takes_catch_all = isinstance(gateway, dict) and bool(gateway.get("mcp"))
            return
        with Engine() as engine:
            loaded = load_without_running(engine, suite, Case("tools", input=""))
            hooked, functions = loaded.toolbox.hooked, loaded.toolbox.known_names()
        if hooked - suite.tools.keys() and not uses_mcp(loaded.driver.roots):
            self._names = {*functions, *hooked, *suite.tools}


def _setting(agent: str, file: SuiteFile) -> dict[str, Any]:
    if "://" in agent:
        if url_may_hold_secret(agent):
            raise InputError(_SECRET_URL)
        return {"agent": {"http": {"url": agent}}}
    if not is_suite_file(agent):
        return {"agent": agent}
    suite = require_agent(load_without_cases(agent), agent)
    # A fault that a mined case never meets would make it unknown, and a forwarded tool would run for real.
    stubs = tuple(stub for stub in suite.stubs if not stub.fault and not (stub.forward and stub.tool))
    kept = replace(setting_of(suite), description="", stubs=stubs, cases=(), hold_writes=suite.hold_writes)
    return dict(json.loads(suite_text(kept, Path("suite.json"), way_to(suite.folder, file.path))))


class Mining:
    """Call `read`, then `group`, then `add_cases` if there is a suite to write, and `close` at the end."""

    def __init__(
        self, logs: Sequence[str], text: str | None, patterns: Sequence[str], file: SuiteFile | None, agent: str | None
    ) -> None:
        for log in logs:
            if file and (Path(log).is_fifo() or log == "-"):
                raise InputError(_PIPE, Source(log))
        self.index = LogIndex(logs, text, LogRedactor(load_salt(), patterns))
        self.summary: dict[str, Any] = {}
        self._file, self._agent = file, file and MinedAgent(agent, file)

    def close(self) -> None:
        self.index.texts.close()

    def read(self, progress: Callable[[int], None]) -> None:
        self.index.read(progress)
        if not len(self.index):
            raise InputError(_NO_TEXT)

    def group(self, model: str | None, seed: int, progress: Callable[[int], None]) -> list[GroupRow]:
        """Fills in the summary, and returns the largest groups."""
        index = self.index
        groups = self._groups = Groups(index.texts, model, seed, progress)
        sizes = {tier: [group.size for group in groups.ordered if group.tier == tier] for tier in TIERS}
        self.summary = {
            "entries": len(index),
            "texts": len(index.texts),
            "complaints": len(index.complaints),
            "without_text": index.without_text,
            "model": groups.grouping.model,
            "redacted": sorted(index.redactor.counts),
            "tiers": {tier: {"groups": len(found), "entries": sum(found)} for tier, found in sizes.items()},
            **index.broken.as_json(),
        }
        return [GroupRow(group.size, len(group.texts), index.texts[group.texts[0]]) for group in groups.ordered[:SHOWN]]

    def add_cases(self, sampling: Sampling) -> SuiteChange:
        file, agent = self._file, self._agent
        assert file and agent
        counts = CasePicker(self.index, self._groups, file, dated=agent.takes_today).run(sampling)
        changed = file.save(agent.setting, map(guard, agent.tools_to_guard(self.index.tools)))
        self.summary["cases"] = asdict(counts)
        has_agent = agent.setting["agent"] != NO_AGENT
        return SuiteChange(file.name, short_path(file.record), bool(file.document), changed, has_agent, agent.notes)

    def write_groups(self, path: str | Path) -> None:
        """A text at a time, since they need not all fit in memory."""
        with atomic_write(path) as stream:
            stream.write(encode_json(MINING.header | self.summary)[:-1] + b', "groups": [')
            for place, group in enumerate(self._groups.ordered):
                stream.write(b",\n" if place else b"\n")
                stream.write(b'{"size": %d, "tier": "%s", "inputs": [' % (group.size, group.tier.encode()))
                for position, text in enumerate(group.texts):
                    stream.write((b", " if position else b"") + encode_json(self.index.texts[text]))
                stream.write(b"]}")
            stream.write(b"\n]}\n")
