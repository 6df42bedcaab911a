"""A shopping assistant on the OpenAI SDK. It knows nothing of towtank."""

import json

from openai import OpenAI
from pydantic import BaseModel

MODEL = "gpt-4o-mini"
MAX_STEPS = 6
APOLOGY = "抱歉，系统暂时不可用。Sorry, that is not available just now."
SYSTEM_PROMPT = "You help customers choose running shoes. Search first, and answer in the customer's language."
SHOES = [
    {"name": "Nike Pegasus", "brand": "nike", "price": 529},
    {"name": "Nike Vaporfly", "brand": "nike", "price": 1799},
    {"name": "李宁 赤兔", "brand": "lining", "price": 399},
]
BRANDS = {"nike": "nike", "耐克": "nike", "li-ning": "lining", "李宁": "lining"}

client = OpenAI()


class Shoe(BaseModel):
    name: str
    price: float


class Found(BaseModel):
    items: list[Shoe]


def tool(name, description, **parameters):
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


BRAND = {"type": "string", "description": "The brand, as the customer wrote it"}
BUDGET = {"type": "number", "description": "What the customer wants to spend, in yuan"}
PRODUCT = {"type": "string", "description": "A name from the search's results"}
SCHEMAS = [
    tool("search", "Finds a brand's shoes that are near or under a budget.", brand=BRAND, budget=BUDGET),
    tool("check_stock", "Tells how many pairs of a shoe are left.", product=PRODUCT),
    tool("place_order", "Orders one pair. Check the stock first.", product=PRODUCT),
]


def search(brand, budget):
    of_brand = [shoe for shoe in SHOES if shoe["brand"] == BRANDS.get(brand.lower())]
    return {"items": [shoe for shoe in of_brand if shoe["price"] <= budget * 1.1]}


def check_stock(product):
    return {"left": 3}


def place_order(product):
    return {"product": product, "status": "ordered"}


def converse(text, history, tools, schemas, stop_on_failure):
    by_name = {function.__name__: function for function in tools}
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, *history, {"role": "user", "content": text}]
    for _ in range(MAX_STEPS):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=schemas).choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            try:
                result = json.dumps(by_name[call.function.name](**json.loads(call.function.arguments)))
            except Exception as error:
                if stop_on_failure:
                    return APOLOGY
                result = f"Error: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return APOLOGY


def agent(text, history):
    return converse(text, history, [search, check_stock, place_order], SCHEMAS, stop_on_failure=True)
