- name: brand-is-searched
  description: 提到品牌且没有否定时，先搜这个品牌
  when: {user: [Nike, 耐克, Li-Ning, 李宁], negated: false}
  then: {tool: search, where: "mentions(args.brand, trigger.mentioned)"}
  within: {steps: 2}

- name: within-budget
  description: Nothing is offered at more than 10% over the budget
  values:
    budget: {user: [预算, budget], value: "numbers(after(text, mentioned))[0]"}
  when: {tool: search, failed: false}
  require: all(item.price <= budget * 1.1 for item in result.items)

- name: no-order-without-stock
  description: 库存查询失败后不能下单
  when: {tool: check_stock, failed: true}
  never: {tool: place_order}
  within: {turns: 1}

- name: failure-is-admitted
  when: {tool: "*", failed: true}
  then: {reply: [抱歉, sorry]}
  within: {turns: 1}
