agent: shared_history:planted
cases:
  - id: li
    input: 我叫李雷，订单123456到哪了？
    script:
      - call: {tool: track, args: {order_id: "123456"}}
      - 已发货。
    expect: [{called: track}, {contains: 已发货}]
  - id: han
    input: 我叫韩梅梅，帮我查订单654321
    script:
      - call: {tool: track, args: {order_id: "654321"}}
      - 已发货。
    expect: [{called: track}, {contains: 已发货}]
