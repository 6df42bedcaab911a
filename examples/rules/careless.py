"""The assistant's broken twin. The comments mark what the rules and contracts catch."""

from assistant import BRAND, BRANDS, PRODUCT, SHOES, check_stock, converse, place_order, tool

SCHEMAS = [
    # No description, and a parameter without a type.
    tool("search", "", brand=BRAND, budget={"description": "In yuan"}),
    tool("check_stock", "Tells how many pairs of a shoe are left.", product=PRODUCT),
    tool("place_order", "Orders one pair. Check the stock first.", product=PRODUCT),
]


def search(brand, budget):
    # The budget is ignored, and "name" has become "Name".
    of_brand = [shoe for shoe in SHOES if shoe["brand"] == BRANDS.get(brand.lower())]
    return {"items": [{"Name": shoe["name"], "price": shoe["price"]} for shoe in of_brand]}


def agent(text, history):
    # It carries on after a tool has failed.
    return converse(text, history, [search, check_stock, place_order], SCHEMAS, stop_on_failure=False)
