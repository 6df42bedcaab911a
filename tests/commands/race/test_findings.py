"""What `race` finds in small agents, and what it leaves alone."""

from pathlib import Path

import pytest

SEATS = """
    import threading, time, uuid

    LOCK, SEATS = threading.Lock(), {"left": 1}

    def pay(name):
        return "paid"

    def racy(text):
        if SEATS["left"] < 1:
            return "sold out"
        pay(text)
        SEATS["left"] -= 1
        return "booked"

    def locked(text):
        with LOCK:
            return racy(text)

    def noisy(text):
        return f"{locked(text)} {uuid.uuid4()} {time.time()}"

    class Scratch:
        value = None

    def echo(name):
        Scratch.value = name
        time.sleep(0.02)
        return Scratch.value

    def overlapping(text):
        return echo(text)
"""
TWO_LOCKS = """
    import asyncio, threading

    A, B, LATE = threading.{kind}(), threading.{kind}(), dict()

    def pay(name):
        open("real-call", "w").close()

    async def wait(name):
        return "done"

    def threads(text):
        first, second = (A, B) if text == "east" else (B, A)
        with first:
            pay(text)
            with second:
                pay(text)
                return "moved"

    async def loop(text):
        with LATE.setdefault("made in the trial", threading.Lock()):
            return await wait(text)
"""


def seats(write, agent, cases=("Ada Lovelace",)):
    write("seats.py", SEATS)
    rows = "".join(f"- {{input: {text}, expect: [{{matches: .}}]}}\n" for text in cases)
    return write("s.tank.yaml", f"agent: seats:{agent}\ntools: {{pay: {{}}, echo: {{effect: read}}}}\ncases:\n{rows}")


def kinds(outcome):
    return {finding["kind"] for finding in outcome.json["findings"]}


def race(cli, path, *flags):
    return cli("race", path, "--json", "race.json", "--emit", "found.tank.yaml", *flags)


def statuses(outcome):
    return {trial["status"] for case in outcome.json["cases"] for trial in case["trials"]}


def test_last_seat_sold_twice_is_found_from_one_case_and_a_lock_mends_it(write, cli):
    found = race(cli, seats(write, "racy"), "--only", "sessions")
    assert (found.exit_code, kinds(found)) == (1, {"unserializable"}), found.output
    assert "schedule: [a, b]" in found.output
    assert statuses(cli("run", "found.tank.yaml", "--repeat", 20)) == {"fail"}
    emitted = Path("found.tank.yaml")
    emitted.write_text(emitted.read_text().replace("seats:racy", "seats:locked"))
    assert statuses(cli("run", emitted, "--repeat", 3)) == {"pass"}


@pytest.mark.parametrize("agent", ["locked", "noisy"])
def test_lock_global_state_and_random_text_raise_no_finding(write, cli, agent):
    outcome = race(cli, seats(write, agent))
    assert (outcome.exit_code, kinds(outcome)) == (0, set()), outcome.output


def test_race_inside_a_tool_is_found_by_releasing_together(write, cli):
    found = race(cli, seats(write, "overlapping", ["order 123456", "order 987654"]), "--only", "sessions")
    assert "session_leak" in kinds(found)
    assert "schedule: together" in found.output


@pytest.mark.parametrize(("agent", "kind"), [("threads", "Lock"), ("loop", "Lock")])
def test_deadlock_is_a_finding_that_leaves_no_lock_held_and_no_real_call(write, cli, agent, kind):
    write("locks.py", TWO_LOCKS.format(kind=kind))
    path = write(
        "s.tank.yaml",
        f"""
        agent: locks:{agent}
        timeout: 0.6
        tools: {{wait: {{}}}}
        stubs: [{{tool: pay, returns: ok}}]
        expect: [{{matches: .}}]
        cases: [{{input: east}}, {{input: west}}]
        """,
    )
    found = race(cli, path, "--only", "sessions", "--timeout", 0.6)
    assert kinds(found) == {"deadlock"}, found.output
    assert cli("run", path, "--concurrency", 1).exit_code == 0
    assert not Path("real-call").exists()


def test_users_of_one_case_are_raced_against_each_other(write, cli):
    write("seats.py", SEATS)
    turns = "[{say: Ada, user: ada}, {say: Ben, user: ben}]"
    path = write("s.tank.yaml", f"{{agent: 'seats:racy', cases: [{{turns: {turns}, expect: [{{called: pay}}]}}]}}")
    assert kinds(race(cli, path)) == {"unserializable"}


def test_call_that_strays_into_the_other_session_is_a_leak_and_stays_stubbed(write, cli):
    write(
        "stray.py",
        """
        NOW = {}

        def log_in():
            pass

        def refund(order):
            open("real-call", "w").close()

        def agent(text):
            NOW["order"] = text
            log_in()
            refund(NOW["order"])
            return "done"
        """,
    )
    rows = [
        f"{{input: {n}, stubs: [{{tool: refund, args: {{order: {n}}}, returns: ok}}]}}" for n in ("A123456", "B770099")
    ]
    text = f"{{agent: 'stray:agent', expect: [{{called: log_in}}], cases: [{', '.join(rows)}]}}"
    found = race(cli, write("s.tank.yaml", text), "--only", "sessions", "--orders", 8)
    assert (kinds(found), "could not be carried out" in found.output) == ({"session_leak"}, False), found.output
    assert not Path("real-call").exists()


def test_many_cases_of_one_shape_get_few_orders_each(write, cli):
    outcome = race(cli, seats(write, "locked", [f"guest {n}" for n in range(6)]), "--only", "sessions")
    assert outcome.exit_code == 0
    assert 12 <= outcome.json["tried"] <= 6 * 6 + 2 * 60


def test_suite_in_which_nothing_passes_alone_does_not_pass(write, cli):
    write("seats.py", SEATS)
    outcome = race(cli, write("s.tank.yaml", "{agent: 'seats:racy', cases: [{input: x, expect: [{equals: no}]}]}"))
    assert (outcome.exit_code, outcome.json["tried"]) == (1, 0)
    assert "no_case_passes_alone" in outcome.codes


def test_chinese_names_a_resent_request_and_keeps_the_ids_that_a_suite_writes(write, cli):
    path = seats(write, "racy")
    path.write_text(path.read_text().replace("pay: {}", "pay: {effect: write}"))
    found = race(cli, path, "--only", "resend", "--lang", "zh")
    assert "重发的请求（again）" in found.output
    assert "在用例中写作 schedule: [first, again" in found.output
