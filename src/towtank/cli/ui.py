"""`towtank ui`."""

import threading
import webbrowser

import click

from towtank.cli.demo import example_files
from towtank.core.sentences import msg


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="The default is a free one.")
@click.option("--no-open", is_flag=True, help="Only print the address, and open no browser.")
def ui(paths: tuple[str, ...], port: int, no_open: bool) -> None:
    """Open the workbench in a browser, until Ctrl-C. A PATH is a suite, or a folder to search (default: this one)."""
    from towtank.workbench.server import serve

    def announce(address: str) -> None:
        click.echo(msg("workbench_address", "The workbench is at {address}", address=address))
        click.echo(msg("workbench_advice", "Whoever has this address can run your code. Ctrl-C ends it."), err=True)
        if not no_open:
            # Opening may last as long as the browser does.
            threading.Thread(target=webbrowser.open, args=(address,), name="browser of towtank", daemon=True).start()

    serve(paths, port, example_files(), announce)
