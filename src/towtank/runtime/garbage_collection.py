"""Keeps Python's cycle collector from going over a large suite again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# This also bounds how much of the garbage that agents leave in cycles can linger.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 5000
_YOUNG_TO_ONE_OLDER = 30
_has_frozen = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many lasting containers and few cycles, such as loading a suite."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            make_all_old()
            gc.enable()


@contextmanager
def sparing_collector() -> Iterator[None]:
    """What exists on entry is taken to last. Left alone, the collector takes a quarter of a large run's time."""
    young, middle, old = gc.get_threshold()
    make_all_old()
    # A threshold of 0 means that the user has switched collection off.
    gc.set_threshold(young and max(young, _ALLOCATIONS_BETWEEN_COLLECTIONS), max(middle, _YOUNG_TO_ONE_OLDER), old)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


def make_all_old() -> None:
    """At no cost. Young objects are gone over twice on their way there. What others have frozen must stay so."""
    # Python counts frozen objects one by one.
    if not (_has_frozen or gc.get_freeze_count()):
        gc.freeze()
        gc.unfreeze()


def freeze() -> None:
    """Keeps the collector away from all that exists now, for the rest of this process's life."""
    global _has_frozen
    _has_frozen = True
    gc.freeze()
