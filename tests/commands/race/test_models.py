"""A case without a script asks its model once, and every order replays what was said."""

from support.model_server import chat_server

AGENT = """
    from openai import OpenAI

    client, HISTORY = OpenAI(base_url="{url}", api_key="none"), []

    def agent(text):
        HISTORY.append({{"role": "user", "content": text}})
        return client.chat.completions.create(model="m", messages=HISTORY).choices[0].message.content
"""
SUITE = "{agent: 'talker:agent', expect: [{contains: fine}], cases: [{input: order 123456}, {input: order 770099}]}"


def test_live_model_is_asked_once_for_each_case_and_a_replay_not_at_all(write, cli):
    path = write("s.tank.yaml", SUITE)
    with chat_server(lambda _: "fine") as server:
        write("talker.py", AGENT.format(url=server.url))
        live = cli("race", path, "--only", "sessions", "--orders", 4, "--json", "live.json", "--emit", "f.tank.yaml")
        assert len(server.requests) == 2
    assert live.json["findings"][0]["kind"] == "session_leak"
    assert set(cli("run", "f.tank.yaml").statuses.values()) == {"fail"}


def test_recording_is_raced_without_a_model(write, cli):
    path = write("s.tank.yaml", SUITE)
    with chat_server(lambda _: "fine") as server:
        write("talker.py", AGENT.format(url=server.url).replace("messages=HISTORY", "messages=HISTORY[-1:]"))
        assert cli("run", path, "--mode", "record", "--concurrency", 1).exit_code == 0
    replayed = cli("race", path, "--mode", "replay", "--only", "sessions", "--orders", 4, "--json", "r.json")
    assert (replayed.exit_code, replayed.json["errors"]) == (0, []), replayed.output
    assert "left out" not in replayed.output


def test_demo_data_in_a_later_prompt_is_no_leak(write, cli):
    agent = """
        from openai import OpenAI

        client = OpenAI(api_key="none")

        def ask(prompt, text):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
            return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

        def agent(text):
            route = ask("Route the message.", text)
            return ask("Work from confirmation IR-D204.", text) if route == "booking" else route
    """
    write("desk.py", agent)
    cases = "[{input: book 123456, script: [booking, fine]}, {input: seat for IR-D204 and 770099, script: [fine]}]"
    path = write("s.tank.yaml", f"{{agent: 'desk:agent', expect: [{{contains: fine}}], cases: {cases}}}")
    raced = cli("race", path, "--only", "sessions", "--orders", 4, "--json", "r.json")
    assert (raced.exit_code, raced.json["findings"]) == (0, [])
