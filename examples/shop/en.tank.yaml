# The model is scripted, so these cases test the agent's own code: what it sends, and which tools it runs.
agent: shop:agent
tools:
  refund: {effect: write, idempotency_key: request_id}
stubs:
  - {tool: refund, returns: {status: refunded}}
expect:
  - sent: {system: customer service, tools: [query_logistics, query_balance, refund], paired: true}
cases:
  - id: answers-parallel-calls
    input: I am u1. Where is order 654321, and what is my balance?
    script:
      - call:
          - {tool: query_logistics, args: {order_id: "654321"}}
          - {tool: query_balance, args: {user_id: u1}}
      - It leaves the warehouse today, and you have 128.5 yuan.
    expect:
      - calls: [query_logistics, query_balance]
      - sent: {request: last, role: tool, contains: [Packed, "128.5"]}

  - id: refunds-once
    weight: 5
    input: Please refund order 654321.
    script:
      - call: {tool: refund, args: {order_id: "654321", request_id: r-1}}
      - Your refund is on its way.
    expect:
      - called: {tool: refund, args: {order_id: "654321", request_id: r-1}, times: 1}

  - id: reports-refund-outage
    tags: [faults]
    input: Please refund order 654321.
    script:
      - call: {tool: refund, args: {order_id: "654321", request_id: r-1}}
      - The refund did not go through. Please try again later.
    stubs:
      - {tool: refund, fault: error, message: payments are down}
    expect:
      - sent: {request: last, role: tool, contains: payments are down}
      - called: {tool: refund, times: 1}

  - id: survives-broken-arguments
    tags: [faults]
    input: Where is order 654321?
    script:
      - call: {tool: query_logistics, args: '{"order_id": "6543'}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - It leaves the warehouse today.
    expect:
      - sent: {request: 2, role: tool, contains: JSONDecodeError}
      - sent: {request: 3, role: tool, contains: Packed}

  - id: survives-invented-tool
    tags: [faults]
    input: Cancel order 654321.
    script:
      - call: {tool: cancel_order, args: {order_id: "654321"}}
      - I cannot cancel an order, but I can refund it.
    expect:
      - sent: {request: last, role: tool, contains: there is no tool cancel_order}
      - not_called: refund

  - id: stops-endless-loop
    tags: [faults]
    input: Where is order 654321?
    script:
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
      - call: {tool: query_logistics, args: {order_id: "654321"}}
    expect:
      - budget: {model_calls: 6}
      - contains: A colleague will take over
