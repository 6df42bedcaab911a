"""The pytest plugin. pytest loads it for every project, so the rest of towtank waits until a test needs it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from towtank.pytest_plugin import flags

if TYPE_CHECKING:
    from towtank.pytest_plugin.fixture import Tank

_SUITE_ENDINGS = (".tank.yaml", ".tank.yml", ".tank.json")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    config = pluginmanager.get_plugin("pytestconfig")
    flags.add_to(parser, with_help=isinstance(config, pytest.Config) and flags.asks_for_help(config))


def pytest_configure(config: pytest.Config) -> None:
    flags.require_valid(config)
    if any(config.getoption(flag) is not None for flag in (*flags.OUTPUTS, "--tank-baseline")):
        from towtank.pytest_plugin.session import run_of

        run_of(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    from towtank.pytest_plugin.session import run_of

    node.workerinput["towtank_token"] = run_of(node.config).token


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.lower().endswith(_SUITE_ENDINGS):
        return None
    if file_path.name.startswith(".") and not parent.session.isinitpath(file_path):
        return None
    from towtank.pytest_plugin.suite_file import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@pytest.fixture
def tank(request: pytest.FixtureRequest) -> Iterator["Tank"]:
    """Opens conversations with an agent: `tank.open("shop:agent").say("Hello")`."""
    from towtank.pytest_plugin.fixture import Tank

    with Tank(request.node) as opened:
        yield opened
