# Both cases fail, on purpose.
agent: careless:agent
rules: shopping.rules.yaml
tools:
  search: {result: "assistant:Found"}
expect:
  - contracts: true
cases:
  - id: 耐克-预算500
    input: 想买耐克跑鞋，预算500元
    script:
      - call: {tool: search, args: {brand: 耐克, budget: 500}}
      - 推荐 Nike Vaporfly，1799 元。
    expect:
      - tool_lint: true
  - id: stock-is-down
    input: 来一双李宁赤兔
    script:
      - call: {tool: check_stock, args: {product: 李宁 赤兔}}
      - call: {tool: place_order, args: {product: 李宁 赤兔}}
      - 已为您下单。
    stubs:
      - {tool: check_stock, fault: timeout}
