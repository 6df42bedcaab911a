agent: demo_shop:agent
expect:
  - sent: {system: customer service}
cases:
  - id: remembers-order
    turns:
      - 我的订单号是123456
      - 物流到哪了
    script:
      - 好的，记下了
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - 已发货，明天送达
    expect:
      - called: {tool: query_logistics, args: {order_id: "123456"}}
      - contains: 已发货
      - sent: {role: user, contains: "123456"}

  - id: reads-balance
    input: What is my balance? I am u1.
    script:
      - call: {tool: query_balance, args: {user_id: u1}}
      - You have 128.5 yuan.
    stubs:
      - {tool: query_balance, returns: {balance: 128.5}}
    expect:
      - sent: {request: last, role: tool, contains: "128.5"}

  - id: survives-outage
    input: Where is order 123456?
    script:
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - Tracking is down. Please try again later.
    stubs:
      - {tool: query_logistics, fault: timeout}
    expect:
      - sent: {tool_errors: true}
      - called: {tool: query_logistics, times: 1}
