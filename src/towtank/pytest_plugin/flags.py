"""The plugin's command-line options, and the engine's options that follow from them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from towtank.core.options import Options

OUTPUTS = ("--tank-json", "--tank-html", "--tank-markdown")
_NUMBERS = ("concurrency", "repeat", "timeout", "max_cost")
_OF_THE_ENGINE = (*_NUMBERS, "mode", "only_missing", "prune", "update_snapshots", "baseline")


def asks_for_help(config: pytest.Config) -> bool:
    return not {"-h", "--help"}.isdisjoint(config.invocation_params.args)


def add_to(parser: pytest.Parser, *, with_help: bool = False) -> None:
    """The help needs towtank's sentences, which a run of pytest should not have to import."""
    helps: dict[str, str] = {}
    if with_help:
        from towtank.pytest_plugin.help import HELP

        helps = {name: str(sentence) for name, sentence in HELP.items()}
    group = parser.getgroup("towtank", helps.get("towtank", ""))

    def add(flag: str, **settings: Any) -> None:
        group.addoption(flag, help=helps.get(flag), **settings)

    add("--tank-concurrency", metavar="N", type=int)
    add("--tank-repeat", metavar="N", type=int)
    add("--tank-timeout", metavar="SECONDS", type=float)
    add("--tank-max-cost", metavar="AMOUNT", type=float)
    modes = ("live", "record", "replay")
    add("--tank-mode", choices=modes, default="live")
    add("--tank-only-missing", action="store_true")
    add("--tank-prune", action="store_true")
    add("--tank-update-snapshots", action="store_true")
    add("--tank-json", metavar="FILE")
    add("--tank-html", metavar="FILE")
    add("--tank-markdown", metavar="FILE")
    add("--tank-baseline", metavar="RUN")


def engine_options(config: pytest.Config) -> "Options":
    from towtank.core.options import Options

    return Options(**{name: config.getoption(f"tank_{name}") for name in _OF_THE_ENGINE})


def for_running_again(config: pytest.Config) -> list[str]:
    """The options that can change one case's verdict."""
    given = {flag: config.getoption(flag) for flag in ("--tank-repeat", "--tank-timeout")}
    mode = [] if config.option.tank_mode == "live" else [f"--tank-mode={config.option.tank_mode}"]
    if config.option.tank_only_missing:
        mode.append("--tank-only-missing")
    return mode + [f"{flag}={value:.15g}" for flag, value in given.items() if value is not None]


def output_file(config: pytest.Config, flag: str) -> Path | None:
    name: str | None = config.getoption(flag)
    return None if name is None else config.invocation_params.dir / name


def require_valid(config: pytest.Config) -> None:
    """Imports nothing more of towtank unless one of the options is given."""
    numbers = {f"tank_{name}": config.getoption(f"tank_{name}") for name in _NUMBERS}
    has_number = any(value is not None for value in numbers.values())
    outputs = [] if hasattr(config, "workerinput") else [flag for flag in OUTPUTS if output_file(config, flag)]
    if not (has_number or outputs or config.option.tank_only_missing or config.option.tank_prune):
        return
    from towtank.core.errors import InputError
    from towtank.core.options import require_positive

    try:
        require_positive(**numbers)
        engine_options(config).require_consistent("--tank-")
        _require_writable({flag: config.invocation_params.dir / config.getoption(flag) for flag in outputs})
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _require_writable(outputs: dict[str, Path]) -> None:
    from towtank.core.sentences import msg
    from towtank.files.writing import require_writable
    from towtank.suite.selection import SUITE_ENDINGS

    taken: dict[Path, str] = {}
    for flag, path in outputs.items():
        # `pytest --tank-json *.tank.yaml` takes the first suite as the file to write.
        if path.name.lower().endswith((*SUITE_ENDINGS, ".py")):
            problem = msg(
                "flag_would_overwrite",
                "{flag} would overwrite {name}. Write the result to another file.",
                flag=flag,
                name=path.name,
            )
            raise pytest.UsageError(str(problem))
        first = taken.setdefault(path.resolve(), flag)
        if first != flag:
            problem = msg(
                "flags_name_one_file",
                "{first} and {flag} name the same file. Give each its own.",
                first=first,
                flag=flag,
            )
            raise pytest.UsageError(str(problem))
        require_writable(path)
