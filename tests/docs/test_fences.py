import shutil

import pytest

from support import ROOT
from support.pages import PAGES, WALKTHROUGHS, titled_fences

EXAMPLES = [
    pytest.param(page, fence, id=f"{page.relative_to(ROOT)}:{fence.line}:{fence.title}")
    for page in PAGES
    if page not in WALKTHROUGHS
    for fence in titled_fences(page)
    if fence.runs
]


@pytest.mark.parametrize(("page", "fence"), EXAMPLES)
def test_example_exits_as_its_fence_says(page, fence, tmp_path, write, cli):
    assert fence.options.keys() <= {"exit", "run"}
    for module in ROOT.glob("examples/shop/*.py"):
        shutil.copy(module, tmp_path)
    # Where a page reuses a title, an example gets the version that a reader has last seen.
    fences = titled_fences(page)
    position = fences.index(fence) + 1
    for neighbour in [*reversed(fences[position:]), *fences[:position]]:
        write(neighbour.title, neighbour.text.encode())

    expected = int(fence.options.get("exit", 0))
    if fence.is_suite:
        outcome = cli("run", fence.title)
        assert outcome.exit_code == expected, outcome.output
    else:
        options = ["-q", "-p", "no:cacheprovider", "-o", "asyncio_default_fixture_loop_scope=function"]
        assert pytest.main([fence.title, *options]) == expected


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
