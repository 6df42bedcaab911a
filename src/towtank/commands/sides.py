"""How the two sides of a comparison differed, and so what it takes to run each again."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

from towtank.analysis.comparison import Comparison
from towtank.commands.repeat import Side
from towtank.core.errors import InputError
from towtank.core.sentences import lines, msg
from towtank.report.explanation import command_line
from towtank.store.agent_version import changed_code, changed_variables, variable_digest
from towtank.store.provenance import git_commit
from towtank.store.run import STORE, Run

_UNKNOWN_VALUES = ("VALUE_OF_A", "VALUE_OF_B")
"""They stand in a printed command, since only a variable's digest is stored."""


def repeat_commands(comparison: Comparison, words: list[str], sides: tuple[Side, Side]) -> list[str]:
    """One or two commands that decide the suspects. `words` are the command so far, and `sides` what the user gave."""
    (a, b), checkout = _completed(comparison, sides)
    words = [*words, "--repeat"]
    if a.folder is not None:
        words += ["--a-dir", a.folder]
    for flag, side in (("--a-env", a), ("--b-env", b)):
        for name, value in side.variables.items():
            words += [flag, f"{name}={value}"]
    return [command_line(each) for each in (checkout, words) if each]


def require_sides(comparison: Comparison, words: list[str], sides: tuple[Side, Side]) -> None:
    """Repeats of B against B would clear any regression, and so would those of A against A."""
    of_a, of_b = (run.provenance.get("git_commit") for run in (comparison.a, comparison.b))
    if of_b and of_b not in (of_a, git_commit(Path.cwd())):
        problem = msg("b_is_elsewhere", "B ran at commit {commit}, and this folder is not at it. ", commit=of_b)
        raise InputError(problem + msg("check_out_b", "Check that out, or compare with a new run."))
    is_unfilled = any(value in _UNKNOWN_VALUES for side in sides for value in side.variables.values())
    if is_unfilled or _completed(comparison, sides)[0] != sides:
        problem = msg("sides_not_given", "A and B did not both run as they would here, so nothing was repeated. Run:")
        commands = [f"  {command}" for command in repeat_commands(comparison, words, sides)]
        remedy = msg("say_same_code", 'If A is the code in this folder, say so with "--a-dir .".')
        raise InputError(lines(problem, *commands, remedy))


def _completed(comparison: Comparison, sides: tuple[Side, Side]) -> tuple[tuple[Side, Side], list[str]]:
    """The sides with all that they lack, and the command that makes A's folder if one is needed."""
    a = _with_variables(sides[0], comparison.a, comparison.b, _UNKNOWN_VALUES[0])
    b = _with_variables(sides[1], comparison.b, comparison.a, _UNKNOWN_VALUES[1])
    if a.folder is not None or not _is_other_code(comparison, has_variables=bool(a.variables or b.variables)):
        return (a, b), []
    commit, prefix = comparison.a.provenance.get("git_commit"), _git("rev-parse", "--show-prefix")
    if not (isinstance(commit, str) and commit.isalnum()) or prefix is None:
        return (replace(a, folder="FOLDER_OF_A"), b), []
    tree = Path(STORE, "checkouts", commit[:12])
    # Without --force, git refuses a path that it knew before the store was deleted.
    checkout = [] if tree.exists() else ["git", "worktree", "add", "--force", "--detach", tree.as_posix(), commit]
    return (replace(a, folder=(tree / prefix).as_posix()), b), checkout


def _with_variables(side: Side, run: Run, other: Run, unknown: str) -> Side:
    """An empty value stands for a variable that only the other side had."""
    own, others = (each.provenance.get("addresses", {}) for each in (run, other))
    differing = {name: own.get(name, "") for name in own | others if own.get(name) != others.get(name)}
    lacking = {name: value for name, value in differing.items() if os.environ.get(name, "") != value}
    for name in changed_variables(run.provenance, other.provenance):
        digest = run.provenance["variables"].get(name, "")
        if name not in differing and variable_digest(name, os.environ.get(name, "")) != digest:
            lacking[name] = unknown if digest else ""
    return replace(side, variables={**lacking, **side.variables})


def _is_other_code(comparison: Comparison, has_variables: bool) -> bool:
    a, b = comparison.a.provenance, comparison.b.provenance
    if a.get("git_commit") != b.get("git_commit") or changed_code(a, b):
        return True
    if any(b["inputs"].get(file, digest) != digest for file, digest in a["inputs"].items()):
        return True
    other_suites = any(each.pair.a.info.suite != each.pair.b.info.suite for each in comparison.suspects)
    if has_variables or other_suites or a.get("variant") != b.get("variant"):
        return False
    # Nothing else tells them apart, so look for an edit that was not committed when B ran.
    is_edited = a.get("git_commit") != git_commit(Path.cwd()) or bool(_git("diff", "--name-only", "HEAD"))
    return is_edited or comparison.sends_other_prompts()


def _git(*words: str) -> str | None:
    try:
        done = subprocess.run(["git", *words], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout).strip()
