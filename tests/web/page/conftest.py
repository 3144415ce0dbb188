"""A browser for each module: beside Playwright's event loop, no other can run."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running, running.new_context(viewport={"width": 1300, "height": 500}) as it:
        yield it


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a breach of its policy, or a dialog."""
    faults = []
    with browser.new_page() as opened:
        opened.set_default_timeout(60_000)
        opened.requested = []
        opened.on("request", lambda request: opened.requested.append(request.url))
        opened.on("pageerror", lambda error: faults.append(error.stack))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda line: faults.append(line.text))
        yield opened
    assert [each for each in faults if not each.startswith("Failed to load resource")] == []
