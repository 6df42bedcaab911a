"""The traces that a fork can start from, besides talks: stored trials and conversations in logs."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.core.values import clip
from towtank.importers.entry import LogEntry
from towtank.importers.log import matching_keyword, read_log, with_ids
from towtank.redaction import Redactor, environment_secrets
from towtank.redaction.traces import learn_trace, redacted_trace
from towtank.store.run import load_run
from towtank.workbench.project import Project

_MOST_LISTED = 200
_LOG_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".log", ".gz")
_NOT_SEARCHED = ("node_modules", "recordings", "_recordings", "site-packages", "__pycache__")


class Origin(Struct, omit_defaults=True):
    """Where a fork starts: in a talk, a trial of a run, or an entry of a log. Without a step it is at the end."""

    talk: str = ""
    run: str = ""
    suite: str = ""
    case: str = ""
    trial: int = 1
    log: str = ""
    entry: str = ""
    step: int | None = None


def stored_trace(project: Project, origin: Origin) -> Trace:
    if origin.log:
        return _logged_trace(project, origin)
    run = load_run(project.run_folder(origin.run))
    case = run.find(origin.suite, origin.case)
    trial = next((trial for trial in (case.trials if case else ()) if trial.number == origin.trial), None)
    if trial is None:
        reason = msg("fork_no_trial", 'the run has no trial {trial} of "{case}".', trial=origin.trial, case=origin.case)
        raise InputError(reason)
    return run.trace_of(trial)


def log_files(project: Project) -> list[str]:
    """The project's files that may be logs."""
    return sorted(itertools.islice(_possible_logs(project), _MOST_LISTED))


def log_entries(project: Project, log: str, keyword: str) -> list[dict[str, Any]]:
    """The first conversations that mention the keyword."""
    redactor = Redactor(environment_secrets())
    entries = itertools.islice(matching_keyword(_entries(project, log), keyword or None), _MOST_LISTED)
    return [{"id": id, "text": clip(redactor.message(entry.text)), "turns": len(entry.turns)} for id, entry in entries]


def _logged_trace(project: Project, origin: Origin) -> Trace:
    entry = next((entry for id, entry in _entries(project, origin.log) if id == origin.entry), None)
    if entry is None:
        raise InputError(msg("fork_no_entry", '{log} has no "{entry}".', log=origin.log, entry=origin.entry))
    redactor = Redactor(environment_secrets())
    learn_trace(entry.trace, redactor)
    return redacted_trace(entry.trace, redactor)


def _entries(project: Project, log: str) -> Iterator[tuple[str, LogEntry]]:
    return with_ids(read_log(project.path(log), on_broken=lambda _: None))


def _possible_logs(project: Project) -> Iterator[str]:
    for folder, folders, files in os.walk(project.root):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED]
        for name in files:
            if name.endswith(_LOG_ENDINGS) and ".tank." not in name:
                yield project.relative(os.path.join(folder, name))
