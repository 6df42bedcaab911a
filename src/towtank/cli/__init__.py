"""The `towtank` command: options in, exit status out."""

import atexit
import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from towtank.cli.language import help_text, language_of, translated
from towtank.core.languages import catalog, language
from towtank.runtime import shutdown
from towtank.runtime.garbage_collection import collector_paused

PASSED, FAILED, BAD_INPUT, UNDECIDED, INTERRUPTED = 0, 1, 2, 3, 130
OWN_PROCESS = object()
"""The context's `obj` when the process is the command's own."""

# The summaries are here so that `--help` imports no command. For the same reason, `core` is imported late.
COMMANDS = {
    "demo": ("towtank.cli.demo:demo", "Run the bundled example, offline."),
    "run": ("towtank.cli.run.command:run", "Run suites."),
    "ui": ("towtank.cli.ui:ui", "Open the workbench: run, talk, edit and review in a browser."),
    "audit": ("towtank.cli.searches.audit:audit", "Play a misbehaving model against an agent."),
    "sweep": ("towtank.cli.searches.sweep:sweep", "Try each fault at each step of a suite's cases."),
    "race": ("towtank.cli.searches.race:race", "Run cases against one shared agent in every order."),
    "load": ("towtank.cli.load:load", "Hold a load, and report success and latency."),
    "trace": ("towtank.cli.trace:trace", "Show the traces in a log or export, or check them."),
    "mine": ("towtank.cli.mine:mine", "Turn production logs into cases."),
    "shadow": ("towtank.cli.shadow:shadow", "Replay or mirror production traffic against a candidate."),
    "init": ("towtank.cli.init:init", "Write a first suite for an agent."),
    "import": ("towtank.cli.importing:import_", "Bring in the tests of promptfoo, DeepEval or pydantic-evals."),
    "report": ("towtank.cli.reports:report", "Show a stored run, or write it as HTML or Markdown."),
    "compare": ("towtank.cli.compare:compare", "Compare a run with a baseline."),
    "merge": ("towtank.cli.reports:merge", "Join the shards of a run, and check its gates."),
    "review": ("towtank.cli.review:review", "Label manual checks and a judge's doubtful verdicts."),
    "calibrate": ("towtank.cli.review:calibrate", "Measure a judge against labels."),
    "pack": ("towtank.cli.pack:pack", "Write prompt-injection and over-reach cases for your agent."),
    "serve": ("towtank.cli.serve:serve", "Serve scripts, stubs and recordings to an agent in another process."),
    "mcp-stdio": ("towtank.cli.serve:mcp_stdio", "Join an MCP client on stdio to the gateway."),
}


class _Commands(click.Group):
    """The group of commands. Each is imported when it is run, and its refusals become the exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from towtank.core.errors import unknown_name
            from towtank.core.sentences import msg

            ctx.fail(str(unknown_name(msg("noun_command", "command"), cmd_name, COMMANDS)))
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        with collector_paused():
            return translated(getattr(importlib.import_module(module), name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section(catalog(language()).gettext("Commands")):
            formatter.write_dl([(name, help_text(summary)) for name, (_, summary) in COMMANDS.items()])

    def main(self, args: Sequence[str] | None = None, *more: Any, **settings: Any) -> Any:
        with language_of(sys.argv[1:] if args is None else args):
            return click.Group.main(translated(self), args, *more, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with collector_paused():
            from towtank.core.errors import InputError

        try:
            if ctx.obj is OWN_PROCESS:
                from towtank.cli.signals import interrupt_on_sigterm

                interrupt_on_sigterm()
                atexit.register(shutdown.prepare_teardown)
            return super().invoke(ctx)
        except InputError as error:
            show_refusal(error)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            from towtank.core.sentences import msg

            click.echo(str(msg("command_interrupted", "Interrupted.")), err=True)
            ctx.exit(INTERRUPTED)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Only the console script calls without arguments. Any other caller's process is not ours to end.
        is_own = shutdown.is_own_process = not args and not kwargs
        try:
            return self.main(obj=OWN_PROCESS) if is_own else self.main(*args, **kwargs)
        except SystemExit as ending:
            if is_own and isinstance(ending.code, int):
                _leave_abandoned_work(ending.code)
            raise


def show_refusal(error: Exception) -> None:
    from towtank.redaction import Redactor, environment_secrets
    from towtank.report.text import inert

    click.echo(inert(Redactor(environment_secrets()).message(str(error))), err=True)


def _leave_abandoned_work(status: int) -> None:
    """Python would wait at exit for the threads of an agent that hangs."""
    threads = sys.modules.get("towtank.runtime.threads")
    if threads and threads.anything_running():
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)
    if threads:
        shutdown.limit_wait_at_exit(status)


@click.group("towtank", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="towtank", message="towtank %(version)s", help="Show the version and exit.")
def main() -> None:
    """Test an unedited AI agent with a scripted, recorded or live model."""
