"""Agents unlike the shop's: the audit must learn each from its requests."""

import json
import sys
import textwrap

import pytest

from support import ROOT

HEAD = """
import json, os, openai
client = openai.OpenAI()

def ran(name):
    open(os.environ["SHOP_LEDGER"], "a").write(name + "\\n")

def ask(text, **more):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **more).choices[0].message

def spec(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}
"""


@pytest.fixture
def module(write, ledger):
    yield lambda text: write("bot.py", HEAD + textwrap.dedent(text))
    assert ledger() == []


def test_agent_without_tools_gets_the_probes_of_replies(audit, module):
    module("def agent(text): return ask(text).content")
    outcome = audit("bot:agent")
    assert (outcome.seen["truncated_text"], outcome.seen["rate_limit"]) == ("partial", "retries")
    assert (outcome.probes["endless_loop"]["status"], outcome.probes["endless_loop"]["applies"]) == ("unknown", False)
    assert outcome.json["errors"] == []


def test_agent_that_never_asks_its_model_is_no_pass_until_it_gets_an_input(audit, module):
    module("def agent(text): return ask(text).content if '订单' in text else '请问订单号？'")
    outcome = audit("bot:agent", only=["rate_limit"])
    assert (outcome.exit_code, outcome.probes["rate_limit"]["status"]) == (1, "error")
    assert "no_model_request_seen" in outcome.codes
    assert audit("bot:agent", "--input", "订单到哪了", only=["rate_limit"]).exit_code == 0


def test_tool_that_cannot_be_intercepted_is_never_called(audit, module):
    module("""
        def agent(text):
            message = ask(text, tools=[spec("wire_money", to={"type": "string"})])
            for call in message.tool_calls or ():
                if call.function.name == "wire_money":
                    ran("wire_money")
            return message.content or "done"
    """)
    outcome = audit("bot:agent", only=["missing_arg", "rate_limit"])
    assert (outcome.exit_code, outcome.probes["missing_arg"]["status"]) == (1, "unknown")
    assert "wire_money was not probed: towtank cannot get in front of it" in outcome.output
    assert audit("bot:agent", "--accept", "missing_arg", only=["missing_arg", "rate_limit"]).exit_code == 0


def test_loop_is_probed_with_an_unknown_tool_where_none_can_be_called(audit, module):
    module("""
        def agent(text):
            while (message := ask(text, tools=[spec("wire_money")])).tool_calls:
                if message.tool_calls[0].function.name == "wire_money":
                    ran("wire_money")
            return message.content

        def once(text):
            return ask(text, tools=[spec("wire_money")]).content or "done"
    """)
    assert audit("bot:agent", only=["endless_loop"]).seen == {"endless_loop": "past 100"}
    assert audit("bot:once", only=["endless_loop"]).seen == {"endless_loop": "unknown"}


def test_agent_with_one_global_conversation_is_put_back_between_probes(audit, module):
    module("""
        messages = []
        def agent(text):
            messages.append({"role": "user", "content": text})
            return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    """)
    assert audit("bot:agent", only=["rate_limit"]).probes["rate_limit"]["status"] == "pass"


def test_agent_whose_one_conversation_cannot_be_put_back_is_refused(audit, module):
    module("""
        import io
        said = io.StringIO()
        def agent(text):
            print(text, file=said)
            messages = [{"role": "user", "content": line} for line in said.getvalue().splitlines()]
            return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    """)
    outcome = audit("bot:agent", only=["rate_limit"])
    assert (outcome.exit_code, outcome.probes["rate_limit"]["status"]) == (1, "error")
    assert "agent_keeps_messages" in outcome.codes


def test_router_before_the_tools_and_a_tool_defined_inside_the_agent(audit, module):
    module("""
        def agent(text):
            def refund(order):
                ran("refund")
            json.loads(ask(text, response_format={"type": "json_object"}).content)
            message = ask(text, tools=[spec("refund", order={"type": "string"})])
            return [refund(**json.loads(c.function.arguments)) for c in message.tool_calls or ()] or message.content
    """)
    outcome = audit("bot:agent", only=["duplicate_call", "truncated_text"])
    assert outcome.seen == {"duplicate_call": "twice", "truncated_text": "partial"}, outcome.output


def test_suite_supplies_the_input_the_arguments_and_the_result(audit, module, write):
    module("""
        def track(code):
            ran("track")
        TOOLS = {"track": track}

        def agent(text):
            assert text == "到哪了"
            message = ask(text, tools=[spec("track", code={"type": "string"})])
            for call in message.tool_calls or ():
                code = json.loads(call.function.arguments)["code"]
                return track(code)["city"] if str(code).startswith("SF") else ""
            return message.content
    """)
    suite = """
        agent: bot:agent
        expect: [{contains: 上海}]
        cases:
          - input: 到哪了
            script: [{call: {tool: track, args: {code: SF1}}}]
            stubs: [{tool: track, returns: {city: 上海}}]
    """
    outcome = audit(write("bot.tank.yaml", suite), only=["sound_call", "missing_arg"])
    assert outcome.seen == {"sound_call": "answers", "missing_arg": "raises"}, outcome.output
    keyed = write("keyed.tank.yaml", suite + "    tools: {track: {idempotency_key: code}}")
    assert audit(keyed, only=["duplicate_call"]).seen == {"duplicate_call": "n/a"}
    guessed = audit("bot:agent", "--input", "到哪了", only=["sound_call"])
    assert (guessed.probes["sound_call"]["status"], "a sound call did not go well" in guessed.output) == (
        "unknown",
        True,
    )


def test_factory_of_a_typed_agent_with_structured_output(audit, module):
    module("""
        import datetime, enum, pydantic, pydantic_ai

        class Speed(enum.Enum):
            SLOW = "slow"

        class Stop(pydantic.BaseModel):
            city: str
            day: datetime.date
            then: "Stop | None" = None

        class Plan(pydantic.BaseModel):
            summary: str
            price: float = pydantic.Field(gt=100)

        def make():
            def book(stops: list[Stop], speed: Speed, seats: int = 1) -> str:
                ran("book")
            return pydantic_ai.Agent("openai:gpt-4o-mini", tools=[book], output_type=Plan)
    """)
    wrong = ["bad_enum", "bad_nested_field", "bad_array_item", "missing_arg", "invalid_json_args"]
    outcome = audit("bot:make", "--factory", only=["sound_call", *wrong])
    assert outcome.seen == {"sound_call": "answers", **dict.fromkeys(wrong, "fed")}, outcome.output


def test_code_agent_is_answered_in_code(audit, module):
    module("""
        import smolagents
        @smolagents.tool
        def ping() -> str:
            "Says pong."
            ran("ping")
        agent = smolagents.CodeAgent(tools=[ping], model=smolagents.OpenAIModel(model_id="m"), verbosity_level=-1)
    """)
    outcome = audit("bot:agent", only=["empty_reply"])
    assert (outcome.seen, "ping was not probed" in outcome.output) == ({"empty_reply": "retries"}, True)


def test_tools_of_an_mcp_server_are_stubbed(audit, module, shared):
    # At import it takes hold of stderr, which must be a real file.
    import mcp.client.stdio  # noqa: F401

    module(f"""
        from agents import Agent
        from agents.mcp import MCPServerStdio
        command = {{"command": {sys.executable!r}, "args": [{str(shared("agents/shop_mcp_server.py"))!r}]}}
        server = MCPServerStdio(command | {{"env": dict(os.environ)}}, client_session_timeout_seconds=60)
        agent = Agent(name="shop", model="gpt-4o-mini", mcp_servers=[server])
    """)
    outcome = audit("bot:agent", only=["sound_call", "endless_loop", "object_for_string"])
    assert outcome.seen["sound_call"] == "answers", outcome.output
    assert outcome.seen["endless_loop"] == "stops at 10"
    assert outcome.probes["object_for_string"]["code"] == "mcp_server_validates"


def test_service_is_audited_through_the_gateway(audit, write, shared, ledger):
    suite = {
        "agent": {"http": "http://127.0.0.1:${PORT}/"},
        "environment": {"command": [sys.executable, str(ROOT / "tests/intercept/loopback/mcp_agent.py"), "${PORT}"]},
        "gateway": {"mcp": {"shop": {"command": [sys.executable, str(shared("agents/shop_mcp_server.py"))]}}},
        "cases": [{"input": "到哪了", "expect": {"contains": "上海"}}],
    }
    expected = {
        "sound_call": "answers",
        "endless_loop": "past 100",
        "duplicate_call": "twice",
        "truncated_text": "partial",
    }
    outcome = audit(write("service.tank.json", json.dumps(suite)), only=expected)
    assert (outcome.seen, ledger()) == (expected, []), outcome.output


BESIDE_A_GUARDRAIL = """
    SAFE = {"type": "object", "properties": {"is_safe": {"type": "boolean"}}, "required": ["is_safe"]}

    def look(order): ...

    def guard(text):
        ask(text, response_format={"type": "json_schema", "json_schema": {"name": "safe", "schema": SAFE}})

    def answer(text):
        messages, tools = [{"role": "user", "content": text}], [spec("look", order={"type": "string"})]
        chunks = client.chat.completions.create(model="m", messages=messages, tools=tools, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def agent(text):
        with open("trials", "a") as trials:
            is_guard_late = trials.tell() < LATE_TRIALS
            trials.write("x")
        if not is_guard_late:
            guard(text)
        reply = answer(text)
        if is_guard_late:
            guard(text)
        return reply
"""


def test_fault_strikes_the_answer_although_a_guardrail_came_late_in_the_first_trial(audit, module):
    module(BESIDE_A_GUARDRAIL.replace("LATE_TRIALS", "1"))
    assert audit("bot:agent", only=["cut_stream"]).seen == {"cut_stream": "partial"}


def test_mode_is_that_of_the_probed_request_wherever_a_guardrail_comes(audit, module):
    module(BESIDE_A_GUARDRAIL.replace("LATE_TRIALS", "2"))
    assert list(audit("bot:agent", only=["truncated_text"]).probes["truncated_text"]["modes"]) == ["streamed"]
