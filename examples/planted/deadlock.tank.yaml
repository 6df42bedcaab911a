agent: deadlock:planted
concurrency: 1
timeout: 3
cases:
  - id: north-to-south
    input: How long to move the boxes from north to south?
    script:
      - call: {tool: quote_move, args: {source: north, target: south}}
      - Two days.
    expect: [{called: stock}, {called: quote_move}]
  - id: south-to-north
    input: How long to move the boxes from south to north?
    script:
      - call: {tool: quote_move, args: {source: south, target: north}}
      - Two days.
    expect: [{called: stock}, {called: quote_move}]
