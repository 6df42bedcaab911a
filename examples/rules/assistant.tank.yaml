agent: assistant:agent
rules: shopping.rules.yaml
tools:
  search: {result: "assistant:Found"}
expect:
  - contracts: true
  - tool_lint: true
cases:
  - id: 耐克-预算500
    input: 想买耐克跑鞋，预算500元
    script:
      - call: {tool: search, args: {brand: 耐克, budget: 500}}
      - 推荐 Nike Pegasus，529 元。
  - id: not-nike
    input: I don't want Nike this time
    script: ["Which brand would you like?"]
  - id: stock-is-down
    input: 来一双赤兔
    script:
      - call: {tool: check_stock, args: {product: 李宁 赤兔}}
    stubs:
      - {tool: check_stock, fault: timeout}
