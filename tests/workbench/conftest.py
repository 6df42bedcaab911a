import pytest

from support.browser import chromium
from support.workbench import Bench


@pytest.fixture
def workbench():
    """`workbench(*arguments)` starts `towtank ui` in the test's folder."""
    started = []

    def start(*arguments):
        started.append(Bench(*arguments))
        return started[-1]

    yield start
    for bench in started:
        if bench.process.returncode is None:
            bench.close()


@pytest.fixture(scope="module")
def browser():
    """Not one for the session, since Playwright's loop would be in the way of other modules' async tests."""
    with chromium() as started:
        yield started


@pytest.fixture
def open_page(browser):
    """`open_page(bench, "#talk")`. An error in the page, or a breach of its content policy, fails the test."""
    contexts, errors = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def open_at(bench, place="", **settings):
        contexts.append(browser.new_context(**{"viewport": {"width": 1360, "height": 860}, "locale": "en"} | settings))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
        page.on("console", note)
        page.goto(bench.url + place)
        return page

    yield open_at
    for context in contexts:
        context.close()
    assert errors == []
