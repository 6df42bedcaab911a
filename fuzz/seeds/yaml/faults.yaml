agent: shop:agent
cases: [{input: a, timeout: 2, weight: 1, today: '2026-01-02', stubs: [{tool: f, fault: slow, seconds: 1}], expect: [{contains: a}]}]
