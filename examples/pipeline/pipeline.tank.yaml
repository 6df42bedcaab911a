agent: pipeline:agent        # or a broken twin: pipeline:lowercasing, pipeline:overreaching
cases:
  - id: values
    input: 预算 6000，推荐一部手机
    expect:
      - snapshot: {by: value, ignore: request_id}

  - id: shape
    input: 预算 6000，推荐一部手机
    expect:
      - snapshot: shape

  - id: model
    input: 预算 6000，推荐一部手机
    expect:
      - snapshot: {path: prices, schema: "pipeline:Prices"}

  - id: writes
    input: 预算 6000，推荐一部手机
    expect:
      - writes_only:
          understand: [request_id, budget]
          search: prices
          tidy: prices
          choose: choice
