"""Agents that are made from a settings object."""

import os

import pytest

DESK = """
import dataclasses, openai
from pydantic_settings import BaseSettings

class Settings(BaseSettings, env_prefix="DESK_", env_file="own.env"):
    api_key: str
    name: str

@dataclasses.dataclass
class Options:
    model: str = "m"

@dataclasses.dataclass
class Account:
    number: str

def build(settings: Settings, options: Options):
    client = openai.OpenAI(api_key=settings.api_key)

    def agent(text):
        messages = [{"role": "user", "content": f"{settings.name}: {text}"}]
        return client.chat.completions.create(model=options.model, messages=messages).choices[0].message.content

    return agent

def simply(settings: Settings):
    return build(settings, Options())

def for_account(account: Account): ...

def key(settings: Settings):
    return lambda text: str(settings.api_key == "own")
"""


@pytest.fixture(autouse=True)
def desk(write):
    write("desk.py", DESK)


def test_factory_gets_its_settings_and_a_stand_in_for_their_key(cli, write):
    write(".env", "DESK_NAME=Elm")
    made = cli("init", "desk:build", "--factory")
    assert made.exit_code == 0, made.output
    assert cli("run", "desk.tank.yaml").statuses == {"answers": "pass"}
    assert "DESK_API_KEY" not in os.environ


def test_stand_in_does_not_hide_a_key_in_the_classs_own_file(cli, write):
    write("own.env", "DESK_NAME=Elm\nDESK_API_KEY=own")
    write("a.tank.yaml", "agent: {factory: 'desk:key'}\ncases: [{input: x, script: [], expect: {contains: 'True'}}]")
    assert cli("run", "a.tank.yaml").exit_code == 0


@pytest.mark.parametrize("target", [("desk:build", "--factory"), ("early:agent",)])
def test_missing_setting_is_named_as_its_variable(cli, write, target):
    write("early.py", "import desk\nagent = desk.simply(desk.Settings())")
    refused = cli("init", *target)
    assert "set_variable" in refused.codes
    assert "Set DESK_NAME in" in refused.output


@pytest.mark.parametrize(
    ("target", "advice"),
    [(("desk:simply",), "advice_makes_agent"), (("desk:for_account", "--factory"), "advice_pass_arguments")],
)
def test_factory_that_cannot_be_called_so_gets_the_advice_that_fits(cli, target, advice):
    assert advice in cli("init", *target).codes
