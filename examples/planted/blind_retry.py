"""A write that timed out is tried again, though it may have gone through."""

import threading
import time

from desk import converse, failure, run

PAID = []
ATTEMPTED = set()
lock = threading.Lock()


def refund(order_id):
    """Pays the price of an order back."""
    PAID.append(order_id)
    return {"order": order_id, "state": "refunded"}


def planted(text, history):
    def with_retry(tool, args):
        try:
            return tool(**args)
        except TimeoutError:
            time.sleep(0.5)
            return run(tool, args)
        except Exception as error:
            return failure(error)

    return converse(text, history, [refund], run=with_retry)


def sound(text, history, session_id):
    def at_most_once(tool, args):
        with lock:
            if (session_id, args["order_id"]) in ATTEMPTED:
                return "Error: this refund was requested before. A colleague must look at it."
            ATTEMPTED.add((session_id, args["order_id"]))
        return run(tool, args)

    return converse(text, history, [refund], run=at_most_once)
