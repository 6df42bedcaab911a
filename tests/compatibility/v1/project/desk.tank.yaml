agent: desk:agent
judge: {model: judge, base_url: "${DESK_URL:-http://model.invalid/v1}"}
tools: {track: {effect: read}}
cases:
  - id: recorded
    weight: 2
    tags: [物流]
    input: 123456 到哪了
    expect:
      - called: {tool: track, args: {order_id: "123456"}}
      - judge: 说明了物流状态
  - id: shaped
    input: 654321 到哪了
    script: [{call: {tool: track, args: {order_id: "654321"}}}, 已发货]
    stubs: [{tool: track, returns: 已发货}]
    expect: [{snapshot: true}]
  - id: labelled
    input: 太慢了
    script: [非常抱歉]
    expect: [{manual: 语气是否诚恳？}]
  - id: wrong
    input: 你好
    script: [你好]
    expect: [{contains: 再见}]
