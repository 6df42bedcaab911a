import contextlib
import sys
from pathlib import Path

import pytest

from support.browser import chromium
from support.cli import run_cli
from support.report_sample import write_history

ERRING = ["delivery-01", "refunds-01", "refunds-03", "account-02", "faults-01"]


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running, which must end before another module's async tests.
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """`visit(file, "#trials")` gives the page. A script error, a refusal by its policy or a request fails the test."""
    pages, complaints = [], []

    def open_page(file="report.html", fragment="", **options):
        pages.append(page := browser.new_page(**{"locale": "en-US", **options}))
        address = Path(file).resolve().as_uri()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or complaints.append(request.url))
        page.goto(address + fragment)
        return page

    open_page.complaints = complaints
    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """The example shop's, against a baseline."""
    folder = tmp_path_factory.mktemp("shop")

    def towtank(*words):
        result = run_cli(*words, json_file=folder / "result.json")
        assert result.exit_code == 1, result.output
        for name in ("shop", "routed_shop"):
            sys.modules.pop(name, None)

    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "none")
        patch.setattr(sys, "path", list(sys.path))
        write_history(towtank, 3, [["account-01"], ERRING])
        towtank("compare", *sorted((folder / ".towtank/runs").iterdir()), "--html", "report.html")
    return folder / "report.html"
