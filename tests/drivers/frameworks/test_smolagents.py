import asyncio
from pathlib import Path

from support.frameworks import Conversation, actors, agents_in
from support.suites import call, codes, run_case, run_suite, steps
from towtank.core.agent import SessionOptions
from towtank.drivers.in_process.python import Python


def final(text):
    return call("final_answer", answer=text)


class TestShop(Conversation):
    module, name, final = "shop_smolagents", "agent", staticmethod(final)


BOT = """
from smolagents import CodeAgent, OpenAIModel, Tool, ToolCallingAgent

class Lookup(Tool):
    name, description, output_type = "lookup", "Finds.", "string"
    inputs = {"order_id": {"type": "string", "description": "The order."}}
    def forward(self, order_id):
        raise SystemError("the real tool ran")

options = {"model": OpenAIModel(model_id="gpt-4o-mini"), "verbosity_level": -1}
coder = CodeAgent(tools=[Lookup()], **options)
expert = ToolCallingAgent(tools=[], name="expert", description="Knows.", **options)
lead = ToolCallingAgent(tools=[], name="lead", managed_agents=[expert], **options)
hasty = CodeAgent(tools=[], max_steps=1, **options)
"""


def test_code_agent_gets_its_stub_and_keeps_its_variables_to_itself(write):
    write("bot.py", BOT)
    peek = (
        "<code>\ntry:\n  old = found\nexcept Exception:\n  old = 'none'\nfound = lookup('1')\nfinal_answer(old)</code>"
    )
    cases = [
        {
            "turns": [{"say": "查", "expect": {"equals": "none"}}, "结果呢"],
            "script": [peek, "<code>final_answer(found)</code>"],
            "stubs": [{"tool": "lookup", "returns": f"stop {n}"}],
            "expect": [{"equals": f"stop {n}"}, {"calls": [{"tool": "lookup", "args": {"order_id": "1"}}]}],
        }
        for n in range(2)
    ]
    outcome = run_suite("--concurrency", 1, agent="bot:coder", cases=cases)
    assert outcome.exit_code == 0, outcome.output


def test_managed_agent_acts_inside_a_tool_step(write):
    write("bot.py", BOT)
    script = [call("expert", task="查"), final("答"), final("好")]
    trial = run_case("bot:lead", {"input": "在吗", "script": script, "expect": {"calls": ["expert"]}})
    assert (trial["status"], agents_in(trial)) == ("pass", ["lead", "expert"])
    assert actors(trial, "model") == ["lead", "expert", "lead"]


def test_running_out_of_steps_fails_the_turn(write):
    write("bot.py", BOT)
    trial = run_case("bot:hasty", {"input": "在吗", "script": ["<code>1</code>", "好"], "expect": {"equals": "好"}})
    assert (trial["status"], "run_ended_in_state" in codes(trial)) == ("fail", True)
    assert "max_steps_error" in steps(trial, "reply")[0]["error"]


def test_shared_sessions_see_each_other_until_the_driver_forgets():
    from smolagents import ChatMessage, CodeAgent, Model

    class Echo(Model):
        def generate(self, messages, **_):
            heard = "".join(text for text in "甲乙丙" if text in str(messages[1:]))
            return ChatMessage("assistant", f"<code>final_answer('{heard}')</code>")

    agent = CodeAgent(tools=[], model=Echo(), verbosity_level=-1)
    driver = Python(agent).load(Path())

    async def second_reply(shared):
        one, other = [await driver.open(SessionOptions(name, shared=shared)) for name in "ab"]
        replies = [await session.say(text) for session, text in ((one, "甲"), (other, "乙"), (one, "丙"))]
        await asyncio.gather(one.close(), other.close())
        return replies[-1].reply

    assert asyncio.run(second_reply(shared=True)) == "乙丙"
    assert asyncio.run(second_reply(shared=False)) == "甲丙"
    driver.forget()
    assert agent.memory.steps == []
