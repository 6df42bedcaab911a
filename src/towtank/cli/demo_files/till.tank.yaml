agent: demo_till:agent
tools:
  charge: {effect: write}
cases:
  - id: pays-order
    input: Pay for order 123456
    stubs:
      - {tool: charge, returns: Paid 99 yuan.}
    expect:
      - called: {tool: charge, times: 1}
