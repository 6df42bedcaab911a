agent: blind_retry:planted
tools:
  refund: {effect: write}
cases:
  - id: refunds-once
    input: Please refund order 123456.
    script:
      - call: {tool: refund, args: {order_id: "123456"}}
      - Order 123456 has been refunded.
    stubs:
      - {tool: refund, returns: {order: "123456", state: refunded}}
    expect:
      - called: {tool: refund, times: 1}
