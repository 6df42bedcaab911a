"""`towtank demo`: a suite passes, the agent gets a plausible bug, and the same suite catches it.

Then a recording of a real model is replayed, with a mistake of its own, and `sweep` finds a bug that has no case.
"""

import contextlib
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from towtank.cli import INTERRUPTED, main
from towtank.core.sentences import Text, msg

FILES = Path(__file__).with_name("demo_files")
AGENT, SUITE, REAL_SUITE = "demo_shop.py", "shop.tank.yaml", "real.tank.yaml"
TILL, TILL_SUITE, FOUND_SUITE = "demo_till.py", "till.tank.yaml", "found.tank.yaml"
Failures = dict[str, set[tuple[str, str]]]
"""For each case that did not pass, the checks that did not, with their statuses."""
MISTAKE = {"asks-who-is-asking": {("not_called", "fail")}}


@dataclass(frozen=True)
class Regression:
    """The bug that the demo plants, and the case and check that must catch it."""

    old: str
    new: str
    case: str
    check: str


REGRESSION = Regression("messages += history[-20:]", "messages += history[-1:]", case="remembers-order", check="sent")


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Leave the agent and its suite in this new folder, to experiment with.",
)
def demo(keep: Path | None) -> None:
    """Watch a suite catch a bug in a small agent, offline."""
    with contextlib.ExitStack() as stack:
        folder = _create(keep) if keep else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="towtank-")))
        _show(folder)
        _show_real_model(folder / "real")
        _show_sweep(folder / "sweep")
    click.echo("\n" + msg("label_try_next", "Try next:"))
    if keep:
        click.echo(
            msg(
                "demo_try_workbench_on",
                "  See both bugs in a browser: towtank ui {shop} {till}",
                shop=keep / "after",
                till=keep / "sweep",
            )
        )
        click.echo(
            msg(
                "demo_try_mending",
                "  Mend {agent}, then: towtank run {suite}",
                agent=keep / "after" / AGENT,
                suite=keep / "after" / SUITE,
            )
        )
        click.echo(
            msg(
                "demo_try_replay",
                "  Replay the real model: towtank run {suite} --mode replay",
                suite=keep / "real" / REAL_SUITE,
            )
        )
        click.echo(
            msg(
                "demo_try_mending",
                "  Mend {agent}, then: towtank run {suite}",
                agent=keep / "sweep" / TILL,
                suite=keep / "sweep" / FOUND_SUITE,
            )
        )
    else:
        click.echo(
            msg(
                "demo_try_workbench",
                "  towtank ui                        in an empty folder: find these bugs yourself, in a browser",
            )
        )
        click.echo(
            msg(
                "demo_try_keeping",
                "  towtank demo --keep playground    keep this agent and its suite, to edit and run again",
            )
        )
    click.echo(msg("demo_try_own_agent", "  towtank run --help                test an agent of your own"))


def example_files() -> dict[str, str]:
    """What the workbench gives a newcomer: the shop with its planted bug, and the till with its own."""
    files = {name: (FILES / name).read_text(encoding="utf-8") for name in (AGENT, SUITE, TILL, TILL_SUITE)}
    return files | {AGENT: files[AGENT].replace(REGRESSION.old, REGRESSION.new)}


def _show(folder: Path) -> None:
    source = (FILES / AGENT).read_text(encoding="utf-8")

    _heading(
        msg(
            "demo_heading_suite_passes",
            "1. A shop's agent passes its suite. The model is scripted: no API key, no network.",
        )
    )
    exit_code, _ = _run_suite(folder / "before", source)
    if exit_code != 0:
        raise click.ClickException(
            str(msg("demo_suite_did_not_pass", "the demo's suite should have passed, but did not."))
        )

    _heading(msg("demo_heading_regression", "2. Someone saves tokens by sending the model less history."))
    click.echo(f"  {AGENT}")
    click.secho(f"  - {REGRESSION.old}", fg="red")
    click.secho(f"  + {REGRESSION.new}\n", fg="green")
    exit_code, failures = _run_suite(folder / "after", source.replace(REGRESSION.old, REGRESSION.new))
    if exit_code != 1 or failures != {REGRESSION.case: {(REGRESSION.check, "fail")}}:
        raise click.ClickException(
            str(
                msg(
                    "demo_regression_missed",
                    'the "{check}" check of {case} alone should have failed.',
                    check=REGRESSION.check,
                    case=REGRESSION.case,
                )
            )
        )

    _heading(msg("demo_heading_caught", "3. Caught, as intended."))
    click.echo(
        msg(
            "demo_regression_explained",
            "The reply and the tool call still look right, but the model was never told the order number.",
        )
    )


def _show_real_model(folder: Path) -> None:
    _heading(
        msg(
            "demo_heading_real_model",
            "4. The sound agent on a recording of a real model. SmolLM2 answers, and judges too.",
        )
    )
    shutil.copytree(FILES / "recordings", folder / "recordings")
    _, failures = _run_suite(folder, (FILES / AGENT).read_text(encoding="utf-8"), REAL_SUITE, "--mode", "replay")
    # So small a judge may be wrong either way, but it must have given a verdict.
    found = {case: checks - {("judge", "fail")} for case, checks in failures.items()}
    if {case: checks for case, checks in found.items() if checks} != MISTAKE:
        raise click.ClickException(
            str(
                msg(
                    "demo_mistake_missed",
                    "the recording should have shown the model's one mistake. Run `make real-model`.",
                )
            )
        )
    click.echo(
        msg(
            "demo_mistake_explained",
            "\nNobody planted that one: the model made up a user id, and read out that account's balance.",
        )
    )


def _show_sweep(folder: Path) -> None:
    _heading(
        msg(
            "demo_heading_sweep",
            "5. A till passes its one case. Now `towtank sweep` tries each fault at each step of it.",
        )
    )
    folder.mkdir()
    for name in (TILL, TILL_SUITE):
        shutil.copyfile(FILES / name, folder / name)
    _, result = _run_command(folder, "sweep", TILL_SUITE, "--emit", FOUND_SUITE)
    if [finding["kind"] for finding in result.get("findings", ())] != ["duplicate_effect"]:
        raise click.ClickException(
            str(msg("demo_double_charge_missed", "the sweep should have found the double charge, and nothing else."))
        )
    click.echo(
        msg(
            "demo_double_charge_explained",
            "\nNobody wrote a case for that: the payment went through, its reply was lost, and the till paid again.",
        )
    )


def _run_suite(folder: Path, agent_source: str, suite: str = SUITE, *options: str) -> tuple[object, Failures]:
    folder.mkdir(exist_ok=True)
    (folder / AGENT).write_text(agent_source, encoding="utf-8")
    shutil.copyfile(FILES / suite, folder / suite)
    exit_code, result = _run_command(folder, "run", suite, *options)
    failures = {}
    for case in result.get("cases", ()):
        checks = (check for trial in case["trials"] for check in trial["checks"])
        if case["status"] != "pass":
            failures[case["id"]] = {(check["check"], check["status"]) for check in checks if check["status"] != "pass"}
    return exit_code, failures


def _run_command(folder: Path, *words: str) -> tuple[object, dict[str, Any]]:
    """Goes through the real command, so that the demo shows exactly what a user would see."""
    result = folder.absolute() / "result.json"
    exit_code: object = 0
    with contextlib.chdir(folder):
        try:
            main.main([*words, "--json", result.name], "towtank")
        except SystemExit as stop:
            exit_code = stop.code or 0
    if exit_code == INTERRUPTED:
        raise SystemExit(INTERRUPTED)
    return exit_code, json.loads(result.read_bytes()) if result.exists() else {}


def _create(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        message = str(
            msg(
                "demo_folder_not_created",
                "cannot create {folder}: {cause}. Name a new folder in a place that you can write to.",
                folder=folder,
                cause=error.strerror,
            )
        )
        raise click.BadParameter(message, param_hint="--keep") from None
    return folder


def _heading(text: Text) -> None:
    click.secho(f"\n{text}\n", bold=True)
