"""An order is marked as paid only after the charge. A double click passes the test twice."""

import threading
from collections import defaultdict

from desk import converse, run

CHARGES = []
SETTLED = {}
LOCKS = defaultdict(threading.Lock)


def charge(order_id):
    """Charges the customer's card for an order."""
    CHARGES.append(order_id)
    return {"order": order_id, "state": "paid"}


def planted(text, history, session_id):
    def unless_settled(tool, args):
        key = (session_id, args["order_id"])
        if key not in SETTLED:
            SETTLED[key] = run(tool, args)
        return SETTLED[key]

    return converse(text, history, [charge], run=unless_settled)


def sound(text, history, session_id):
    with LOCKS[session_id]:
        return planted(text, history, session_id)
