"""Where a run came from, what has changed since, and so which stored run `--resume` may go on with."""

import datetime
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from towtank.core.check_lists import every_with_key, walk
from towtank.core.errors import InputError
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Sentence, Text, joined, lines, msg
from towtank.core.suite import Suite
from towtank.core.values import plain
from towtank.core.verdict import Verdict
from towtank.core.version import VERSION
from towtank.files.reading import file_digest
from towtank.runtime.imports import short_path
from towtank.store.agent_version import agent_version, changed_code, deployed_services, variables_of
from towtank.store.run import Run, Shard, first_few, load_run, read_header, shard_of, stored_runs

_HARMLESS_OPTIONS = ("concurrency", "max_cost")
"""They decide when a trial runs, and not how it ends."""
_PLAIN_ADDRESS = lazy_pattern(r"(https?://[\w.:\[\]-]+|localhost:\d+|[\d.]+:\d+)(/[a-z-]{0,20}\d?)*")
"""It has no room for a credential: no user, no query, and no token in its path."""
_FLAGS = {"keyword": "-k", "tags": "--tag"}


def provenance(options: Any = None) -> dict[str, Any]:
    """Of a run that starts now. `options` is a mapping or a dataclass."""
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
        "towtank": VERSION,
        "python": sys.version.split()[0],
        "platform": sys.platform,
        "git_commit": git_commit(Path.cwd()),
        "options": plain(options or {}),
    }


def git_commit(folder: Path) -> str | None:
    """Read from git's files, since git itself is slow to start and often absent from a CI image."""
    try:
        git = next(base / ".git" for base in (folder, *folder.parents) if (base / ".git").exists())
        if git.is_file():
            git = git.parent / _read_text(git).removeprefix("gitdir: ")
        head = _read_text(git / "HEAD")
        if not head.startswith("ref: "):
            return head
        branch = head.removeprefix("ref: ")
        if (git / "commondir").exists():
            git /= _read_text(git / "commondir")
        if (git / branch).exists():
            return _read_text(git / branch)
        packed = _read_text(git / "packed-refs").splitlines()
        return next(line.split()[0] for line in packed if line.endswith(f" {branch}"))
    except (StopIteration, OSError, ValueError):
        return None


def input_digests(suites: Iterable[Suite]) -> dict[str, str]:
    """For each suite file, and each table, rules file, schema, prompt and logged trace that one names."""
    files = {file for suite in suites for file in _files_of(suite)}
    return {file: file_digest(file) for file in sorted(files) if os.path.isfile(file)}


def whereabouts(suites: Sequence[Suite]) -> dict[str, Any]:
    """Which agents ran where. From this `compare` tells how two runs differed, and which models it could not see."""
    found = {
        "addresses": _addresses(suites),
        "remote_suites": [suite.name for suite in suites if _is_remote(suite)],
        "services": deployed_services(suites),
    }
    return {key: value for key, value in found.items() if value} | agent_version(suites)


def _is_remote(suite: Suite) -> bool:
    return any(spec and not spec.is_python_object for spec in (suite.agent, *suite.agents.values()))


def _addresses(suites: Iterable[Suite]) -> dict[str, str]:
    """The variables that say where an agent or its model is."""
    names = {name for name in os.environ if name.endswith("_BASE_URL")}
    names.update(variables_of(suites))
    found = {}
    for name in sorted(names & os.environ.keys()):
        value = os.environ[name]
        if _PLAIN_ADDRESS.fullmatch(value) or (name.endswith("PORT") and value.isdigit() and len(value) <= 5):
            found[name] = value
    return found


def changed_inputs(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Sentence]:
    for file in {**before, **now}:
        if file not in before:
            yield msg("input_new", "{file} is new", file=file)
        elif file not in now:
            yield msg("input_left_out", "{file} is left out", file=file)
        elif before[file] != now[file]:
            yield msg("input_differs", "{file} differs", file=file)


def changed_options(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Sentence]:
    for key in {**before, **now}:
        old, new = _shown(before.get(key)), _shown(now.get(key))
        if key not in _HARMLESS_OPTIONS and old != new:
            flag = _FLAGS.get(key, "--" + key.replace("_", "-"))
            yield msg("option_changed", "{flag} was {old} and is {new}", flag=flag, old=old, new=new)


def changed_cases(before: Sequence[CaseInfo], now: Sequence[CaseInfo]) -> Iterator[Sentence]:
    """A variable can change the cases of a file that is itself unchanged."""
    old, new = ({info.key: _terms(info) for info in infos} for infos in (before, now))
    if added := [info.id for info in now if info.key not in old]:
        yield msg("cases_added", "cases added: {ids}", ids=first_few(added))
    if removed := [info.id for info in before if info.key not in new]:
        yield msg("cases_removed", "cases removed: {ids}", ids=first_few(removed))
    if changed := [info.id for info in now if info.key in old and old[info.key] != new[info.key]]:
        yield msg("cases_changed", "cases changed: {ids}", ids=first_few(changed))


def _terms(info: CaseInfo) -> tuple[object, ...]:
    return info.weight, info.tags, info.planned_trials, info.passes_needed, info.stop_early


def _shown(value: Any) -> Text:
    if isinstance(value, list | tuple):
        value = ", ".join(sorted(set(value))) or None
    if value is None or isinstance(value, bool):
        return msg("option_given", "given") if value else msg("option_not_given", "not given")
    return f"{value:.15g}" if isinstance(value, int | float) else f'"{value}"'


def _files_of(suite: Suite) -> set[str]:
    # A case's checks are in its file, while the suite's may come from files of rules.
    sources = filter(None, map(attrgetter("source"), (suite, *suite.cases, *walk(suite.expect))))
    named = [trace for case in suite.cases for trace in case.logged_traces]
    named += [getattr(check, "schema", None) for check in every_with_key("json_schema", suite.expect, suite.cases)]
    prompts = [prompt for variant in suite.variants for prompt in variant.system_prompt]
    named += [name for prompt in prompts for name in (prompt.file, prompt.replacing) if name]
    paths = {os.path.expanduser(name) for name in named if isinstance(name, str)}
    found = {short_path(suite.folder / path if os.path.isfile(suite.folder / path) else Path(path)) for path in paths}
    return found | set(map(attrgetter("file"), sources))


def _read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8").strip()


def run_to_resume(suites: Collection[str], options: Mapping[str, Any], root: Path) -> Run | None:
    """The header of the newest run of these suites, or, if that was asked for otherwise, of an unfinished one before.

    An older run that finished is never taken: its verdict would pass for that of the run that was cut short.
    """
    newest = None
    for run in _runs_of(suites, options.get("shard"), root):
        if run.suites.keys() == set(suites) and not any(changed_options(run.options, options)):
            assert run.folder
            if newest is None:
                return run
            whole = load_run(run.folder)
            return newest if whole.is_complete and not trials_to_redo(whole) else run
        newest = newest or run
    return newest


def require_unchanged(
    run: Run,
    options: Mapping[str, Any],
    inputs: Mapping[str, str],
    planned: Sequence[CaseInfo],
    suites: Sequence[Suite],
) -> None:
    edited = changed_code(run.provenance, agent_version(suites))
    code = [msg("input_differs", "{file} differs", file=file) for file in edited]
    flags = list(changed_options(run.options, options))
    cases = [] if flags else changed_cases([case.info for case in run.cases], planned)
    if changes := [*flags, *changed_inputs(run.provenance["inputs"], inputs), *code, *cases]:
        problem = msg(
            "resume_changed", "cannot resume run {run}, since the suite or its options have changed:", run=run.id
        )
        remedy = msg("undo_change", "Put that back, or leave out --resume to start a new run.")
        raise InputError(lines(joined("\n  ", [problem, *changes]), remedy))


def trials_to_redo(run: Run) -> list[TrialResult]:
    """Stored trials that say nothing of the agent, or whose recording is lost."""
    found = []
    for case in run.cases:
        capped = [trial for trial in case.trials if trial.status == "error" and any(map(_is_capped, _errors(trial)))]
        # A case's recording is written once, from all of its trials, and the calls of earlier ones were not kept.
        is_cut_short = run.options.get("mode") == "record" and (capped or case.trials_not_run)
        is_unwritten = any(error.sentence.find("cannot_write") for trial in case.trials for error in _errors(trial))
        found += case.trials if is_cut_short or is_unwritten else capped
    return found


def _errors(trial: TrialResult) -> list[Verdict]:
    return [verdict for verdict in trial.objections if verdict.status == "error" and trial.status != "pass"]


def _is_capped(error: Verdict) -> bool:
    return error.check == "max_cost" or error.sentence.find("stopped_by_cost_cap") is not None


def _runs_of(suites: Collection[str], given_shard: str | None, root: Path) -> Iterator[Run]:
    """Newest first. Only `towtank run` notes its inputs, and the other shards of a matrix are runs of their own."""
    shard = Shard.parse(given_shard) if given_shard else None
    for run in map(read_header, stored_runs(root)):
        other = shard_of(run)
        is_sibling = shard and other and shard.total == other.total and shard != other
        if "inputs" in run.provenance and not is_sibling and not run.suites.keys().isdisjoint(suites):
            yield run
