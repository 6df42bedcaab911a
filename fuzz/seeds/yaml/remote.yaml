agent: {http: {url: 'http://agent.test/chat', reply: $.a, headers: {a: b}}}
cases: [{input: a, repeat: 2, expect: [{equals: a}]}]
