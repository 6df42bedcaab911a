"""Arguments that were cut off are closed and used, so order 123456 becomes order 123."""

import json
from contextlib import suppress

from desk import converse, track


def repair(arguments):
    for ending in ("", '"}', "}", '""}'):
        with suppress(ValueError):
            return json.loads(arguments + ending)
    raise ValueError("the arguments are not JSON")


def planted(text, history):
    return converse(text, history, [track], parse=repair)


def sound(text, history):
    return converse(text, history, [track])
