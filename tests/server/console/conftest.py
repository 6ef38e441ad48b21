import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.fakes import arbitrary
from tests.server.console.proxy import PUBLIC_HOST
from tests.server.console.steps import DESKTOP
from tests.servers import FakeServer
from tests.service.accounts.conftest import owner  # noqa: F401

# Only to end a test that would hang.
TIMEOUT_MS = 60_000
FLAGS = [
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PUBLIC_HOST} 127.0.0.1",
    # Without these, most of the time goes into emulating a GPU and starting processes.
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-site-isolation-trials",
    "--disable-features=SpareRendererForSitePerProcess",
]


# Not for the session: while it runs, Playwright occupies this thread's event loop.
@pytest.fixture(scope="package")
def tab():
    """All tests share it, because a new one costs as much as a test."""
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        context = browser.new_context(
            reduced_motion="reduce", ignore_https_errors=True, permissions=["clipboard-read"]
        )
        context.set_default_timeout(TIMEOUT_MS)
        yield context.new_page()


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    server = FakeServer({"data_dir": str(tmp_path_factory.mktemp("console"))})
    yield server
    server.close()


@pytest.fixture
def server(shared_server):
    """With keys off. A test that needs keys or settings starts a server of its own."""
    shared_server.engine.logprobs = arbitrary
    shared_server.engine.forget()
    return shared_server


@pytest.fixture
def visit(tab):
    """Opens a page, on which no script may fail, break the policy or ask another server."""
    urls, faults = [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security" in line.text and faults.append(line),
        "request": lambda sent: any(url in sent.url for url in urls) or faults.append(sent.url),
    }

    def visit(server, path="/"):
        urls.append(server.url)
        tab.goto(server.url + path)
        return tab

    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    tab.unroute_all()
    for other in tab.context.pages[1:]:
        other.close()
    # The page stores its draft as it is left, and the next test must not find it.
    tab.evaluate("addEventListener('pagehide', () => sessionStorage.clear())")
    tab.goto("about:blank")
    tab.context.clear_cookies()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
