import pytest

AGENTS = """
import asyncio, os, pathlib, threading

def echo(text):
    pathlib.Path("ran").touch()
    if text == "crash":
        print("about to crash")
        raise ValueError("boom")
    if text == "hang":
        pathlib.Path("hanging").touch()
        threading.Event().wait()
    if text == "move":
        os.chdir("elsewhere")
    return text

async def echo_async(text):
    if text == "hang":
        await asyncio.Event().wait()
    if text == "hang in the executor":
        await asyncio.to_thread(threading.Event().wait)
    return text
"""


@pytest.fixture
def suite(write):
    """Writes s.tank.yaml, in which each text is a case whose reply must be "ok...". Cases start at line 4."""
    write("bot.py", AGENTS)

    def save(*texts, agent="bot:echo", top=""):
        cases = "".join(f"  - {{id: {text}, input: {text}, expect: [{{contains: ok}}]}}\n" for text in texts)
        return write("s.tank.yaml", f"agent: {agent}\n{top}\ncases:{'' if texts else ' []'}\n{cases}").name

    return save
