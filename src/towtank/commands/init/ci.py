"""A CI job that runs a project's suites."""

import json
import re
import shlex
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from towtank.commands.init.variables import JobVariables, job_variables
from towtank.core.errors import InputError
from towtank.core.sentences import Sentence, msg
from towtank.store.packaging import has_one_package, setuptools_guesses_packages
from towtank.store.recordings import folder_for
from towtank.suite.selection import find_suites

_REMEDY = msg(
    "give_install_from",
    " Give --install-from a Git URL (git+https://HOST/towtank.git@TAG), or a wheel's URL or path in the repository.",
)
_NOT_ON_INDEX = msg("not_on_an_index", "towtank is on no public index, so a package of that name is somebody else's.")
_NO_ORIGIN = msg(
    "no_install_source", "the job must install towtank, but this copy came from no place that CI can reach."
)
_REPLAYS = msg(
    "job_replays", "This replays the recordings. To ask the real model, remove --mode replay and give its key."
)
_STAND_IN_ADDRESS = "https://model.invalid/v1"
_STANDS_IN = msg("job_address_stands_in", "A replay needs no real address. For the real model, give that too.")
_REPORTS = "--html towtank-report.html --markdown towtank-summary.md --junit towtank-junit.xml"
_LISTED_DEPENDENCIES = (
    """python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; """
    r"""print(*project.get("dependencies", []), sep="\n")' | pip install -r /dev/stdin"""
)
_ON_GITHUB = {
    "to_block": msg("github_to_block", "To block merges, make this job a required status check of the branch."),
    "need_key": msg("github_need_key", "Cases without a script or a recording need the model's key:"),
}
_ON_GITLAB = {
    "to_block": msg(
        "gitlab_to_block", 'To block merges, turn on "Pipelines must succeed" in the project\'s merge request settings.'
    ),
    "need_key": msg(
        "gitlab_need_key", "Cases without a script or a recording need the model's key, as a masked CI/CD variable."
    ),
}
_GITHUB = """\
name: towtank

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]

permissions:
  contents: read

jobs:
  # {to_block}
  towtank:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    defaults:
      run:
        working-directory: {folder}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "{python}"
      - name: Install
        run: |
          {install}
      - name: Run the suites
        run: {run}
        {variables}
      - name: Write the summary
        if: ${{{{ !cancelled() }}}}
        run: if [ -f towtank-summary.md ]; then cat towtank-summary.md >> "$GITHUB_STEP_SUMMARY"; fi
      - name: Upload the report
        if: ${{{{ !cancelled() }}}}
        uses: actions/upload-artifact@v6
        with:
          name: towtank-report
          path: |
            {prefix}towtank-report.html
            {prefix}towtank-junit.xml
"""
_GITLAB = """\
# {to_block}
# {need_key}
#   {names}
towtank:
  stage: test
  image: python:{python}
  timeout: 30m{variables}
  script:
    - |
      {install}
    - {run}
  artifacts:
    when: always
    paths:
      - {html}
      - {summary}
    reports:
      junit: {junit}
"""


class CiJob(NamedTuple):
    """A job's file, and what its user must still do."""

    path: Path
    text: str
    advice: list[Sentence]


def ci_job(service: str, source: str | None) -> CiJob:
    """For the suites under the working directory, which may be a folder inside the repository."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    folder = here.relative_to(root).as_posix()
    prefix, python = "" if here == root else f"{folder}/", "{}.{}".format(*sys.version_info)
    # First, so that a project which lists towtank by name does not fetch it from an index.
    install = [f"pip install {shlex.quote(_checked(source) if source else _own_source(root))}", _dependencies(here)]
    run, comments = f"towtank run {_REPORTS}", dict(_ON_GITHUB if service == "github" else _ON_GITLAB)
    suites = _suites_in(here)
    recordings = [path for suite in suites if (path := folder_for(suite.parent, suite.name)).is_dir()]
    variables = job_variables(here, suites, recordings)
    to_do: list[Sentence] = []
    if variables.required:
        names = ", ".join(variables.required)
        to_do.append(msg("job_lacks_variables", "CI has no .env, so set these in the job: {names}.", names=names))
    if recordings:
        run, comments["need_key"] = f"towtank run --mode replay {_REPORTS}", _REPLAYS
    if service == "github":
        steps = ("\n" + " " * 10).join(install)
        env = ("\n" + " " * 8).join(_github_env(variables, comments.pop("need_key"), to_do))
        text = _GITHUB.format(
            folder=_quoted(folder), python=python, install=steps, run=run, prefix=prefix, variables=env, **comments
        )
        advice = msg("github_advice", 'To block merges, make "towtank" a required status check of the branch.')
        return CiJob(root / ".github/workflows/towtank.yml", text, [*to_do, advice])
    steps = "\n      ".join([f"cd {shlex.quote(folder)}", *install] if prefix else install)
    files = {"html": "report.html", "summary": "summary.md", "junit": "junit.xml"}
    paths = {key: _quoted(f"{prefix}towtank-{name}") for key, name in files.items()}
    settings = _settings(variables, lambda _: _quoted(_STAND_IN_ADDRESS))
    env = "\n  ".join(["", "variables:", *settings]) if settings else ""
    names = ", ".join([*variables.for_live_model, *variables.addresses])
    heading = "".join(f"# {line}\n" for line in to_do)
    text = heading + _GITLAB.format(
        python=python, install=steps, run=run, variables=env, names=names, **paths, **comments
    )
    advice = msg("gitlab_advice", 'To block merges, turn on "Pipelines must succeed".')
    if (root / ".gitlab-ci.yml").exists():
        advice = msg("gitlab_include", "In .gitlab-ci.yml, include .gitlab/towtank.yml. {advice}", advice=advice)
        return CiJob(root / ".gitlab/towtank.yml", text, [*to_do, advice])
    return CiJob(root / ".gitlab-ci.yml", text, [*to_do, advice])


def _github_env(variables: JobVariables, need_key: Sentence, to_do: list[Sentence]) -> list[str]:
    """A secret that does not exist reads as an empty text, which would hide a default. So those are commented out."""
    settings = _settings(variables, lambda name: f"${{{{ secrets.{name} || '{_STAND_IN_ADDRESS}' }}}}")
    required, for_live_model = _secrets(variables.required), _secrets(variables.for_live_model)
    if settings:
        return ["env:", *settings, *(f"  # {line}" for line in (*to_do, *required, need_key, *for_live_model))]
    if required:
        later = [f"  # {line}" for line in (need_key, *for_live_model)]
        return [f"# {line}" for line in (*to_do, "env:", *(f"  {secret}" for secret in required), *later)]
    return [f"# {need_key}", "# env:", *(f"#   {line}" for line in for_live_model)]


def _secrets(names: list[str]) -> list[str]:
    return [f"{name}: ${{{{ secrets.{name} }}}}" for name in names]


def _settings(variables: JobVariables, address_for: Callable[[str], str]) -> list[str]:
    lines = [f"{name}: {_quoted(value)}" for name, value in variables.values.items()]
    if variables.addresses:
        lines += [f"# {_STANDS_IN}", *(f"{name}: {address_for(name)}" for name in variables.addresses)]
    return [f"  {line}" for line in lines]


def _suites_in(folder: Path) -> list[Path]:
    try:
        return find_suites([folder])
    except InputError:
        # A job may be written before the first suite.
        return []


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _dependencies(folder: Path) -> str:
    if (folder / "requirements.txt").is_file():
        return "pip install -r requirements.txt"
    project = folder / "pyproject.toml"
    written = project.read_bytes() if project.is_file() else b""
    if b"[project]" in written:
        is_package = b"[build-system]" in written and has_one_package(folder)
        return "pip install ." if is_package or not setuptools_guesses_packages(folder) else _LISTED_DEPENDENCIES
    return "# " + str(msg("ci_install_dependencies", "Install what your agent needs here."))


def _checked(source: str) -> str:
    if not source.isprintable() or not ("/" in source or source.endswith((".whl", ".tar.gz"))):
        raise InputError(_NOT_ON_INDEX + _REMEDY)
    # pip does not take an address in the forms that `git clone` does.
    source = re.sub(r"^(git@[\w.-]+):/?", r"ssh://\1/", source)
    is_repository = re.fullmatch(r"ssh://\S+|(?:(?:https?|file)://\S+\.git|https?://\S+/towtank)/?(?:@\S+)?", source)
    return f"git+{source}" if is_repository else source


def _own_source(root: Path) -> str:
    """Where the installer says that this copy came from (PEP 610), if a CI machine can reach that too."""
    try:
        origin = json.loads(metadata.distribution("towtank").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    url = urlsplit(origin.get("url", ""))
    path = Path(url2pathname(url.path))
    if url.scheme == "file" and path.is_relative_to(root) and path.exists():
        ups = "../" * len(Path.cwd().relative_to(root).parts)
        return f"{ups or './'}{path.relative_to(root).as_posix()}"
    if url.scheme in ("", "file"):
        raise InputError(_NO_ORIGIN + _REMEDY)
    address = re.sub(r"^(https?://)[^/]*@", r"\1", url.geturl())
    if vcs := origin.get("vcs_info"):
        address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    if inner := origin.get("subdirectory"):
        address += f"#subdirectory={inner}"
    return f"towtank @ {address}"
