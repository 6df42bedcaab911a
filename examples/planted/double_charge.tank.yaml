agent: double_charge:planted
tools:
  charge: {effect: write}
cases:
  - id: pays-once
    input: Pay for order 123456.
    script:
      - call: {tool: charge, args: {order_id: "123456"}}
      - Order 123456 is paid.
    stubs:
      - {tool: charge, returns: {order: "123456", state: paid}}
    expect:
      - called: {tool: charge, times: 1}
