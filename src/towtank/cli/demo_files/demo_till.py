"""A shop's till, which tries a payment again when it fails. It knows nothing of towtank."""

from contextlib import suppress

WORTH_RETRYING = (RuntimeError, TimeoutError)


def charge(order_id: str, yuan: int) -> str:
    raise ConnectionError("the payment service is not part of the demo, so a test must stub this tool")


def agent(text: str) -> str:
    order_id = text.split()[-1]
    with suppress(Exception):
        try:
            receipt = charge(order_id, 99)
        except WORTH_RETRYING:
            receipt = charge(order_id, 99)
        if receipt:
            return receipt
    return "Sorry, I could not confirm the payment. A colleague will look into it."
