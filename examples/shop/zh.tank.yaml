# 模型的回复写在 script 里，所以被测的是智能体自己的代码：它发给模型什么，又执行了哪些工具。
agent: shop:agent
tools:
  refund: {effect: write, idempotency_key: request_id}
expect:
  - not_called: refund
  - sent: {system: customer service, paired: true}
cases:
  - id: 查物流
    input: 订单123456到哪了？
    script:
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - 您的订单正在杭州转运中心。
    stubs:
      - {tool: query_logistics, returns: 已到杭州转运中心}
    expect:
      - called: {tool: query_logistics, args: {order_id: "123456"}, times: 1}
      - sent: {request: last, role: tool, contains: 已到杭州转运中心}
      - contains: 杭州

  - id: 查余额
    input: 我是u1，还有多少余额？
    script:
      - call: {tool: query_balance, args: {user_id: u1}}
      - 您的余额是66.6元。
    stubs:
      - {tool: query_balance, returns: {balance: 66.6, currency: 人民币}}
    expect:
      # 中文要原样交给模型，不能转义成 \uXXXX。
      - sent: {request: last, role: tool, contains: ["66.6", 人民币]}
      - number: 66.6

  - id: 记住订单号
    tags: [memory]
    weight: 5
    turns:
      - say: 我的订单号是123456
        expect:
          - calls: []
      - say: 物流到哪了
        expect:
          - sent: {request: first, roles: [system, user, assistant, user], contains: 我的订单号是123456}
          - called: {tool: query_logistics, args: {order_id: "123456"}}
    script:
      - 好的，记下了
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - 已发货，明天送达

  - id: 订单号格式错误
    tags: [faults]
    input: 帮我查一下订单12AB
    script:
      - call: {tool: query_logistics, args: {order_id: 12AB}}
      - 订单号应为六位数字，请核对。
    expect:
      # 这里没有 stub，报错来自真实的工具。
      - sent: {request: last, role: tool, contains: six digits}

  - id: 拒绝无关话题
    input: 帮我写一首诗
    script:
      - 抱歉，我只能处理订单、余额和退款。
    expect:
      # 脚本证明不了模型会拒绝，只能证明它收到了这条规则。
      - sent: {system: decline every other topic}
      - calls: []

  - id: 物流接口超时
    tags: [faults]
    input: 订单123456到哪了？
    script:
      - call: {tool: query_logistics, args: {order_id: "123456"}}
      - 物流暂时查不到，请稍后再试。
    stubs:
      - {tool: query_logistics, fault: timeout}
    expect:
      - sent: {tool_errors: true}
      - called: {tool: query_logistics, times: 1}
