# Mined from a log by `towtank mine`, and yours to edit: mining again only adds what is new.
# A case tagged `draft` expects what the agent did then, right or wrong. Review it, then remove the tag.
# The suite's own stubs keep a tool from running for real where the log has no result. "*" stands for any tool.
agent: desk:agent
stubs:
  - tool: '*'
    returns: 'Error: no result was recorded for this call.'
cases:
  - id: 我的快递到哪了-2038482ff6
    weight: 2
    tags:
      - draft
      - head
    input: 我的快递到哪了
    expect:
      - manual: Is this a right and helpful answer?
  - id: how-do-i-get-a-refund-c48a009c7d
    tags:
      - draft
      - head
    input: How do I get a refund
    expect:
      - manual: Is this a right and helpful answer?
