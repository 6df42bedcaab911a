# Here the case does the scheduling: two agents work at once, and a third gets both answers.
agents:
  billing: team:billing
  shipping: team:shipping
  reviewer: team:reviewer
cases:
  - id: late-and-broken
    turns:
      - id: refund
        agent: billing
        say: The cup in order 123456 was broken
        script: [We will refund 80 yuan.]
      - id: tracking
        agent: shipping
        needs: []
        say: Where is the replacement, order 654321?
        script:
          - call: {tool: query_logistics, args: {order_id: "654321"}}
          - The replacement arrives tomorrow.
        expect:
          - called: {tool: query_logistics, args: {order_id: "654321"}}
      - agent: reviewer
        needs: [refund, tracking]
        say: "{{refund}} {{tracking}}"
        script: [We will refund 50 yuan. The replacement arrives tomorrow.]
        expect:
          - sent: {contains: We will refund 80 yuan. The replacement arrives tomorrow.}
    expect:
      - agent_order: [[billing, shipping], reviewer]
