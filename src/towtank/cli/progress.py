"""Lines of progress on stderr, for a long command that shows no bar."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

import click

from towtank.cli import OWN_PROCESS
from towtank.core.sentences import Text, msg

_FIRST_AFTER = 1.0
_SHORTEST_GAP, _LONGEST_GAP = 4.0, 10.0


@contextlib.contextmanager
def progress_lines(status: Callable[[], Text]) -> Iterator[None]:
    """A thread writes them, so they also come while the agent is imported. An empty status is not shown."""
    context, stream = click.get_current_context(), sys.stderr
    began, ended = time.monotonic(), threading.Event()

    def show() -> None:
        gap = _FIRST_AFTER
        # The reader may have left, as `head` does.
        with contextlib.suppress(OSError, ValueError):
            while not ended.wait(gap):
                seconds = time.monotonic() - began
                if text := status():
                    said = msg("progress_after", "{text} ({seconds:.0f} s)", text=text, seconds=seconds)
                    stream.write(f"{context.info_name}: {said}\n")
                    stream.flush()
                gap = min(max(seconds, _SHORTEST_GAP), _LONGEST_GAP)

    # A program that calls the command has streams of its own to keep in order.
    if context.obj is OWN_PROCESS:
        threading.Thread(target=show, name="progress of towtank", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
