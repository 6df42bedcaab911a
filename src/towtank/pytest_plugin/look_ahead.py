"""When a case may start before pytest reaches it."""

import pytest

WINDOW_PER_SLOT = 4
"""More cases wait than can run, so that one slow case does not leave the slots empty."""


def why_not(item: pytest.Function) -> str:
    """Why cases must wait for their turn, if they must."""
    option = item.config.option
    if hasattr(item.config, "workerinput"):
        return "an xdist worker does not know which cases it will get"
    for flag, name in (("-x or --maxfail", "maxfail"), ("--pdb", "usepdb"), ("--trace", "trace"), ("--sw", "stepwise")):
        if getattr(option, name, None):
            return f"{flag} is given"
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        # Outside a class, a class-scoped fixture is set up for each test.
        if definitions and definitions[-1].scope in ("function", "class"):
            return f'the fixture "{name}" is set up for each case'
    if any(hook.plugin_name.endswith("conftest.py") for hook in item.ihook.pytest_runtest_setup.get_hookimpls()):
        return "pytest_runtest_setup in a conftest.py may skip a case"
    return ""


def may_be_skipped(item: pytest.Item) -> bool:
    return any(
        mark.name in ("skip", "skipif") or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        for mark in item.iter_markers()
    )
