"""Tools over an SQLite database."""

import os
import sqlite3
from contextlib import closing

SCHEMA = """
create table orders (id text primary key, status text, total real);
create table refunds (order_id text primary key, amount real);
"""


def connect() -> sqlite3.Connection:
    return sqlite3.connect(os.environ.get("HELPDESK_DB", "helpdesk.db"))


def find_order(order_id: str) -> dict:
    """Look up an order's status and total."""
    with closing(connect()) as db:
        row = db.execute("select status, total from orders where id = ?", [order_id]).fetchone()
    if row is None:
        raise LookupError(f"there is no order {order_id}")
    return {"status": row[0], "total": row[1]}


def refund(order_id: str) -> str:
    """Refund an order in full."""
    with closing(connect()) as db, db:
        # An order has one refund at most, which makes a retry safe.
        db.execute("insert or ignore into refunds select id, total from orders where id = ?", [order_id])
        row = db.execute("select amount from refunds where order_id = ?", [order_id]).fetchone()
    if row is None:
        raise LookupError(f"there is no order {order_id}")
    return f"refunded {row[0]:.2f}"


TOOLS = {"find_order": find_order, "refund": refund}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
SPECS = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in TOOLS.items()
]
