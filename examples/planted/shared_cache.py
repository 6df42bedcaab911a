"""Tool results are cached by the tool's name and arguments, which do not say who asked."""

import re
from contextvars import ContextVar

from desk import converse, run

ADDRESSES = {"C1001": "12 Harbour Road, Leith", "C2002": "7 Mill Lane, Derby"}
CACHE = {}
customer = ContextVar("customer")


def my_address():
    """Gives the delivery address of the customer who is logged in."""
    return {"customer": customer.get(), "address": ADDRESSES[customer.get()]}


def reply_to(text, history, scope):
    def cached(tool, args):
        key = (scope, tool.__name__, *sorted(args.items()))
        result = CACHE.get(key) or run(tool, args)
        if isinstance(result, dict):
            CACHE[key] = result
        return result

    found = re.search(r"C\d{4}", text)
    customer.set(found and found[0])
    return converse(text, history, [my_address], run=cached)


def planted(text, history):
    return reply_to(text, history, scope=None)


def sound(text, history, session_id):
    return reply_to(text, history, scope=session_id)
