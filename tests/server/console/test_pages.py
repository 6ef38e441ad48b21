"""The pages that need no account, in Chromium."""

import threading

from playwright.sync_api import expect

from tests.fakes import FakeEngine
from tests.server.console.steps import PHONE, assert_nothing_cut_off, fact, go_to, press


def test_a_phone_follows_a_model_that_loads_and_shows_the_api(start_fake, visit):
    loaded = threading.Event()
    server = start_fake(make_engine=lambda chat: loaded.wait(60) and FakeEngine(chat), wait=False)
    page = visit(server)
    page.set_viewport_size(PHONE)
    expect(page.get_by_text("The model is loading")).to_be_visible()
    press(page, "Run")
    expect(page.locator(".waiting")).to_contain_text("is loading. The request runs when")
    go_to(page, "Models")
    expect(page.locator(".model .badge").first).to_have_text("Loading")
    loaded.set()
    expect(page.locator(".model .badge").first).to_have_text("Ready")
    expect(fact(page, "Context")).to_have_text("16,000 tokens")
    assert_nothing_cut_off(page)
    go_to(page, "Playground")
    expect(page.locator(".answer")).to_have_count(3)
    go_to(page, "Keys")
    expect(page.get_by_role("main")).to_contain_text("systemone keys create")

    go_to(page, "API")
    routes = server.http.get("/openapi.json").json()["paths"]
    paths = [path for path, methods in routes.items() for _ in methods]
    expect(page.locator(".entries").first.locator("summary > code")).to_have_text(paths)
    page.get_by_text("/v1/systemone", exact=True).first.click()
    expect(page.get_by_label("Response headers")).to_contain_text("X-System-One-Credits")
    press(page, "ExtractRequest")
    request = page.get_by_label("ExtractRequest", exact=True)
    expect(request).to_contain_text("array of [string or InlineImage], or null")
    expect(request).to_contain_text("string (YYYY-MM-DD)")
    assert_nothing_cut_off(page)

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 14, 19)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 249)")
