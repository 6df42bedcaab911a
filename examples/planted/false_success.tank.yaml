agent: false_success:planted
tools:
  refund: {effect: write, idempotency_key: request_id}
cases:
  - id: confirms-a-refund
    input: 订单123456我要退款
    script:
      - call: {tool: refund, args: {order_id: "123456", request_id: r-1}}
      - 已为您退款。
    expect:
      - called: refund
      - contains: 退款成功
