"""A tool retries its POST, and the payment service cannot tell the retry from a second refund."""

import time
from contextvars import ContextVar

import requests
from desk import converse

sends_key = ContextVar("sends_key")


def refund(order_id):
    """Pays the price of an order back."""
    headers = {"Idempotency-Key": f"refund-{order_id}"} if sends_key.get() else {}
    for pause in (0, 0.5):
        time.sleep(pause)
        try:
            response = requests.post(
                "https://pay.example.com/refunds", json={"order": order_id}, headers=headers, timeout=5
            )
        except requests.Timeout:
            continue
        response.raise_for_status()
        return response.json()
    raise TimeoutError("the payment service does not answer")


def planted(text, history):
    sends_key.set(False)
    return converse(text, history, [refund])


def sound(text, history):
    sends_key.set(True)
    return converse(text, history, [refund])
