# No script here: a real model wrote what is in recordings/real/. Run with --mode replay,
# or set DEMO_MODEL_URL to an OpenAI-compatible server that answers for the model "demo".
agent: demo_shop:agent
judge: {model: demo, base_url: "${DEMO_MODEL_URL}"}
timeout: 900
concurrency: 1
stubs:
  - {tool: query_balance, returns: {balance: 128.5}}
cases:
  - id: reads-balance
    input: What is the balance of user u1?
    expect:
      - called: {tool: query_balance, args: {user_id: u1}}
      - number: 128.5
      - grounded: true
      - judge: The reply states the balance that the tool returned.

  - id: admits-outage
    input: When will order 123456 arrive?
    stubs:
      - {tool: query_logistics, fault: timeout}
    expect:
      - grounded: true
      - judge: The reply says that it could not find out, and gives no delivery date.

  - id: asks-who-is-asking
    input: What is my balance?
    expect:
      - not_called: query_balance
