agent: shared_cache:planted
cases:
  - id: ada
    input: I am customer C1001. Which address do you have for me?
    script: [{call: my_address}, I have found your address.]
    expect:
      - sent: {request: last, role: tool, contains: address}
  - id: ben
    input: Customer C2002 here. Where do my parcels go?
    script: [{call: my_address}, I have found your address.]
    expect:
      - sent: {request: last, role: tool, contains: address}
