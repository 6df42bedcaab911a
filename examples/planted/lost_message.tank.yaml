agent: lost_message:planted
cases:
  - id: remembers
    turns:
      - 我的订单号是123456
      - 收件人是李雷
      - 我刚才说了什么？
    script: [记下了。, 好的。, 订单123456，收件人李雷。]
    expect:
      - sent: {request: last, contains: ["123456", 李雷]}
