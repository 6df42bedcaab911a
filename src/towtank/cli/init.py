"""`towtank init`."""

from pathlib import Path
from typing import Any

import click

from towtank.cli.options import agent_options, file_option, require_factory
from towtank.cli.progress import progress_lines
from towtank.commands.init.ci import ci_job
from towtank.commands.init.command import write_first_suite
from towtank.commands.init.files import require_free, write_file, write_schema
from towtank.commands.selection import load_one_suite, showing_notices
from towtank.core.errors import InputError
from towtank.core.sentences import Text, msg
from towtank.report.text import inert


@click.command()
@click.argument("agent", required=False)
@agent_options
@click.option("--allow-host", "hosts", metavar="HOST", multiple=True, help="A host that the agent may reach.")
@file_option("--emit", "The suite to write.  [default: MODULE.tank.yaml]")
@file_option("--xlsx", "Also write a workbook of cases for testers, with the agent's tools in drop-down lists.")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Write a job that gates merges.")
@click.option("--install-from", metavar="SOURCE", help="The Git URL or wheel from which that job installs towtank.")
@click.option("--schema", is_flag=True, help="Write the editor schema anew. AGENT may then be a suite with plugins.")
def init(agent: str | None, ci: str | None, install_from: str | None, schema: bool, **flags: Any) -> None:
    """Write a first suite from an agent's real tools, with those tools stubbed and no API key.

    AGENT is module:attribute, file.py:attribute or a URL. Leave it out to write only --ci or --schema.

    Exit status: 0 written, 2 bad usage or input, or a file is in the way, 130 interrupted.
    """
    folder = Path.cwd()
    if schema and agent and Path(agent).is_file():
        load_one_suite(agent)
        folder, agent = Path(agent).absolute().parent, None
    if not agent and (any(flags.values()) or not (ci or schema)):
        raise InputError(msg("init_needs_agent", "name the agent, as in: towtank init shop:agent"))
    require_factory(flags["method"], flags["factory"])
    if install_from and not ci:
        raise InputError(msg("install_from_needs_ci", "--install-from goes with --ci. Add --ci github or --ci gitlab."))
    job = ci_job(ci, install_from) if ci else None
    if job:
        require_free(job.path, msg("remove_or_leave_ci_out", "Remove it, or leave --ci out."))
    steps = []
    if agent:
        progress = progress_lines(lambda: msg("progress_trying_tools", "loading the agent and trying its tools"))
        with showing_notices():
            steps = write_first_suite(agent, say=_echo, progress=progress, **flags)
    elif schema:
        write_schema(folder, _echo)
    if job:
        _echo(write_file(job.path, job.text))
        steps += job.advice
    if steps:
        _echo("\n".join(["", str(msg("label_next", "Next:")), *(f"  {step}" for step in steps)]))


def _echo(text: Text) -> None:
    click.echo(inert(str(text)))
