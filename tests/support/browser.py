"""The system's Chromium, driven by Playwright. `BERTH_CHROMIUM` names another than PATH's."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.command import run

_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium():
    path = os.environ.get("BERTH_CHROMIUM") or shutil.which("chromium")
    assert path, "install chromium, or set BERTH_CHROMIUM to a Chromium or Chrome"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


def open_plan(page, folder, *objects, flags=()):
    result = run("plan", "-", *flags, "--html", file := folder / "plan.html", given=objects)
    assert result.exit_code == 0, result.output
    page.goto(file.as_uri())
    return file


def go(page, view):
    page.locator(f"#tabs a[href^='#/{view}']").click()
    expect(page.locator("#tabs [aria-current]")).to_contain_text(view.title())


def refresh(page):
    """As a return to the tab does, so that no test waits for the next poll."""
    page.evaluate("setInterval(() => document.dispatchEvent(new Event('visibilitychange')), 300)")
