"""Clients whose sockets are in C stay on this machine under a script, as Python's own do.

Every host here leads to the test's server. C reads `127.1` as loopback, and towtank takes it for another machine's name.
"""

import socketserver
import struct
import sys
import textwrap
import threading
from contextlib import suppress
from types import ModuleType

import pytest

from support.suites import reasons, run_case, said

HEAD = """\
import asyncio, os, psycopg, psycopg2, psycopg2.extras
PORT = int(os.environ["PORT"])
DSN = f"port={PORT} user=u sslmode=disable gssencmode=disable"
REMOTE = f"{DSN} host=db.test hostaddr=127.0.0.1"
def save(connection):
    connection.cursor().execute("insert into messages values (1)")
    connection.commit()
def save_once(connection):
    try:
        save(connection)
    finally:
        connection.close()
async def save_async():
    async with await psycopg.AsyncConnection.connect(REMOTE) as connection:
        await connection.execute("insert into messages values (1)")
def agent(text):
    try:
        work()
    except BaseException:
        pass
    return "ok"
"""
POSTGRES = {
    "psycopg2": "save_once(psycopg2.connect(REMOTE))",
    "own factory": "save_once(psycopg2.connect(REMOTE, psycopg2.extras.RealDictConnection))",
    "psycopg": "save_once(psycopg.connect(DSN, host='db.test', hostaddr='127.0.0.1'))",
    "async psycopg": "asyncio.run(save_async())",
}
SCRIPTED = {"input": "hi", "script": [], "expect": [{"equals": "ok"}]}


class _Postgres(socketserver.StreamRequestHandler):
    """Lets anyone in, and agrees to every query. It hangs up on any other protocol."""

    def handle(self):
        self.server.clients += 1
        with suppress(OSError, struct.error):
            if self.read_body().startswith(b"\0\3"):
                self.send(b"R", bytes(4))
                self.send(b"S", b"client_encoding\0UTF8\0")
                self.send(b"S", b"DateStyle\0ISO\0")
                self.send(b"Z", b"I")
                while self.rfile.read(1) == b"Q":
                    self.server.inserts += self.read_body().startswith(b"insert")
                    self.send(b"C", b"OK\0")
                    self.send(b"Z", b"I")

    def read_body(self):
        (length,) = struct.unpack("!I", self.rfile.read(4))
        return self.rfile.read(length - 4) if length < 1000 else b""

    def send(self, kind, body):
        self.wfile.write(kind + struct.pack("!I", len(body) + 4) + body)


@pytest.fixture
def database(monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Postgres) as server:
        server.clients = server.inserts = 0
        server.daemon_threads = True
        monkeypatch.setenv("PORT", str(server.server_address[1]))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def agent(write, database):
    def save(body, top=""):
        write("bot.py", f"{HEAD}{textwrap.dedent(top)}\ndef work():\n    {body}\n")
        return "bot:agent"

    return save


@pytest.mark.parametrize("client", POSTGRES)
def test_remote_database_is_refused_until_it_is_allowed(client, agent, database):
    trial = run_case(agent(POSTGRES[client]), SCRIPTED)
    assert (said(trial, "host_refused")["host"], database.clients) == ("db.test", 0)
    trial = run_case("bot:agent", SCRIPTED, allow_hosts=["db.test"])
    assert (trial["status"], database.inserts) == ("pass", 1), reasons(trial)


@pytest.mark.parametrize("client", ["psycopg2", "psycopg"])
def test_database_on_this_machine_is_reached(client, agent, database):
    trial = run_case(agent(f"save_once({client}.connect(DSN, host='127.0.0.1'))"), SCRIPTED)
    assert (trial["status"], database.inserts) == ("pass", 1), reasons(trial)


@pytest.mark.parametrize("client", ["psycopg2", "psycopg"])
def test_real_tool_is_free_but_its_connection_is_no_way_out(client, agent, database):
    top = f"""
    def look_up(pool):
        pool.append({client}.connect(REMOTE))
        save(pool[0])
    """
    trial = run_case(agent("pool = []; look_up(pool); save_once(pool[0])", top), SCRIPTED, tools={"look_up": {}})
    assert (said(trial, "host_refused")["host"], database.inserts) == ("db.test", 1)


@pytest.mark.parametrize(
    ("body", "variables", "host"),
    [
        ("psycopg2.connect(f'postgresql://u@127.1:{PORT}/shop')", {}, "127.1"),
        ("psycopg2.connect(DSN, host='localhost,127.1')", {}, "127.1"),
        ("psycopg2.connect(DSN)", {"PGHOST": "127.1"}, "127.1"),
        ("psycopg2.connect(DSN)", {"PGSERVICE": "shop"}, "unknown-database-server"),
        ("import pymssql; pymssql.connect(f'127.1:{PORT}', login_timeout=1)", {}, "127.1"),
        ("import zmq; zmq.Context.instance().socket(zmq.PUSH).connect(f'tcp://127.1:{PORT}')", {}, "127.1"),
        ("import primp; primp.post(f'http://127.1:{PORT}/')", {}, "127.1"),
        ("import primp; primp.Client(base_url=f'http://127.1:{PORT}').request('GET', '/faq')", {}, "127.1"),
        ("import confluent_kafka as k; k.Producer({'bootstrap.servers': f'127.1:{PORT}'})", {}, "127.1"),
        (
            "import confluent_kafka as k; k.Consumer({'bootstrap.servers': f'127.1:{PORT}', 'group.id': 'g'})",
            {},
            "127.1",
        ),
    ],
)
def test_host_is_found_where_its_client_reads_it(body, variables, host, agent, database, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    trial = run_case(agent(body), SCRIPTED)
    assert (said(trial, "host_refused")["host"], database.clients) == (host, 0)


@pytest.mark.parametrize("factory", ["None", "psycopg2.extras.RealDictConnection"])
def test_real_tools_cursor_is_no_way_out(factory, agent, database):
    top = f"""
    def look_up(cursors):
        cursors.append(psycopg2.connect(REMOTE, {factory}).cursor())
        cursors[0].execute("insert into messages values (1)")
    """
    body = "cursors = []; look_up(cursors); cursors[0].execute('insert into messages values (2)')"
    trial = run_case(agent(body, top), SCRIPTED, tools={"look_up": {}})
    assert (said(trial, "host_refused")["host"], database.inserts) == ("db.test", 1)


def test_psycopg2_keeps_the_callers_factories_and_makes_each_class_once(agent):
    top = """
    def agent(text):
        first, second = (psycopg2.connect(DSN, psycopg2.extras.RealDictConnection, host="127.0.0.1") for _ in "12")
        return str([type(first) is type(second), isinstance(first.cursor(), psycopg2.extras.RealDictCursor)])
    """
    trial = run_case(agent("pass", top), SCRIPTED | {"expect": {"equals": "[True, True]"}})
    assert trial["status"] == "pass", reasons(trial)


@pytest.mark.parametrize(
    ("driver", "arguments", "host"),
    [
        ("pyodbc", "'Driver={SQL Server};Server=tcp:db.test,1433;PWD=a@b'", "db.test"),
        ("pyodbc", r"r'DRIVER=x; SERVER=(local)\express'", None),
        ("pyodbc", "'DSN=shop;PWD=secret'", "unknown-database-server"),
        ("pyodbc", "DSN='shop'", "unknown-database-server"),
        ("pyodbc", "'DRIVER=x', server='localhost,1433'", None),
        ("mariadb", "'mariadb://u:secret@localhost,db.test:3306/shop'", "db.test"),
        ("mariadb", "host='::1'", None),
        ("mariadb", "user='u'", None),
        ("mariadb", "default_file='my.cnf'", "unknown-database-server"),
        ("cx_Oracle", "'u/se@cret@//db.test:1521/shop'", "db.test"),
        ("cx_Oracle", "'u', 'secret', 'localhost/shop'", None),
        ("oracledb", "dsn='(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST=db.test)(PORT=1521)))'", "db.test"),
        ("oracledb", "dsn='(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST=localhost)(PORT=1521)))'", None),
        ("oracledb", "user='u'", "unknown-database-server"),
    ],
)
def test_drivers_server_is_read_from_its_arguments_or_else_unknown(driver, arguments, host, write, monkeypatch):
    # These drivers need their vendors' libraries, so an empty `connect` stands for them.
    module = ModuleType(driver)
    module.connect = lambda *_, **__: "ok"
    monkeypatch.setitem(sys.modules, driver, module)
    write("bot.py", f"import {driver}\ndef agent(text):\n    return {driver}.connect({arguments})\n")
    trial = run_case("bot:agent", SCRIPTED)
    refused = said(trial, "host_refused") or {}
    assert (trial["status"], refused.get("host")) == ("error" if host else "pass", host)
