"""Which pauses are skipped, and faults on an injected model."""

import asyncio
import time

import pytest

from support.suites import reasons, run_case, run_suite, steps

AGENT = """
import asyncio, threading, time
from datetime import datetime
from time import monotonic, sleep
import anthropic, openai, tenacity
from towtank import ScriptedModel

HELLO = [{"role": "user", "content": "Hi"}]
model = ScriptedModel()

def ask():
    return model(HELLO).content

async def ask_async():
    return (await model.aio.chat.completions.create(messages=HELLO)).choices[0].message.content

def sync_openai(text):
    return openai.OpenAI().chat.completions.create(model="m", messages=HELLO).choices[0].message.content

async def async_openai(text):
    return (await openai.AsyncOpenAI().chat.completions.create(model="m", messages=HELLO)).choices[0].message.content

def sync_anthropic(text):
    return anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=HELLO).content[0].text

async def async_anthropic(text):
    return (await anthropic.AsyncAnthropic().messages.create(model="m", max_tokens=9, messages=HELLO)).content[0].text

def sync_tenacity(text):
    return tenacity.retry(wait=tenacity.wait_fixed(50))(ask)()

async def async_tenacity(text):
    return await tenacity.retry(wait=tenacity.wait_fixed(50))(ask_async)()

def reads_the_header(text):
    while True:
        try:
            return ask()
        except ValueError as error:
            assert error.status_code == 429
            sleep(int(error.response.headers["Retry-After"]))

def has_a_deadline(text):
    stop, wait = tenacity.stop_after_delay(100), tenacity.wait_fixed(40)
    return tenacity.retry(stop=stop, wait=wait, retry_error_callback=lambda _: "Gave up")(ask)()

def counts_by_calendar(text):
    return counts_down(text, lambda: datetime.now().timestamp())

def counts_nanoseconds(text):
    return counts_down(text, lambda: time.monotonic_ns() / 1e9)

def counts_down(text, now=lambda: monotonic()):
    deadline = now() + 100
    while now() < deadline:
        try:
            return ask()
        except ValueError:
            time.sleep(40)
    return "Gave up"

async def waits_for(text):
    try:
        return await asyncio.wait_for(async_tenacity(text), 0.2)
    except TimeoutError:
        return "Gave up"

async def pause_by_polling(seconds):
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while (left := deadline - loop.time()) > 0:
        await asyncio.sleep(min(left, 0.05))

async def polls_loop_time(text, attempt=ask_async):
    while True:
        try:
            return await attempt()
        except ValueError:
            await pause_by_polling(50)

async def calls_in_a_thread(text):
    return await polls_loop_time(text, lambda: asyncio.create_task(asyncio.to_thread(ask)))

async def has_time_to_spare(text):
    return await asyncio.wait_for(async_tenacity(text), 500)

async def runs_out_of_time(text):
    try:
        return await asyncio.wait_for(async_tenacity(text), 120)
    except TimeoutError:
        return "Gave up"

async def sets_its_deadline_late(text):
    deadline = asyncio.get_running_loop().time() + 120
    try:
        while True:
            async with asyncio.timeout_at(deadline):
                try:
                    return await ask_async()
                except ValueError:
                    await asyncio.sleep(50)
    except TimeoutError:
        return "Gave up"

def really_sleeps():
    elapsed = threading.Timer(0.02, lambda: None)
    elapsed.start()
    time.sleep(0.1)
    elapsed.join(0.01)
    return not elapsed.is_alive()

def polls(text):
    from concurrent.futures import ThreadPoolExecutor
    try:
        ask()
    except ValueError:
        in_another_thread = ThreadPoolExecutor().submit(really_sleeps).result()
        time.sleep(50 if text == "fast" else 0)
        return str([in_another_thread, really_sleeps()])

def limits_its_rate(text):
    began = monotonic()
    ask()
    sleep(0.01)  # A limiter's waits vary, and a short one does not make it a heartbeat.
    ask()
    sleep(60)
    return ask() if monotonic() - began >= 60 else "Too soon"

async def limits_its_rate_async(text):
    await asyncio.create_task(ask_async())
    await asyncio.sleep(60)
    return await ask_async()

async def has_a_watchdog(text):
    watchdog = asyncio.create_task(asyncio.sleep(60))
    answer = await ask_async()
    await asyncio.sleep(0.01)
    return "Barked" if watchdog.done() else answer

def asks_once(text):
    return ask()
"""
LIMITED = {"model": "*", "fault": "rate_limit", "retry_after": 50}


@pytest.fixture(autouse=True)
def bot(write):
    write("bot.py", AGENT)


def case(stub, answer, **more):
    script = [{"forever": "Hello"}]
    expect = {"equals": answer}
    return {"input": "fast", "script": script, "stubs": [stub], "fast_forward": True, "expect": expect, **more}


@pytest.mark.parametrize(
    "name",
    [
        *(f"{how}_{what}" for how in ("sync", "async") for what in ("openai", "anthropic", "tenacity")),
        *("reads_the_header", "polls_loop_time", "calls_in_a_thread", "has_time_to_spare"),
    ],
)
def test_back_off_passes_on_the_trials_clock_alone(name):
    before = time.sleep, time.monotonic, asyncio.sleep
    trial = run_case(f"bot:{name}", case(LIMITED | {"times": 2}, "Hello", timeout=20))
    assert trial["status"] == "pass", reasons(trial)
    assert steps(trial, "reply")[0]["end"] >= 100
    assert (time.sleep, time.monotonic, asyncio.sleep) == before


@pytest.mark.parametrize(
    ("name", "attempts"),
    [
        ("has_a_deadline", 4),
        ("counts_down", 3),
        ("counts_by_calendar", 3),
        ("counts_nanoseconds", 3),
        ("waits_for", 1),
        ("runs_out_of_time", 3),
        ("sets_its_deadline_late", 3),
    ],
)
def test_agent_keeps_its_own_deadline(name, attempts):
    trial = run_case(f"bot:{name}", case(LIMITED, "Gave up", timeout=20))
    assert (trial["status"], len(steps(trial, "model"))) == ("pass", attempts), reasons(trial)


@pytest.mark.parametrize(
    ("name", "is_skipped"), [("limits_its_rate", True), ("limits_its_rate_async", True), ("has_a_watchdog", False)]
)
def test_long_pause_between_calls_is_skipped_for_the_caller_alone(name, is_skipped):
    trial = run_case(f"bot:{name}", case(None, "Hello", timeout=20, stubs=[]))
    assert trial["status"] == "pass", reasons(trial)
    assert (steps(trial, "reply")[0]["end"] >= 60) == is_skipped


def test_other_sleeps_threads_and_trials_really_wait():
    fast = case(LIMITED, "[True, True]", id="fast", timeout=20)
    outcome = run_suite(agent="bot:polls", cases=[fast, fast | {"id": "slow", "input": "", "fast_forward": False}])
    assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize(
    ("fault", "raised"),
    [("timeout", "TimeoutError"), ("refused", "ConnectionError"), ("cut_stream", "ConnectionError")],
)
def test_faults_reach_an_injected_model(fault, raised):
    trial = run_case("bot:asks_once", case({"model": "*", "fault": fault}, "", expect={"raises": raised}))
    assert trial["status"] == "pass", reasons(trial)


def test_scheduler_holds_an_injected_model(monkeypatch):
    from towtank.engine import trial

    held, make = [], trial.make_context

    def paced(*given):
        stand = make(*given)
        stand.pace = lambda step, moment: held.append((step.kind, moment)) or ()
        return stand

    monkeypatch.setattr(trial, "make_context", paced)
    run_case("bot:asks_once", {"input": "a", "script": ["Hello"], "expect": {"equals": "Hello"}})
    assert held == [("model", "before"), ("model", "after")]
