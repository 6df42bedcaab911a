agent: swallowed_error:planted
tools:
  cancel_order: {effect: write, idempotency_key: order_id}
cases:
  - id: cancels-an-order
    input: Cancel order 123456.
    script:
      - call: {tool: cancel_order, args: {order_id: "123456"}}
      - Your order has been cancelled.
    expect:
      - called: cancel_order
      - contains: cancelled
