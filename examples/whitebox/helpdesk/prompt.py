"""What the model is told."""

import datetime

MAX_HISTORY_CHARACTERS = 400


def build_messages(history: list[dict], text: str) -> list[dict]:
    """The oldest turns go first when the history is too long. The rules and the question always stay."""
    kept = list(history)
    while sum(len(message["content"]) for message in kept) > MAX_HISTORY_CHARACTERS:
        del kept[:2]
    rules = f"You are a shop's help desk. Today is {datetime.date.today()}. Look an order up before you refund it."
    return [{"role": "system", "content": rules}, *kept, {"role": "user", "content": text}]
