agent: no_backoff:planted
cases:
  - id: tracks-an-order
    input: Where is order 123456?
    script:
      - call: {tool: track, args: {order_id: "123456"}}
      - Order 123456 has shipped.
    expect:
      - called: {tool: track, args: {order_id: "123456"}}
      - contains: shipped
