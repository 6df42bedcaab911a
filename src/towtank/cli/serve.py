"""`towtank serve`, and `towtank mcp-stdio`, which joins an MCP client to it."""

import asyncio
import re
import shlex
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from towtank.cli.options import mode_option, repeatable_option
from towtank.core.errors import CannotTest, InputError, Source
from towtank.core.options import Options
from towtank.core.sentences import msg, sentence_of
from towtank.core.settings.recording import Mode
from towtank.core.settings.services import GatewaySettings
from towtank.core.suite import Case, Suite
from towtank.protocols.apis import named_apis, require_known_apis
from towtank.redaction import Redactor, environment_secrets
from towtank.report.text import inert

if TYPE_CHECKING:
    from towtank.engine.serving import ServingRouter
    from towtank.intercept.loopback.routing import SessionRoute

_DEFAULT_API, *_OTHER_APIS = named_apis()
_MODES = "Forward what no script or stub answers (the default), also record it, or replay the recordings."


@click.command()
@click.argument("path", metavar="[SUITE]", required=False, type=click.Path())
@click.option("-k", "keyword", metavar="TEXT", help="Serve only the case with this id, or those that mention it.")
@click.option("--port", metavar="N", type=int, help="The default is the suite's, or else a free one.")
@click.option("--host", metavar="ADDRESS", help="The default is 127.0.0.1. Any other than loopback needs a token.")
@click.option("--token", metavar="TEXT", envvar="TOWTANK_TOKEN", help="Required of clients. Also TOWTANK_TOKEN.")
@mode_option(_MODES, records=True)
@repeatable_option(
    "--upstream",
    "upstreams",
    "[API=]URL",
    f"The real base URL of {_DEFAULT_API} (the default), {' or '.join(_OTHER_APIS)}.",
)
def serve(path: str | None, keyword: str | None, mode: Mode, upstreams: tuple[str, ...], **address: Any) -> None:
    """Serve a suite's scripts, stubs and recordings to an agent in another process, until Ctrl-C.

    The variables to export go to standard output, and a line for each request to standard error.
    """
    router = _make_router(path, keyword, mode, upstreams, address)
    services, suite = router.loaded.services, router.loaded.suite
    with closing(services):
        try:
            variables = services.start_gateway(router, partial(_show_request, router))
        except CannotTest as error:
            raise InputError(sentence_of(error)) from None
        click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
        click.echo(
            msg(
                "serving_begins",
                "Serving {suite} in {mode} mode. Ctrl-C ends it.",
                suite=suite.name if path else msg("serving_without_suite", "with no suite"),
                mode=mode,
            ),
            err=True,
        )
        while True:
            time.sleep(3600)


def _make_router(
    path: str | None, keyword: str | None, mode: Mode, upstreams: tuple[str, ...], flags: dict[str, Any]
) -> "ServingRouter":
    from towtank.commands.selection import Selection
    from towtank.engine.serving import ServingRouter
    from towtank.suite.loader import load_suite

    if path is None and mode != "replay" and not upstreams:
        problem = msg("nothing_to_serve", "there is nothing to serve. Give a suite, --upstream URL, or --mode replay.")
        raise InputError(problem)
    suite = load_suite(Path(path)) if path else Suite(cases=(Case(id="session"),), source=Source("serve"))
    cases = [case for _, chosen in Selection(keyword).apply([suite]) for case in chosen if not case.logged_traces]
    if not cases:
        problem = msg("only_logs_to_serve", "every case checks a logged trace, so there is nothing to serve.")
        raise InputError(problem, suite.source)
    settings = suite.gateway or GatewaySettings()
    given = {name: value for name, value in flags.items() if value is not None}
    urls = dict(map(_upstream, upstreams))
    require_known_apis(GatewaySettings(upstreams=urls))
    try:
        suite.gateway = replace(settings, upstreams=settings.upstreams | urls, **given)
    except ValueError as error:
        raise InputError(sentence_of(error)) from None
    return ServingRouter(suite, cases, Options(repeat=1, mode=mode))


def _upstream(written: str) -> tuple[str, str]:
    api, _, url = written.partition("=")
    return (api, url) if url and "/" not in api else (_DEFAULT_API, written)


def _show_request(router: "ServingRouter", request: str, ending: str, route: "SessionRoute | None") -> None:
    words = [time.strftime("%H:%M:%S"), request]
    if trial := route and router.trial_of(route):
        step = trial.recorder.steps[-1] if trial.recorder.steps else None
        words += [trial.prepared.case.id, (step.fact("fault") or step.served_by) if step else ""]
        ending = "\n".join(filter(None, [ending, router.keep_recording(trial)]))
    line = Redactor(environment_secrets()).message("  ".join(filter(None, [*words, ending])))
    click.echo(inert(line).replace("\n", "\n    "), err=True)


@click.command("mcp-stdio")
@click.argument("url")
def mcp_stdio(url: str) -> None:
    """Act as an MCP server on stdio, and relay to the gateway's MCP address URL."""
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?/\S*", url):
        problem = msg("bad_mcp_address", '"{url}" is not an address. ', url=url)
        raise InputError(problem + msg("give_mcp_url", "Give the one in TOWTANK_MCP_NAME, which ends in /mcp/NAME."))
    from towtank.intercept.loopback.addresses import require_sdk

    require_sdk()
    from towtank.intercept.loopback.mcp_stdio import relay

    asyncio.run(relay(url))
