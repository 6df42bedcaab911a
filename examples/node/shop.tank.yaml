agent:
  http: {url: "http://127.0.0.1:${PORT}/chat"}
environment:
  command: node agent.js
  health: /health
  env:
    LOGISTICS_URL: ${TOWTANK_HTTP_LOGISTICS}
gateway:
  http: {logistics: https://logistics.example.com}
cases:
  - id: remembers-order
    turns:
      - 我的订单号是123456
      - 物流到哪了
    script:
      - 好的，记下了
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - 已发货，明天送达
    stubs:
      - {http: "https://logistics.example.com/orders/123456", returns: {status: 已发货}}
    expect:
      - called: {tool: query_logistics, args: {order_id: "123456"}}
      - sent: {contains: [我的订单号是123456, 已发货], request: last}

  - id: tells-the-model-of-an-outage
    input: Where is order 777?
    script:
      - call: {tool: query_logistics, args: {order_id: "777"}}
      - I cannot look that up right now.
    stubs:
      - {http: "https://logistics.example.com/orders/*", fault: refused}
    expect:
      - sent: {contains: "error: fetch failed", request: last}

  - id: retries-a-rate-limit
    input: Hello there
    script: [Hello! How can I help?]
    stubs:
      - {model: "*", fault: rate_limit, times: 1, retry_after: 0.1}
    expect:
      - contains: Hello
