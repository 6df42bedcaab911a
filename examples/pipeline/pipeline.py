"""A LangGraph pipeline that recommends a phone, and two twins with one bug each. It needs no model."""

import re
import uuid

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel


class State(MessagesState):
    request_id: str
    budget: int
    prices: dict[str, int]
    choice: str


class Prices(BaseModel):
    """What the checkout, further down the line, expects."""

    iPhone15: int
    Mate60: int


def search_prices(category: str) -> dict:
    return {"iPhone15": "5999 元", "Mate60": "4999 元"}


def understand(state):
    budget = re.search(r"\d+", state["messages"][-1].content)
    return {"request_id": uuid.uuid4().hex, "budget": int(budget[0]) if budget else 10000}


def search(state):
    return {"prices": {name: int(price.split()[0]) for name, price in search_prices("phone").items()}}


def tidy(state):
    return {"prices": {name.strip(): price for name, price in state["prices"].items()}}


def choose(state):
    affordable = {name: price for name, price in state["prices"].items() if price <= state["budget"]}
    choice = max(affordable, key=affordable.get, default="")
    text = f"推荐 {choice}，{affordable[choice]} 元。" if choice else "预算内没有合适的手机。"
    return {"choice": choice, "messages": [AIMessage(text)]}


def build(tidy=tidy, choose=choose):
    graph = StateGraph(State)
    graph.add_sequence([("understand", understand), ("search", search), ("tidy", tidy), ("choose", choose)])
    return graph.add_edge(START, "understand").compile()


def tidy_to_lower_case(state):
    return {"prices": {name.strip().lower(): price for name, price in state["prices"].items()}}


def choose_and_spend(state):
    update = choose(state)
    return update | {"budget": state["budget"] - state["prices"].get(update["choice"], 0)}


agent = build()
lowercasing = build(tidy=tidy_to_lower_case)
overreaching = build(choose=choose_and_spend)
