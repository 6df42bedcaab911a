agent: shop:agent
timeout: 5
recording: {masks: ['T\d+'], secrets: ['sk-\w+']}
cases:
  - id: refund
    tags: &tags [money, "退款"]
    input: 退款 123456
    script:
      - call: {tool: refund, args: {order_id: "123456"}}
      - 已退款
    stubs:
      - {tool: refund, args: {order_id: {$regex: '^\d+$'}}, returns: {ok: true}, times: 1}
      - {http: "GET https://shop.test/orders/*", returns: {amount: 128.50}}
    expect:
      - contains: 退款
      - not: {matches: 'sorry|抱歉'}
      - number: {value: 128.5, tolerance: 0.1}
      - any_of: [{equals: ok}, {called: refund}]
      - json_schema: {type: object, properties: {a: {pattern: '^a'}}}
  - id: talk
    tags: *tags
    turns:
      - say: |
          hello
        expect: [{not_contains: [error]}]
      - bye
  - id: logged
    trace: [{role: user, content: hi}, {role: assistant, content: hello}]
    expect: [{contains: hello}]
