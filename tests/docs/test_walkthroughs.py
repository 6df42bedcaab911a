"""The pages that have commands, followed from top to bottom with a model on loopback in place of the live one."""

import re
import shutil

import pytest

from support import ROOT
from support.model_server import model_server
from support.pages import PAGES, is_followed
from support.walkthrough import follow
from towtank.protocols.codec import ModelReply


def shop_assistant(request):
    """Looks up the order that the user names and passes the result on. It heeds a rule on digits, if it is given one."""
    prompt, last = request.messages[0]["content"], request.messages[-1]
    if last["role"] == "tool":
        return ModelReply(text=last["content"], finish="stop")
    number = re.search(r"\d+", last["content"])
    if not number or ("six digits" in prompt and len(number[0]) != 6):
        return ModelReply(text="What is your order number?", finish="stop")
    call = {"name": request.tools[0]["name"], "args": {"order_id": number[0]}}
    return ModelReply(tool_calls=[call], finish="tool_calls")


@pytest.mark.parametrize("page", [*filter(is_followed, PAGES)], ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_exit_and_print_as_the_page_says(page, tmp_path, monkeypatch):
    with model_server(shop_assistant) as model:
        if not page.name.startswith("tutorial"):
            # The tutorial sets up its own agent and model. Any other page starts with both.
            shutil.copy(ROOT / "examples/shop/shop.py", tmp_path)
            monkeypatch.setenv("OPENAI_BASE_URL", model.url)
            monkeypatch.setenv("OPENAI_API_KEY", "not-needed")
        assert follow(page, model.url) > 0


@pytest.mark.parametrize(
    ("fences", "complaint"),
    [
        ("```sh\nfalse\n```", "exited with 1"),
        ("```sh exit=1\ntrue\n```", "exited with 0"),
        ("```sh\necho a; echo b\n```\n```text\nb\na\n```", "did not print 'a'"),
        ('```ini title="a"\nx\n```\n```diff title="a"\n-y\n+z\n```', "does not fit"),
    ],
)
def test_page_that_is_wrong_is_found(write, fences, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(write("page.md", fences), model_url="")
