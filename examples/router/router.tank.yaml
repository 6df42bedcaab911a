# 把 agent 改成 router:broken_agent，就能看到失败的用例和混淆矩阵。
agent: router:agent
cases:
  - id: 查余额
    input: 我卡里还剩多少钱？
    expect: [{routed: 查余额}, {contains: "128.50"}]
  - id: 转账
    input: 我想给妈妈汇款
    expect: [{routed: {to: 转账, min_confidence: 0.9}}]
  - id: 挂失优先
    input: 信用卡丢了，快帮我挂失
    expect: [{routed: {to: 挂失, min_confidence: 0.7}}]
  - id: 账单
    input: 这个月的账单什么时候还款？
    expect: [{routed: 信用卡}]
  - id: 两个意图
    input: 先看看余额，再转给小王两百
    expect: [{routed: [查余额, 转账]}, {contains: [余额, 收款人]}]
  - id: 有歧义
    input: 信用卡余额
    expect: [{routed: {to: 信用卡, top: 2}}]
  - id: 否定
    input: 不用挂失，卡找到了，查下余额就行
    expect: [{routed: 查余额}]
  - id: 无关话题
    input: 明天会下雨吗？
    expect: [{routed: 人工}]
  - id: 中途换话题
    turns:
      - {say: 查一下余额, expect: [{routed: 查余额}]}
      - {say: 不想转账了，看看账单吧, expect: [{routed: 信用卡}]}
