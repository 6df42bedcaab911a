"""How a race's finding reads."""

BASKET = """
BASKETS = {}

async def price(item):
    return 1

async def agent(text, session_id):
    basket = BASKETS.get(session_id, [])
    await price(text)
    BASKETS[session_id] = [*basket, text]
    return f"购物车里有{len(BASKETS[session_id])}件商品"
"""


def test_lost_update_shows_the_replies_and_not_their_sorted_words(cli, write):
    write("basket.py", BASKET)
    cases = "[{input: 买茶, expect: {contains: 商品}}, {input: 买米, expect: {contains: 商品}}]"
    write("a.tank.yaml", f"agent: basket:agent\ntools: {{price: {{effect: read}}}}\ncases: {cases}")
    findings = cli("race", "a.tank.yaml", "--json", "a.json").json["findings"]
    (reason,) = [finding["reason"] for finding in findings if finding["kind"] == "lost_update"]
    assert "购物车里有2件商品" in reason
    assert "购物车里有3件商品" in reason
