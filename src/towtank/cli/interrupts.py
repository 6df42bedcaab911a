"""Keeps Ctrl-C from falling between a trial's end and its storing."""

import signal
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

T = TypeVar("T")


def take_each(items: Iterator[T], take: Callable[[T], None]) -> None:
    """Ctrl-C during `take` waits for its end, and is then raised in `items`, which may hand over what it still holds.

    A second Ctrl-C does not wait.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        for item in items:
            take(item)
        return
    is_taking = is_put_off = False

    def interrupt(*_: object) -> None:
        nonlocal is_put_off
        if is_put_off or not is_taking:
            raise KeyboardInterrupt
        is_put_off = True

    signal.signal(signal.SIGINT, interrupt)
    try:
        for item in items:
            is_taking = True
            take(item)
            is_taking = False
            if is_put_off:
                if isinstance(items, Generator):
                    take(items.throw(KeyboardInterrupt()))
                    for rest in items:
                        take(rest)
                raise KeyboardInterrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
