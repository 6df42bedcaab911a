- id: refund-is-reviewed
  input: 杯子到货时碎了
  script:
    - call: transfer_to_billing
    - 为您退款 80 元
    - 为您退款 50 元
  expect:
    - handoffs: [triage -> billing]
    - agent_order: [billing, reviewer]
    - number: 50

- id: tracking-goes-to-shipping
  input: Where is my parcel?
  script:
    - call: transfer_to_shipping
    - What is your order number?
  expect:
    - handoffs: [triage -> shipping]

- id: greeting-stays-with-triage
  input: Hello
  script: [How can I help?]
  expect:
    - handoffs: []
