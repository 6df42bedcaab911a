"""Every fence of every page is run, or else read by the real loader or command line."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest

import towtank
from support import ROOT
from support.pages import PAGES, WALKTHROUGHS, fences, is_followed, titled_fences
from support.walkthrough import check_shown
from towtank.cli import main
from towtank.core.shape import written_fields
from towtank.core.suite import Case, Suite
from towtank.files.yaml import read_yaml
from towtank.suite.loader import load_suite, load_without_cases

# A diagram, and what tests/commands/shadow/test_nginx.py runs.
NOT_FOR_THIS_MODULE = {("architecture.md", "text"), ("shadow.md", "nginx")}
ONLY_FOR_A_CASE = written_fields(Case).keys() - written_fields(Suite).keys()


def way_to_test(page, fence):
    """The name of the test that takes this fence, or None if it would escape them all."""
    if not fence.options.keys() <= {"exit", "run"}:
        return None
    if (page.name, fence.language) in NOT_FOR_THIS_MODULE:
        return "elsewhere"
    if fence.language == "sh":
        return "command"
    if fence.language == "diff" or (fence.language == "text" and not fence.title):
        is_output = fence.language == "text" and any(output_of(page, other) == fence for other in fences(page))
        return "elsewhere" if is_followed(page) or is_output else None
    if not fence.title:
        return {"yaml": "fragment", "csv": "fragment", "python": "snippet"}.get(fence.language)
    if page in WALKTHROUGHS:
        return "elsewhere"
    if fence.runs:
        return "example"
    if fence.is_suite:
        return "suite"
    is_used = any(Path(fence.title).stem in other.text for other in fences(page) if other != fence)
    return "elsewhere" if is_used and not fence.is_only_parsed else None


def output_of(page, fence):
    """The `text` fence right below a suite that runs, or None."""
    for above, below in itertools.pairwise(fences(page)):
        if above == fence and fence.is_suite and fence.runs and below.language == "text" and not below.title:
            return below
    return None


WAYS = [(page, fence, way_to_test(page, fence)) for page in PAGES for fence in fences(page)]


def each(way):
    chosen = [
        pytest.param(page, fence, id=f"{page.relative_to(ROOT)}:{fence.line}:{fence.title}")
        for page, fence, its_way in WAYS
        if its_way == way
    ]
    return pytest.mark.parametrize(("page", "fence"), chosen)


@pytest.fixture
def files(page, fence, tmp_path, write):
    """The example shop, and the page's files. Where a title is reused, the version that a reader has last seen."""
    for module in ROOT.glob("examples/shop/*.py"):
        shutil.copy(module, tmp_path)
    below = [other for other in titled_fences(page) if other.line > fence.line]
    above = [other for other in titled_fences(page) if other.line <= fence.line]
    for neighbour in [*reversed(below), *above]:
        if neighbour.language != "diff":
            write(neighbour.title, neighbour.text.encode())


def test_no_fence_escapes():
    assert [f"{page.relative_to(ROOT)}:{fence.line}" for page, fence, way in WAYS if way is None] == []


@each("example")
def test_example_exits_as_its_fence_says(page, fence, files, cli):
    expected = int(fence.options.get("exit", 0))
    if fence.is_suite:
        outcome = cli("run", fence.title)
        assert outcome.exit_code == expected, outcome.output
        if shown := output_of(page, fence):
            check_shown(shown.text, outcome.output, f"{page.name}:{shown.line}")
    else:
        options = ["-q", "-p", "no:cacheprovider", "-o", "asyncio_default_fixture_loop_scope=function"]
        assert pytest.main([fence.title, *options]) == expected


@each("suite")
def test_suite_that_cannot_run_here_loads(fence, files):
    load = load_suite if "cases" in read_yaml(fence.text, fence.title) else load_without_cases
    assert load(fence.title).agent


def load_fragment(language, text, write):
    """Loads a small suite that holds the fragment: a table of cases, a list of rules, or keys of a suite or case."""
    case = {"input": "Hi", "expect": {"contains": "Hello"}}
    if language == "csv":
        write("fragment.csv", text.encode())
        keys = {"cases": "fragment.csv"}
    else:
        keys = read_yaml(text, "fragment")
    if isinstance(keys, list):
        keys = {"rules": keys}
    if keys.keys() & {"turns", "trace", "simulated_user"}:
        del case["input"]
    if keys.keys() & ONLY_FOR_A_CASE:
        keys = {"cases": [case | keys]}
    agent = {} if "agents" in keys else {"agent": "shop:agent"}
    for prompt in re.findall(r"[\w/-]+\.txt", text):
        write(prompt, "Be brief.")
    return load_suite(write("fragment.tank.json", json.dumps({**agent, "cases": [case], **keys})))


@each("fragment")
def test_fragment_loads_as_part_of_a_suite(fence, files, write):
    assert load_fragment(fence.language, fence.text, write).cases


@each("snippet")
def test_snippet_runs_with_the_public_names(fence, files):
    exec(fence.text, {name: getattr(towtank, name) for name in towtank.__all__})


def parse_command(line):
    """Raises if the shell, towtank's command line or the Makefile would refuse the line. Runs nothing."""
    subprocess.run(["sh", "-n", "-c", line], check=True)
    words = shlex.split(re.sub(r"\$\w+", "1", line), comments=True)
    words = list(itertools.dropwhile(re.compile(r"\w+=").match, words))
    for word in words:
        assert not word.startswith("examples/") or (ROOT / word).exists(), f"there is no {word}"
    if words[:1] == ["make"]:
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
        assert words[1] in targets, f"there is no target {words[1]}"
    if words[:1] == ["towtank"]:
        command = main.get_command(click.Context(main), words[1])
        command.make_context(words[1], words[2:])


@each("command")
def test_commands_parse(page, fence):
    for line in fence.commands:
        parse_command(line)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("towtank runn", click.UsageError),
        ("TAG=1 towtank run --wach", click.NoSuchOption),
        ("towtank run --repeat often", click.BadParameter),
        ("towtank run examples/gone", AssertionError),
        ("make tests", AssertionError),
        ("ray start 'open", subprocess.CalledProcessError),
    ],
)
def test_wrong_command_is_found(line, error):
    with pytest.raises(error):
        parse_command(line)


@pytest.mark.parametrize(
    ("language", "text"),
    [("yaml", "gate: {pas_rate: 1}"), ("yaml", "script: [{txet: a}]"), ("yaml", "- {nmae: a}"), ("csv", "input\nHi")],
)
def test_wrong_fragment_is_found(language, text, write):
    with pytest.raises(towtank.InputError):
        load_fragment(language, text, write)


@pytest.mark.parametrize("opening", ["json", "text", "diff", 'python title="unused.py"', "sh rnu=no"])
def test_fence_that_no_test_takes_is_found(opening, write):
    page = write("page.md", f"```{opening}\nx\n```")
    assert way_to_test(page, fences(page)[0]) is None


def test_readme_has_an_example_that_runs():
    assert any(fence.runs for fence in titled_fences(ROOT / "README.md"))


def test_titles_and_options_decide_which_fences_run(write):
    page = write(
        "page.md",
        """
        ```yaml title="a.tank.yaml" exit=1
        ```
        ```yaml title="b.tank.yaml" run=no
        ```
        ```python title="helper.py"
        ```
        ```yaml
        ```
        - In a list:
          ```python title="test_c.py"
          ```
        """,
    )
    assert [(fence.title, fence.runs, fence.options) for fence in titled_fences(page)] == [
        ("a.tank.yaml", True, {"exit": "1"}),
        ("b.tank.yaml", False, {"run": "no"}),
        ("helper.py", False, {}),
        ("test_c.py", True, {}),
    ]
