import pytest

from support.suites import call, run_suite

HEAD = '''
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.tools import tool
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.memory import ConversationBufferMemory
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import BaseTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

model = ChatOpenAI(model="gpt-4o-mini")

@tool("lookup")
def blocking(order_id: str) -> str:
    """Finds an order."""
    raise SystemError("the real tool ran")

def classic(**options):
    prompt = ChatPromptTemplate([("placeholder", "{chat_history}"), ("human", "{input}"), ("placeholder", "{agent_scratchpad}")])
    return AgentExecutor(agent=create_tool_calling_agent(model, [blocking], prompt), tools=[blocking], **options)
'''
ONLY_ONE = "\ndel blocking"
AGENTS = {
    "graph": "agent = create_agent(model, [blocking])",
    "checkpointer": "agent = create_agent(model, [blocking], checkpointer=InMemorySaver())",
    "blocking middleware": "agent = create_agent(model, [blocking], middleware=[wrap_model_call(lambda r, go: go(r))])",
    "async tool": '@tool\nasync def lookup(order_id: str):\n "Finds."\n 1 / 0\nagent = create_agent(model, [lookup])'
    + ONLY_ONE,
    "tool class": "class Find(BaseTool):\n name: str = 'lookup'\n description: str = 'd'\n"
    " def _run(self, order_id: str): 1 / 0\nagent = create_agent(model, [Find()])" + ONLY_ONE,
    "classic": "agent = classic()",
    "classic with memory": "agent = classic(memory=ConversationBufferMemory(memory_key='chat_history', return_messages=True))",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", AGENTS)
def test_each_trial_remembers_its_own_turns_and_gets_its_stub(write, kind, stream):
    write("bot.py", HEAD + AGENTS[kind])
    cases = [
        {
            "history": [{"role": "user", "content": f"我是客户{n}"}, {"role": "assistant", "content": "您好"}],
            "turns": [f"订单号是{n}", "到哪了"],
            "script": ["好的", call("lookup", order_id=str(n)), f"已发货{n}"],
            "stubs": [{"tool": "lookup", "returns": f"shipped {n}"}],
            "expect": [
                {"equals": f"已发货{n}"},
                {"calls": [{"tool": "lookup", "args": {"order_id": str(n)}, "exact": True}]},
                {"sent": {"request": "last", "contains": [f"我是客户{n}", f"订单号是{n}", f"shipped {n}"]}},
                {"sent": {"request": "last", "roles": ["user", "assistant"] * 3 + ["tool"]}},
            ],
        }
        for n in range(3)
    ]
    outcome = run_suite(agent="bot:agent", stream=stream, cases=cases)
    assert outcome.exit_code == 0, outcome.output
