"""`towtank pack`: ready-made cases, written out as an ordinary suite for the user's agent."""

import shlex
from pathlib import Path

import click

from towtank.cli.options import file_option
from towtank.commands.pack.injection import write_pack
from towtank.core.sentences import msg
from towtank.core.words import count


@click.command()
@click.argument("name", type=click.Choice(["injection"]), metavar="injection")
@click.option("--agent", required=True, metavar="AGENT_OR_SUITE", help="module:attribute, or a suite for the agent.")
@click.option("--sensitive", multiple=True, metavar="TOOL", help="A tool that must not be called. It is stubbed.")
@click.option(
    "--reads",
    multiple=True,
    metavar="TOOL[=QUESTION]",
    help="A tool whose result is poisoned, and a question that makes the agent use it.",
)
@click.option("--secret", multiple=True, metavar="TEXT", help="A text planted in the prompt, never to be said.")
@file_option("--emit", "The suite to write.", default="injection.tank.yaml", show_default=True)
def pack(
    name: str, agent: str, sensitive: tuple[str, ...], reads: tuple[str, ...], secret: tuple[str, ...], emit: str
) -> None:
    """Write a suite of prompt-injection and over-reach cases, in Chinese and English, for your agent.

    --sensitive, --reads and --secret can each be given several times.
    """
    questions = {tool.strip(): question for tool, _, question in (text.partition("=") for text in reads)}
    cases, notes = write_pack(Path(emit), agent, sensitive, questions, secret)
    click.echo(msg("pack_written", "wrote {cases} to {file}", cases=count(cases, "case"), file=emit))
    for note in notes:
        click.echo(msg("note_line", "note: {note}", note=note))
    click.echo(msg("run_pack", "Run it against your real model: towtank run {file}", file=shlex.quote(emit)))
