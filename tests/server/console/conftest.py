import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.accounts.conftest import owner  # noqa: F401

# Only to end a test that would hang.
PATIENCE_MS = 60_000


# Not for the session: while it runs, Playwright occupies this thread's event loop.
@pytest.fixture(scope="package")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def visit(browser):
    """Opens a page, on which no script may fail, break the policy or ask another server."""
    contexts, faults = [], []

    def visit(server, path="/", **options):
        contexts.append(browser.new_context(reduced_motion="reduce", **options))
        contexts[-1].set_default_timeout(PATIENCE_MS)
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda sent: server.url in sent.url or faults.append(sent.url))
        page.goto(server.url + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults
