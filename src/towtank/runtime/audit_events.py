"""Python's audit events, by which towtank sees an agent open a file, connect or start a program.

Python cannot remove an audit hook, and calls each for every `id()`. So all listeners share one, added on first use.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

Listener = Callable[[str, tuple[Any, ...]], None]
"""Gets an event's name and arguments before the act. If it raises, so does the act."""

# Tuples are replaced whole, since another thread may be going through one.
_listeners: dict[str, tuple[Listener, ...]] = {}


def listen(events: Iterable[str], listener: Listener) -> None:
    _add_hook()
    for event in events:
        earlier = _listeners.get(event, ())
        if listener not in earlier:
            _listeners[event] = (*earlier, listener)


def stop_listening(listener: Listener) -> None:
    for event, listeners in list(_listeners.items()):
        _listeners[event] = tuple(other for other in listeners if other != listener)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_tell_listeners)


def _tell_listeners(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(event, arguments)
