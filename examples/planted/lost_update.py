"""A cart is read before the model is asked and written after it. Of two items added at once, one is lost."""

import threading
from collections import defaultdict

from desk import converse, run

CARTS = {}
LOCKS = defaultdict(threading.Lock)


def price(item):
    """Gives the price of an item, and so puts it in the cart."""
    return {"item": item, "price": {"tea": 4.5, "rice": 12.75}[item]}


def cart_of(session_id):
    return CARTS.get(session_id, {})


def planted(text, session_id):
    cart = dict(cart_of(session_id))

    def adding(tool, args):
        result = run(tool, args)
        if isinstance(result, dict) and "price" in result:
            cart[args["item"]] = result["price"]
        return result

    reply = converse(text, [], [price], run=adding)
    CARTS[session_id] = cart
    return reply


def sound(text, session_id):
    with LOCKS[session_id]:
        return planted(text, session_id)
