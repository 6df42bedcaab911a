"""The agent that a command is given: as module:attribute, as a URL, or in a suite."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.suite import Case, Suite
from towtank.drivers.in_process.python import Factory, Python
from towtank.drivers.remote.templates import url_problem
from towtank.engine.engine import Engine
from towtank.engine.preparation import LoadedSuite
from towtank.files.documents import DOCUMENT_SUFFIXES


def is_suite_file(target: str) -> bool:
    return Path(target).suffix.lower() in DOCUMENT_SUFFIXES


def require_agent(suite: Suite, file: str) -> Suite:
    if suite.agent is None:
        raise InputError(msg("suite_names_no_agent", 'this suite names no "agent". Give one that does.'), Source(file))
    return suite


def url_may_hold_secret(url: str) -> bool:
    """Raises `InputError` if it is no URL of a service."""
    if problem := url_problem(url):
        raise InputError(msg("target_url_invalid", "the URL {problem}", problem=problem))
    return bool(urlsplit(url).username or urlsplit(url).query)


def load_without_running(engine: Engine, suite: Suite, case: Case) -> LoadedSuite:
    # With a script the agent is imported under stand-in keys.
    return engine.prepare(suite, [replace(case, script=())])[0].loaded


def trials_at_once(suite: Suite, asked: int | None, *, is_live: bool = False) -> int | None:
    """One for an agent in this process with no model to wait for, unless the user says otherwise.

    More would save little, and an agent that mixes sessions up would get verdicts that belong to other trials.
    """
    is_local = any(isinstance(agent, Python | Factory) for agent in (suite.agent, *suite.agents.values()))
    return asked or suite.concurrency or (1 if is_local and not is_live else None)
