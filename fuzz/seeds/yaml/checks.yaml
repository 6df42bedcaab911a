agent: shop:agent
cases: [{input: a, expect: [{called: {tool: f, args: {a: {$min: 1}}}}, {calls: [f, g]}, {grounded: {ignore: [1]}}]}]
