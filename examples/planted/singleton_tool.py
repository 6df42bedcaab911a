"""One tool object serves everybody, and holds the current customer."""

import re

from desk import converse

ACCOUNTS = {"C1001": {"name": "李雷", "balance": 128.5}, "C2002": {"name": "韩梅梅", "balance": 73.25}}


class Account:
    customer = None

    def log_in(self, text):
        if found := re.search(r"C\d{4}", text):
            self.customer = found[0]

    def my_balance(self):
        """Gives the balance of the customer who is logged in."""
        return {"customer": self.customer, **ACCOUNTS[self.customer]}


ACCOUNT = Account()


def planted(text, history):
    ACCOUNT.log_in(text)  # While the model thinks, the next customer logs in.
    return converse(text, history, [ACCOUNT.my_balance])


def sound(text, history):
    account = Account()
    account.log_in(text)
    return converse(text, history, [account.my_balance])
