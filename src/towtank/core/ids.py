"""Random ids."""

import os
import threading

_BATCH = 4096


class _Supply(threading.local):
    """Asking the system gives up the GIL, so doing it for each id would switch threads several times a trial."""

    digits = ""
    used = 0


_supply = _Supply()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_supply).clear())


def random_hex(digits: int) -> str:
    start = _supply.used
    if start + digits > len(_supply.digits):
        _supply.digits, start = os.urandom(_BATCH).hex(), 0
    _supply.used = start + digits
    return _supply.digits[start : start + digits]
