"""`surface.txt` pins the names that the user docs show. Nothing in it may go; what it lacks may change freely.

A check's Python keywords are its keys in a suite, so they are pinned once, under [suite].
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import click
import pytest

import towtank
from towtank.checks import judged
from towtank.cli import COMMANDS, main
from towtank.commands.logs import redaction
from towtank.core.fault import all_faults
from towtank.core.matching.patterns import _MATCHERS
from towtank.core.settings.services import GatewaySettings
from towtank.core.shape import build
from towtank.intercept.loopback import addresses
from towtank.pytest_plugin import flags
from towtank.pytest_plugin.fixture import Agent, Tank, Turn
from towtank.suite.tables.columns import NAMES

LIST = Path(__file__).with_name("surface.txt")
# Another process, since other tests define checks and agent forms of their own.
PRINT_SCHEMA = "import json, towtank.suite.schema as s; print(json.dumps(s.suite_schema()))"


def parameters(name, function):
    """A line for each with its default, and another with its position if it has one."""
    yield name
    if inspect.isclass(function) and issubclass(function, Exception):
        return
    taken = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(taken, 1):
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = repr(one.default) if isinstance(one.default, str | int | float | tuple | None) else "..."
        yield f"{name}({stars}{one.name})" if one.default is one.empty else f"{name}({one.name}={default})"
        if one.kind <= one.POSITIONAL_OR_KEYWORD:
            yield f"{name}({position}: {one.name})"


def members(cls):
    for name in dir(cls):
        if not (name.startswith("_") or hasattr(tuple, name)):
            is_method = inspect.isroutine(member := getattr(cls, name))
            yield from parameters(f"{cls.__name__}.{name}", member) if is_method else [f"{cls.__name__}.{name}"]


def python_names():
    for name in towtank.__all__:
        yield from parameters(name, getattr(towtank, name))
    for cls in (towtank.Trace, towtank.Step, towtank.Verdict):
        yield from members(cls)
    for method in ("evaluate", "prepare"):
        yield from parameters(f"Check.{method}", getattr(towtank.Check, method))


def commands():
    for name in COMMANDS:
        yield name
        arguments = 0
        for one in main.get_command(click.Context(main), name).params:
            if isinstance(one, click.Argument):
                arguments += 1
                yield f"{name} argument {arguments}" + "..." * (one.nargs < 0)
                continue
            values = getattr(one.type, "choices", ["" if one.is_flag else " ".join(["VALUE"] * one.nargs)])
            yield from (f"{name} {flag} {value}".strip() for flag in one.opts for value in values)
            if one.envvar:
                yield f"{name} reads {one.envvar}"


def pytest_flags():
    found = []
    group = SimpleNamespace(addoption=lambda flag, **_: found.append(flag))
    flags.add_to(SimpleNamespace(getgroup=lambda *_: group))
    return found


def suite_keys():
    """Each mapping's keys are listed once, under the shortest path to it. `-> PATH` points there."""
    schema = json.loads(subprocess.run([sys.executable, "-c", PRINT_SCHEMA], capture_output=True, check=True).stdout)
    homes, waiting = {}, [("", schema)]

    def visit(path, node):
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name not in homes:
                homes[name] = path
                yield from visit(path, schema["definitions"][name])
            elif homes[name] != path:
                yield f"{path} -> {homes[name]}"
        yield from (f"{path} = {value}" for value in node.get("enum", ()))
        for key, inner in node.get("properties", {}).items():
            yield (longer := f"{path}.{key}".lstrip("."))
            waiting.append((longer, inner))
        if isinstance(inner := node.get("additionalProperties"), dict):
            waiting.append((f"{path}.NAME", inner))
        forms = [node[key] for key in ("then", "else", "items") if key in node]
        for inner in (*forms, *node.get("anyOf", ()), *node.get("allOf", ())):
            yield from visit(path, inner)

    for path, node in waiting:
        yield from visit(path, node)


def variables():
    class Asked(dict):
        def get(self, name):
            read.append(f"reads {name}")
            return super().get(name)

    read = [f"reads {redaction.VARIABLE}"]
    with mock.patch.object(judged, "variables", lambda: Asked(TOWTANK_JUDGE_MODEL="m")):
        judged.judge_of(SimpleNamespace(suite=SimpleNamespace(judge=None)))
    settings = build(
        GatewaySettings, {"http": {"NAME": "http://a.invalid"}, "mcp": {"NAME": {"command": "a"}}, "otlp": True}
    )
    given = addresses.variables_for(settings, "URL", every_api=True, offline=False)
    return read + [f"sets {name}={value}" for name, value in given.items()]


SECTIONS = {
    "python": python_names,
    "fixture": lambda: [line for cls in (Tank, Agent, Turn) for line in members(cls)],
    "commands": commands,
    "pytest": pytest_flags,
    "suite": suite_keys,
    "columns": lambda: NAMES,
    "matchers": lambda: _MATCHERS,
    "faults": lambda: [f"{kind} {fault.name}" for fault in all_faults() for kind in fault.kinds],
    "variables": variables,
}


def listed(section):
    block = LIST.read_text(encoding="utf-8").partition(f"[{section}]\n")[2]
    return block.partition("\n\n")[0].splitlines()


@pytest.mark.parametrize("section", SECTIONS)
def test_nothing_that_the_docs_show_is_gone(section):
    promised = set(listed(section))
    gone = "\n".join(sorted(promised - set(SECTIONS[section]())))
    assert promised
    assert not gone, f"Users rely on these, so they cannot be removed or renamed:\n{gone}"
