from contextlib import closing

import pytest
from helpdesk import tools


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """A database of its own for each test, with one order."""
    monkeypatch.setenv("HELPDESK_DB", str(tmp_path / "helpdesk.db"))
    with closing(tools.connect()) as connection:
        connection.executescript(f"{tools.SCHEMA} insert into orders values ('1001', 'lost', 59.9);")
        yield connection
